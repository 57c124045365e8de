#!/bin/bash
# Unmodified MPI programs, in the configuration that mpirun.bash takes from the environment.
# shellcheck source=tests/mpi/mpirun.bash
source "$FERRY_SOURCE/tests/mpi/mpirun.bash"

needs() { [[ -e $1 ]] || command -v "$1" >/dev/null || skip "$1 is missing; on Debian, install $2"; }

# ob1_carried OPERATION LEAST: the others' protocols are ferry's, which chooses by measurement.
ob1_carried() { [[ $mpi != btl ]] || carried "$@"; }

# read_by_get ONE-SIDED OTHERWISE: where a get needs the target's progress, only messages of 1 MiB and more are read.
read_by_get() {
    if [[ $component == smcuda && ${FERRY_MCA_btl_smcuda_flags:-} != send ]]; then ob1_carried get "$1"; else ob1_carried get "$2"; fi
}

test_our_messages() {
    if [[ $mpi == @(btl|openmpi5) ]]; then passes mpi_messages without-truncation; else passes mpi_messages; fi
    carried send 3000
}

test_our_late_rank_gets_a_freed_send_and_is_named_in_a_stall_report() {
    ranks=2 nodes=1 FERRY_MCA_btl_base_stall_time=0.1 passes mpi_late
    if [[ $mpi == @(btl|openmpi5) ]]; then contains err 'stall: rank 0'; else grep -q 'stall: rank 0 -> rank 1: .*waits for a message' err; fi
}

test_gpu_buffers_go_by_cuda_ipc() {
    [[ -x $FERRY_BUILD/tests/with-cuda-double ]] || skip "ferry was built without the CUDA Toolkit's headers"
    OMPI_MCA_opal_cuda_support=1 passes "$FERRY_BUILD/tests/with-cuda-double" mpi_gpu
    (($(grep -oP 'smcuda \S+ cuda-ipc: count \d+, bytes \K\d+' err | sort -n | tail -n 1) > 3000000)) || fail "$(cat err)"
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
    # Between nodes, osc/rdma of Open MPI 4.1.4 takes the lock on a dynamic window's regions twice, and hangs.
    if [[ $mpi$nodes == @(btl|openmpi4)2 ]]; then passes mpi_windows without-dynamic; else passes mpi_windows; fi
    carried send 50
    ob1_carried put 30
    ob1_carried get 15
}

test_our_threads() {
    passes mpi_threads
    carried send 400
    ob1_carried put 240
}

test_linked_to_openmpi_hpcc() {
    local example=/usr/share/doc/hpcc/examples/_hpccinf.txt
    needs $example hpcc
    sed -E "s/^[0-9]+( +Ns)/300\1/; s/^[0-9]+( +Ps)/$((ranks / 2))\1/" $example >hpccinf.txt
    launch 0 hpcc
    contains hpccoutf.txt Success=1
    lacks hpccoutf.txt FAILED
    carried send 1000
}

test_linked_to_openmpi_lammps() {
    local input=/usr/share/lammps/examples/melt/in.melt
    needs $input 'lammps and lammps-examples'
    launch 0 lmp -in $input -log none
    # The temperature and the energy that one rank arrives at.
    equal "$(awk '$1 == 250 { print $2, $5 }' out)" '1.6645597 -2.2812174'
    carried send 1000
}

netpipe() {
    # It is made for two.
    ranks=2 nodes=1 launch 0 "$1" -i -u 4194304 -n 5 -o np.out
    equal "$(cat out err | grep -c 'Integrity check passed')" 40
    nodes=1 carried send 400
}

test_linked_to_openmpi_netpipe() {
    needs NPopenmpi netpipe-openmpi
    netpipe NPopenmpi
    read_by_get 100 40
}

test_linked_to_openmpi_mpi4py() {
    needs /usr/lib/python3/dist-packages/mpi4py python3-mpi4py
    launch 0 /usr/bin/python3 -m mpi4py.bench ringtest -n 1048576 -l 20
    contains out "time for 20 loops"
    carried send 20
    ob1_carried get $((20 * ranks))
}

test_linked_to_mpich_netpipe() {
    needs NPmpich2 netpipe-mpich2
    netpipe NPmpich2
}

# Its Global Arrays stand on one-sided calls.
test_linked_to_mpich_nwchem() {
    needs nwchem.mpich nwchem-mpich
    printf '%s\n' 'start water' geometry 'O 0 0 0' 'H 0 0.757 0.587' 'H 0 -0.757 0.587' end \
        basis '* library 6-31g*' end 'task mp2' >water.nw
    NWCHEM_BASIS_LIBRARY=/usr/share/nwchem/libraries/ launch 0 nwchem.mpich water.nw
    # The energy that one rank arrives at without ferry.
    equal "$(awk '/Total MP2 energy/ { printf "%.6f", $NF }' out)" -76.199033
    carried send 1000
}

run_cases "$@"
