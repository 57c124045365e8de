#!/bin/bash
# The stall reports of a job that hangs lead to the cause.
# shellcheck source=tests/harness/cases.bash
source "$FERRY_SOURCE/tests/harness/cases.bash"

test_the_stall_reports_lead_to_the_rank_that_was_stopped() {
    touch err
    ferry_run -n 4 --timeout 40 --mca btl_base_stall_time 0.2 crowd stop 2 2>>err &
    local job=$! waits='stall: rank \d -> rank \d.*waits for a message with tag 0x9'
    # shellcheck disable=SC2317
    all_have_reported() { (($(grep -cP "$waits" err) == 3)); }
    eventually all_have_reported
    kill $job
    wait $job || true
    equal "$(grep -oP "$waits" err | cut -c13,23 | sort | xargs)" '03 10 32'
}

# The time is longer than the interval at which a waiting member probes its neighbour.
test_the_stall_reports_lead_to_the_rank_that_skipped_a_barrier() {
    local case
    for case in skip skip-without-worker; do
        : >err
        ferry_run -n 4 --timeout 40 --mca btl_base_stall_time 1.5 crowd $case 2 2>>err &
        local job=$! waits='stall: rank \d -> rank \d: waits for the peer.s part in a barrier of all ranks'
        # shellcheck disable=SC2317
        all_have_reported() { [[ $(grep -oP "$waits" err | cut -c13,23 | sort | xargs) == '02 13 32' ]] &&
            (($(grep -oP 'rank \K\d(?= \(process \d+ on .* in ferry_barrier)' err | sort -u | wc -l) == 3)); }
        eventually all_have_reported
        kill $job
        wait $job || true
    done
}

test_a_stall_report_shows_that_a_rank_has_made_no_context() {
    touch err
    # shellcheck disable=SC2016
    ferry_run -n 2 --timeout 40 --mca btl_base_stall_time 0.2 sh -c '[ $FERRY_RANK = 1 ] && exec sleep 60; exec crowd ring' 2>>err &
    local job=$!
    eventually grep -q 'stall: rank 0 (process .* for 0.2 s in ferry_context_create()' err
    kill $job
    wait $job || true
}

run_cases "$@"
