#!/bin/bash
# mca_pml_ferry.so in less usual jobs, and when things go wrong.
FERRY_TEST_ENV=openmpi4
# shellcheck source=tests/mpi/mpirun.bash
source "$FERRY_SOURCE/tests/mpi/mpirun.bash"

test_a_spawned_job_is_reached() {
    spawn_a_job
    carried send 10
}

test_dynamic_windows_span_nodes_on_osc_pt2pt() {
    local ranks=4 nodes=2
    passes --mca osc sm,pt2pt mpi_windows
    carried send 500
}

test_a_wrong_setting_stops_the_job_with_its_reason() {
    FERRY_MCA_btl=nonesuch launch 1 mpi_collectives
    contains err 'pml ferry cannot start'
    contains err nonesuch
}

run_cases "$@"
