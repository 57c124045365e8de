#!/bin/bash
# mca_btl_ferry.so among Open MPI's other parts, and when things go wrong.
# shellcheck source=tests/mpi/mpirun.bash
source "$FERRY_SOURCE/tests/mpi/mpirun.bash"

test_ompi_info_lists_it_and_its_parameters() {
    needs_mpi
    expect 0 unshare --map-root-user --net ompi_info --param btl ferry --level 9
    contains out 'MCA btl: ferry'
    contains out btl_ferry_eager_limit
}

test_it_refuses_an_open_mpi_with_cuda_if_it_was_built_against_one_without() {
    needs_mpi
    cat >cuda.c <<'SOURCE'
#define _GNU_SOURCE
#include <dlfcn.h>
int opal_register_params(void) {
    const int status = ((int (*)(void))dlsym(RTLD_NEXT, "opal_register_params"))();
    *(_Bool*)dlsym(RTLD_DEFAULT, "opal_built_with_cuda_support") = 1;
    return status;
}
SOURCE
    cc -shared -fPIC cuda.c -o cuda.so
    passes --mca btl ferry,vader,self -x LD_PRELOAD="$PWD/cuda.so" mpi_datatypes
    contains err 'btl ferry cannot start: this Open MPI was built with CUDA'
}

test_it_takes_the_traffic_from_vader() {
    passes --mca btl ferry,vader,self mpi_datatypes
    carried send 4000
}

test_it_carries_ranks_in_containers_of_their_own() {
    passes unshare --map-root-user --pid --fork --mount-proc mpi_datatypes
    carried send 4000
}

test_without_gets_large_messages_go_by_put() {
    passes --mca btl_ferry_flags send,put mpi_datatypes
    carried put 40
}

test_without_either_they_go_in_fragments_longer_than_the_components_own() {
    passes --mca btl_ferry_flags send --mca btl_ferry_max_send_size 1048576 mpi_datatypes
    lacks err ' get '
}

test_accumulations_may_rely_on_atomics_alone() {
    passes --mca osc_rdma_acc_single_intrinsic true mpi_windows
    carried atomic 60
}

test_windows_work_on_osc_pt2pt_too() {
    passes --mca osc sm,pt2pt mpi_windows
    carried send 500
}

test_a_spawned_job_is_reached() {
    spawn_a_job
    carried get 3
}

test_a_wrong_setting_stops_the_job_with_its_reason() {
    FERRY_MCA_btl=nonesuch launch 1 mpi_collectives
    contains err 'btl ferry cannot start'
    contains err nonesuch
    launch 1 --mca btl_ferry_eager_limit 2000000 mpi_collectives
    contains err 'btl_ferry_eager_limit is 2000000, but may be at most 1048576'
}

test_a_rank_out_of_reach_is_named_with_the_reason() {
    FERRY_MCA_btl=self launch 1 mpi_collectives
    contains err 'btl ferry: '
    contains err 'rank 1'
}

test_windows_span_two_nodes_with_smcuda_inside_each_and_ofi_between() {
    local ranks=4 nodes=2
    passes mpi_windows without-dynamic
    carried put 30
    carried atomic 100
}

run_cases "$@"
