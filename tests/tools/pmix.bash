#!/bin/bash
# Jobs under Open MPI's launchers: those in $FERRY_TEST_MPI/bin, or else on the PATH.
# shellcheck source=tests/harness/cases.bash
source "$FERRY_SOURCE/tests/harness/cases.bash"

[[ -z ${FERRY_TEST_MPI:-} ]] || PATH=$FERRY_TEST_MPI/bin:$PATH
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 PRTE_ALLOW_RUN_AS_ROOT=1 PRTE_ALLOW_RUN_AS_ROOT_CONFIRM=1
CASE_TIMEOUT=120

needs_launcher() {
    command -v mpirun >/dev/null || skip "Open MPI is not installed"
    grep -q FERRY_HAVE_PMIX "$FERRY_BUILD/Makefile" || skip "ferry was built without PMIx"
    [[ -f $FERRY_BUILD/lib/ferry/mca_btl_ofi.la ]] || skip "ferry was built without ofi"
    unshare --map-root-user --net true || skip "this user may not make a network namespace"
}

# launch STATUS LAUNCHER RANKS COMMAND...: in a network namespace, since a launcher listens on every interface.
launch() {
    needs_launcher
    # shellcheck disable=SC2016
    expect "$1" unshare --map-root-user --net sh -c 'PATH=$PATH:/usr/sbin && ip link set lo up && exec "$@"' - \
        "$2" -n "$3" --map-by :OVERSUBSCRIBE --bind-to none "${@:4}"
}

passes() { equal "$(grep -c 'PASS ' out) $(grep -c 'FAIL ' out || true)" "$1 0"; }

test_the_conformance_suite_runs_under_the_launcher() {
    FERRY_TEST_COMPONENT=smcuda launch 0 "$(command -v prterun || echo mpirun)" 3 conformance --abort
    contains out 'PASS a message that arrives during a collective'
}

test_a_job_on_one_node_opens_no_network() {
    launch 0 mpirun 2 ferry_perf am_lat --size 8 --iterations 10 --verify --mca btl_base_verbose true
    contains out smcuda
    contains err 'ofi: not opened, because the whole job is on this node'
}

test_ranks_in_containers_of_their_own_share_memory() {
    launch 0 mpirun 2 unshare --map-root-user --pid --fork --mount-proc ferry_perf tag_lat --size 1M --iterations 20 --verify
    contains out smcuda
}

test_ferry_joins_a_job_that_has_called_MPI_Init() {
    needs_launcher
    OMPI_CC=gcc mpicc -c -I"$FERRY_SOURCE/framework/include" "$FERRY_SOURCE/tests/programs/after_mpi_init.c"
    OMPI_CC=gcc mpicc after_mpi_init.o -o program -L"$FERRY_BUILD/lib/.libs" -Wl,-rpath,"$FERRY_BUILD/lib/.libs" -lferry
    OMPI_MCA_pml=ob1 OMPI_MCA_btl=^tcp,openib,ofi,uct launch 0 mpirun 2 ./program
    equal "$(sort out | xargs)" "0 is 0 of 2: 0 1 0 is 0 of 2: 10 11 1 is 1 of 2: 0 1 1 is 1 of 2: 10 11"
}

test_jobs_end_in_any_order() {
    local batch
    # In batches of 40, since each all-gather makes a launcher's later ones slower.
    for ((batch = 0; batch < ${FERRY_TEST_BATCHES:-1}; ++batch)); do
        FERRY_TEST_BATCH=$batch FERRY_TEST_COMPONENT=ofi launch 0 mpirun 3 conformance '[shutdown]'
        passes 1
    done
}

test_a_launcher_that_is_not_there_is_an_error_with_its_remedy() {
    needs_launcher
    PMIX_NAMESPACE=gone PMIX_RANK=0 expect 1 unshare --map-root-user --net ferry_perf am_lat
    contains err 'unset PMIX_NAMESPACE'
}

test_a_launch_without_PMIx_fails_on_every_task_and_its_remedy_works() {
    local rank
    export SLURM_STEP_NUM_TASKS=2 FERRY_MCA_btl=self,smcuda
    for rank in 0 1; do
        SLURM_PROCID=$rank expect 1 ferry_info --routes
        contains err 'srun --mpi=pmix'
    done
    expect 0 ferry_info
    expect 0 ferry_run -n 1 ferry_info --routes
    expect 0 ferry_run -n 2 ferry_info --routes
}

test_four_ranks_on_two_nodes_use_smcuda_inside_each_and_ofi_between() {
    needs_launcher
    expect 0 "$FERRY_SOURCE/tests/network/two_nodes" mpirun env FERRY_MCA_btl_ofi_if_{include,exclude}= conformance '[nodes]'
    passes 1
}

test_ranks_that_fetch_addresses_at_first_contact_reach_each_other_in_each_context() {
    needs_launcher
    expect 0 "$FERRY_SOURCE/tests/network/two_nodes" mpirun env FERRY_MCA_btl_ofi_if_{include,exclude}= \
        FERRY_MCA_btl_base_exchange_limit=0 FERRY_TEST_COMPONENT=ofi conformance '[nodes],[collective]'
    lacks out 'FAIL '
    contains out 'PASS on two nodes'
}

test_a_partition_between_two_nodes_is_noticed() {
    needs_launcher
    expect 0 "$FERRY_SOURCE/tests/network/two_nodes" mpirun conformance '[partition]'
    passes 1
}

run_cases "$@"
