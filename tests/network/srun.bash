#!/bin/bash
# Jobs under Slurm, on two nodes. contrib/quickstart check --fetched fetches it.
# shellcheck source=tests/harness/cases.bash
source "$FERRY_SOURCE/tests/harness/cases.bash"
CASE_TIMEOUT=120

srun() {
    ((EUID == 0)) || skip "only root can run Slurm's daemons"
    expect 0 "$FERRY_SOURCE/tests/network/two_nodes" --slurm "$FERRY_SOURCE/build/slurm" "$@"
}

test_four_ranks_under_srun_use_smcuda_inside_each_node_and_ofi_between() {
    srun --mpi=pmix env FERRY_MCA_btl_ofi_if_{include,exclude}= conformance '[nodes]'
    equal "$(grep -c 'PASS ' out) $(grep -c 'FAIL ' out || true)" "1 0"
}

test_srun_without_PMIx_is_warned_of_once() {
    srun ferry_info --routes
    equal "$(grep -c 'tasks is a job of one; to join them, use srun --mpi=pmix' err)" 1
}

run_cases "$@"
