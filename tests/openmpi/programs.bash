#!/bin/bash
# Unmodified MPI programs, on FERRY_TEST_COMPONENT with FERRY_TEST_RANKS ranks.
# shellcheck source=tests/openmpi/mpirun.bash
source "$FERRY_SOURCE/tests/openmpi/mpirun.bash"

needs() { [[ -e $1 ]] || command -v "$1" >/dev/null || skip "$1 is missing; on Debian, install $2"; }

# read_by_get ONE-SIDED OTHERWISE: where a get needs the target's progress, only messages of 1 MiB and more are read.
read_by_get() {
    if [[ $component == smcuda && ${FERRY_MCA_btl_smcuda_flags:-} != send ]]; then carried get "$1"; else carried get "$2"; fi
}

test_our_datatypes() {
    passes mpi_datatypes
    carried send 4000
    read_by_get 40 4
}

test_our_collectives() {
    passes mpi_collectives
    carried send 50
}

test_our_windows() {
    passes mpi_windows
    carried put 30
    carried get 15
}

test_our_threads() {
    passes mpi_threads
    carried send 400
    carried put 240
}

test_hpcc() {
    local example=/usr/share/doc/hpcc/examples/_hpccinf.txt
    needs $example hpcc
    sed -E "s/^[0-9]+( +Ns)/300\1/; s/^[0-9]+( +Ps)/$((ranks / 2))\1/" $example >hpccinf.txt
    launch 0 hpcc
    contains hpccoutf.txt Success=1
    lacks hpccoutf.txt FAILED
    carried send 1000
}

test_lammps() {
    local input=/usr/share/lammps/examples/melt/in.melt
    needs $input 'lammps and lammps-examples'
    launch 0 lmp -in $input -log none
    # The temperature and the energy that one rank arrives at.
    equal "$(awk '$1 == 250 { print $2, $5 }' out)" '1.6645597 -2.2812174'
    carried send 1000
}

test_netpipe() {
    needs NPopenmpi netpipe-openmpi
    # It is made for two.
    ranks=2 launch 0 NPopenmpi -i -u 4194304 -n 5 -o np.out
    equal "$(cat out err | grep -c 'Integrity check passed')" 40
    carried send 400
    read_by_get 100 40
}

test_mpi4py() {
    needs /usr/lib/python3/dist-packages/mpi4py python3-mpi4py
    launch 0 /usr/bin/python3 -m mpi4py.bench ringtest -n 1048576 -l 20
    contains out "time for 20 loops"
    carried get $((20 * ranks))
}

run_cases "$@"
