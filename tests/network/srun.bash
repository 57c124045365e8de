#!/bin/bash
# Jobs under Slurm, on two nodes. contrib/quickstart check --fetched fetches it.
# shellcheck source=tests/harness/cases.bash
source "$FERRY_SOURCE/tests/harness/cases.bash"
CASE_TIMEOUT=120

# srun STATUS ARGUMENT...
srun() {
    ((EUID == 0)) || skip "only root can run Slurm's daemons"
    expect "$1" "$FERRY_SOURCE/tests/network/two_nodes" --slurm "$FERRY_SOURCE/build/slurm" "${@:2}"
}

test_four_ranks_under_srun_use_smcuda_inside_each_node_and_ofi_between() {
    srun 0 --mpi=pmix env FERRY_MCA_btl_ofi_if_{include,exclude}= conformance '[nodes]'
    equal "$(grep -c 'PASS ' out) $(grep -c 'FAIL ' out || true)" "1 0"
}

test_srun_without_PMIx_fails_on_every_task() {
    srun 1 ferry_info --routes
    equal "$(grep -c 'shows a launch of several tasks.*srun --mpi=pmix' err)" 4
}

test_the_tasks_of_srun_run_alone_through_ferry_run() {
    srun 0 ferry_run -n 1 ferry_info --routes
}

run_cases "$@"
