#!/bin/bash
# Cases for root in the Soft-RoCE guest, which they change.
# shellcheck source=tests/harness/cases.bash
source "$FERRY_SOURCE/tests/harness/cases.bash"
CASE_TIMEOUT=300

test_a_link_that_goes_down_is_reported() {
    expect 0 network '[hugetlb],[cable]'
    ip link set rail0 up
    equal "$(grep -c '^PASS' out)" 2
}

test_ferry_check_passes_on_verbs() {
    expect 0 ferry_run -n 2 --mca btl self,verbs ferry_check --timeout 280
    grep -qE ' verbs +passed +[1-9]' out || fail "$(cat out)"
}

test_a_node_with_eight_adapters_and_eight_interfaces_starts_and_can_use_all_its_adapters() {
    local number
    ip link set rail0 up
    for number in 2 4 6; do
        ip link add "rail$number" type veth peer name "rail$((number + 1))"
    done
    for number in {2..7}; do
        ip address add "10.77.$((number / 2)).$((number % 2 + 1))/24" dev "rail$number"
        ip link set "rail$number" up
        rdma link add "rxe$number" type rxe netdev "rail$number"
    done
    eventually test "$(rdma link | grep -c ACTIVE)" = 8
    export FERRY_MCA_btl=self,verbs,ofi
    expect 0 ferry_run -n 2 ferry_info --routes
    is_empty err
    expect 0 ferry_run -n 2 --mca btl_base_rails 8 --mca btl_base_stats true ferry_perf put_bw --size 1M --iterations 4 --verify
    equal "$(grep -oP 'ferry\[0\].* verbs \(\Krxe\d(?=\) put)' err | sort -u | wc -l)" 8
    contains err 'a key has room for ten network devices'
}

run_cases "$@"
