#!/bin/bash
# The benchmark of start-up, for its counts and its memory.
# shellcheck source=tests/harness/cases.bash
source "$FERRY_SOURCE/tests/harness/cases.bash"

test_a_rank_of_128000_pays_only_for_the_100_that_it_contacts() {
    local component
    for component in smcuda ofi; do
        [[ -f $FERRY_BUILD/lib/ferry/mca_btl_$component.la ]] || skip "ferry was built without $component"
        FERRY_MCA_btl=self,$component expect 0 startup 128000 100
        contains out 'lookups 100, eager sends 100,'
        (($(grep -oP 'KiB for peers \K\d+' out) <= 16384)) || fail "$component:" "$(cat out)"
    done
}

run_cases "$@"
