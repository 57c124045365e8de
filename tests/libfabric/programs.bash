#!/bin/bash
# libfabric's own programs on the provider, in the network namespace that suites.bash has made.
# shellcheck source=tests/harness/cases.bash
source "$FERRY_SOURCE/tests/harness/cases.bash"

needs_programs() { command -v fi_pingpong >/dev/null || skip "fi_pingpong is missing; on Debian, install libfabric-bin"; }
is_listening() { [[ -n $(ss -Hltn "sport = $1") ]]; }

# pingpong STATUS OPTION...: the status is the client's. The server runs on in the background.
pingpong() {
    local options=(-p ferry -e rdm -c "${@:2}") port=$((20000 + BASHPID % 10000))
    needs_programs
    timeout 60 fi_pingpong "${options[@]}" -B $port >server 2>&1 &
    eventually is_listening $port
    expect "$1" fi_pingpong "${options[@]}" -P $port 127.0.0.1
}

test_fi_info_lists_it() {
    needs_programs
    expect 0 fi_info -p ferry -c 'FI_TAGGED|FI_RMA|FI_ATOMIC'
    contains out 'provider: ferry'
    contains out FI_EP_RDM
}

test_the_log_says_which_hint_cannot_be_met() {
    needs_programs
    FI_LOG_LEVEL=warn expect 61 fi_info -p ferry -t FI_EP_MSG
    contains err FI_EP_RDM
    FI_LOG_LEVEL=warn expect 61 fi_info -p ferry -c FI_MULTICAST
    contains err FI_MULTICAST
}

test_fi_pingpong_checks_its_data_at_every_size() {
    local mode
    for mode in msg tagged; do
        FERRY_MCA_btl_base_stats=1 pingpong 0 -m $mode -I 2
        wait $!
        contains out '1m '
        contains err 'stats: worker 0 smcuda'
    done
}

test_the_ofi_component_passes_over_this_provider_and_finds_another() {
    [[ -f $FERRY_BUILD/lib/ferry/mca_btl_ofi.la ]] || skip "ferry was built without ofi"
    FERRY_MCA_btl=ofi FERRY_MCA_btl_base_stats=1 pingpong 0 -S 100000
    wait $!
    contains err 'stats: worker 0 ofi'
    FERRY_MCA_btl_ofi_provider_include=ferry expect 0 ferry_info --capabilities --parsable
    contains out 'capability:ofi:unavailable'
}

test_a_wrong_parameter_is_named() {
    needs_programs
    FERRY_MCA_btl=nonesuch timeout 60 fi_pingpong -p ferry -e rdm -B 19999 >server 2>&1 &
    eventually is_listening 19999
    ! timeout 60 fi_pingpong -p ferry -e rdm -P 19999 127.0.0.1 >client 2>&1 || fail "the server has started"
    wait $! || true
    contains server nonesuch
}

run_cases "$@"
