#!/bin/bash
# Spin explores every interleaving of the models in tests/models.
# shellcheck source=tests/harness/cases.bash
source "$FERRY_SOURCE/tests/harness/cases.bash"

# errors_in MODEL MUTANT
errors_in() {
    expect 0 spin -DMUTANT="$2" -a "$1.pml"
    expect 0 cc -w -DSAFETY -DNOFAIR -o verifier pan.c
    expect 0 ./verifier -m100000 -w20
    lacks out 'too small'
    grep -oP 'errors: \K\d+' out
}

# check MODEL MUTANTS
check() {
    local mutant
    command -v spin >/dev/null || skip "spin is not installed"
    cp "$FERRY_SOURCE/tests/models/$1.pml" .
    equal "$(errors_in "$1" 0)" 0
    lacks out 'not completed'
    for mutant in $(seq "$2"); do
        equal "mutant $mutant: $(errors_in "$1" "$mutant")" "mutant $mutant: 1"
    done
}

test_the_ring_loses_tears_and_repeats_nothing() { check ring 6; }
test_no_wake_up_is_lost() { check wake_up 4; }

run_cases "$@"
