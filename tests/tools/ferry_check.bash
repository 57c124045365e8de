#!/bin/bash
# shellcheck source=tests/harness/cases.bash
source "$FERRY_SOURCE/tests/harness/cases.bash"
CASE_TIMEOUT=240

test_usage() {
    expect 0 ferry_check --help
    contains out --timeout
    expect 2 ferry_check --timeout 0
    expect 2 ferry_check
    contains err 'start it with a launcher'
}

test_two_nodes_are_checked_within_and_between() {
    command -v mpirun >/dev/null || skip "Open MPI is not installed"
    grep -q FERRY_HAVE_PMIX "$FERRY_BUILD/Makefile" || skip "ferry was built without PMIx"
    [[ -f $FERRY_BUILD/lib/ferry/mca_btl_ofi.la ]] || skip "ferry was built without ofi"
    unshare --map-root-user --net true || skip "this user may not make a network namespace"
    expect 0 "$FERRY_SOURCE/tests/network/two_nodes" mpirun -n 3 env FERRY_MCA_btl_ofi_if_include=data ferry_check
    contains out 'nodes: 2, ranks: 3, pairs: 2, failed: 0'
    grep -qE '^a:0 and a:1 +smcuda +passed +[1-9][0-9]+( +[0-9]+\.[0-9]{2}){4}$' out || fail "$(cat out)"
    grep -qE '^a:0 and b:2 +ofi +passed +[1-9][0-9]+( +[0-9]+\.[0-9]{2}){4}$' out || fail "$(cat out)"
    contains out 'btl_ofi_if_include = data (environment)'
    contains out 'locked memory'
}

test_a_pair_without_a_route_is_reported_with_the_reason() {
    expect 1 ferry_run -n 3 --mca btl self ferry_check
    contains out 'pairs: 1, failed: 1'
    contains out 'In rank 0, ferry_info --routes exited with status 1'
    contains out 'smcuda: excluded by btl = self'
}

test_a_child_that_hangs_is_killed_and_reported() {
    # Only the children read parameter files, and rank 1's never gets to the end of this one.
    mkdir -p stuck/.ferry
    mkfifo stuck/.ferry/mca-params.conf
    # shellcheck disable=SC2016
    expect 1 ferry_run -n 2 sh -c '[ $FERRY_RANK = 0 ] || HOME=$PWD/stuck; exec ferry_check --timeout 3'
    contains out 'In rank 1, ferry_info --routes was killed after 3 s'
    contains out 'the other rank of the pair has ended'
}

run_cases "$@"
