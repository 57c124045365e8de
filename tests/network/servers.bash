#!/bin/bash
# The key-value example, with default settings. It runs on node a of two_nodes.
# shellcheck source=tests/harness/cases.bash
source "$FERRY_SOURCE/tests/harness/cases.bash"
PATH=$PATH:/usr/sbin
RANDOM=1

# In a PID namespace of its own, so that only the network tells the server of its death.
far=(ip netns exec b unshare --pid --fork --kill-child --mount-proc)

start_server() {
    key_value serve >log 2>errors &
    server=$!
    trap 'kill $server' EXIT
    eventually grep -q '^ferry:' log
    address=$(head -n 1 log)
}

count() { grep -cE " ($1)\$" log || true; }
all_have_gone() { [[ $(count joined) == "$(count 'left|failed')" ]]; }
descriptors() { find "/proc/$server/fd" -mindepth 1 | wc -l; }
has_descriptors() { (($(descriptors) <= $1)); }
has_more_descriptors() { ! has_descriptors "$1"; }
mappings() { grep -c ferry-smcuda "/proc/$server/maps"; }
ring_blocks() { stat -L -c %b "$(find "/proc/$server/fd" -lname '*ferry-smcuda*' | head -n 1)"; }
has_ring_blocks() { (($(ring_blocks) <= $1)); }

has_more_lines() { (($(wc -l <"$1") > $2)); }

# kill_a_client KEY [COMMAND]...: at a random time, which for most is after their first put.
kill_a_client() {
    local client before
    before=$(wc -l <"$1")
    # shellcheck disable=SC2094
    "${@:2}" key_value put "$address" "$1" $((RANDOM * 32)) 1000000 >>"$1" &
    client=$!
    ((RANDOM % 4 == 0)) || eventually has_more_lines "$1" "$before"
    sleep "0.0$((RANDOM % 30))"
    kill -KILL $client
    wait $client 2>/dev/null || true
}

test_clients_are_killed_and_nothing_acknowledged_is_lost_and_the_server_stays_flat() {
    local at_start maps blocks round key
    start_server
    expect 0 key_value put "$address" near 1000000 2
    cp out near
    expect 0 "${far[@]}" key_value put "$address" far 1000000 2
    cp out far
    eventually all_have_gone
    equal "$(count left)" 2
    at_start=$(descriptors) maps=$(mappings) blocks=$(ring_blocks)

    for ((round = 0; round < ${FERRY_TEST_KILLS:-12}; ++round)); do
        kill_a_client near
        kill_a_client far "${far[@]}"
        for key in near far; do
            expect 0 key_value get "$address" $key
            (($(cut -d' ' -f2 out) >= $(tail -n 1 $key | cut -d' ' -f2))) || fail "$key is $(cat out), after $(tail -n 1 $key)"
        done
    done
    expect 0 "${far[@]}" key_value get "$address" near far nothing
    contains out 'nothing 0'
    eventually all_have_gone
    (($(count failed) >= round))
    eventually has_descriptors "$at_start"
    eventually has_ring_blocks $((blocks + 64))
    (($(mappings) <= maps))
    is_empty errors
}

test_a_client_that_goes_before_its_first_byte_leaves_no_socket() {
    local at_start place
    start_server
    at_start=$(descriptors)
    for place in $(ss -Hltn | awk '{ sub(":", "/", $4); print $4 }'); do
        exec 9<>"/dev/tcp/$place"
        eventually has_more_descriptors "$at_start"
        exec 9>&-
        eventually has_descriptors "$at_start"
    done
    [[ -n $place ]]
}

test_a_damaged_address_or_that_of_a_dead_server_is_named_as_the_cause() {
    start_server
    expect 1 key_value get "${address:0:200}" key
    contains err 'damaged or truncated'
    expect 1 key_value get "${address:0:100}$(tr A-Za-z B-ZAb-za <<<"${address:100:8}")${address:108}" key
    contains err 'damaged or truncated'
    expect 1 key_value get localhost:80 key
    contains err 'not an address'
    expect 0 key_value get "$(fold -w 60 <<<"$address" | sed 's/$/\r/')" key
    trap - EXIT
    kill $server
    wait $server || true
    expect 1 key_value get "$address" key
    contains err 'process has ended'
}

run_cases "$@"
