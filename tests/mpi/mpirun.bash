# Sourced by the cases that run MPI programs on ferry. FERRY_TEST_ENV is an argument of ferry_info --env; or btl, for
# Open MPI 4.1's ob1 on mca_btl_ferry.so; or cm, for that PML of Open MPI 5's.
# With FERRY_TEST_NODES=2, four ranks run in two network namespaces.
# shellcheck source=tests/harness/cases.bash
source "$FERRY_SOURCE/tests/harness/cases.bash"

export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_mpi_yield_when_idle=1
export OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 FERRY_MCA_btl_base_stats=1 IPATH_NO_BACKTRACE=1
CASE_TIMEOUT=120
mpi=${FERRY_TEST_ENV:-btl}
component=${FERRY_TEST_COMPONENT:-smcuda}
ranks=${FERRY_TEST_RANKS:-2}
nodes=${FERRY_TEST_NODES:-1}
[[ $component == smcuda ]] || export FERRY_MCA_btl=self,$component

needs_mpi() {
    local lines
    [[ -f $FERRY_BUILD/lib/ferry/openmpi/mca_btl_ferry.la ]] || skip "ferry was built without Open MPI's headers"
    [[ $component$nodes != @(ofi*|*2) || -f $FERRY_BUILD/lib/ferry/mca_btl_ofi.la ]] || skip "ferry was built without ofi"
    unshare --map-root-user --net true || skip "this user may not make a network namespace"
    lines=${mpi/btl/openmpi4}
    lines=$(ferry_info --env "${lines/cm/openmpi5}")
    eval "$lines"
    [[ $mpi != btl ]] || export OMPI_MCA_pml=ob1
    [[ $mpi != cm ]] || export OMPI_MCA_pml=cm OMPI_MCA_btl_ofi_mode=0
}

# launch STATUS PROGRAM...: in a network namespace, since a launcher listens on every interface.
launch() {
    local launcher=(mpirun) options=() prefix=()
    needs_mpi
    case $mpi in
    # This mpirun passes only its own variables to other nodes.
    btl | openmpi4) options+=(-x FERRY_MCA_btl_base_stats -x FERRY_MCA_btl_ofi_if_include) ;;
    openmpi5 | cm)
        launcher=("$FERRY_BUILD/conda-forge/bin/mpirun")
        prefix=(env LD_LIBRARY_PATH="$FERRY_BUILD/conda-forge/lib")
        ;;
    mpich)
        launcher=("$FERRY_BUILD/mpich/bin/mpiexec.hydra")
        # Debian's programs know the libraries by other names.
        ln -sf "$FERRY_BUILD/mpich/lib/libmpi.so.12" libmpich.so.12
        ln -sf "$FERRY_BUILD/mpich/lib/libmpifort.so.12" libmpichfort.so.12
        prefix=(env PATH="$FERRY_BUILD/tests/bin/mpich:$PATH" LD_LIBRARY_PATH="$PWD:$FERRY_BUILD/mpich/lib")
        ;;
    esac
    if ((nodes == 2)); then
        expect "$1" env FERRY_MCA_btl_ofi_if_include=data "$FERRY_SOURCE/tests/network/two_nodes" "${launcher[@]}" \
            -n "$ranks" "${options[@]}" "${prefix[@]}" "${@:2}"
        return
    fi
    [[ $mpi == mpich ]] || options=(--oversubscribe --bind-to none)
    # shellcheck disable=SC2016
    expect "$1" unshare --map-root-user --net --pid --fork --kill-child --mount-proc \
        sh -c 'PATH=$PATH:/usr/sbin && ip link set lo up && "$@"' - \
        "${launcher[@]}" -n "$ranks" "${options[@]}" "${prefix[@]}" "${@:2}"
}

# carried OPERATION LEAST: so many went through the component under test, and on two nodes through ofi too, by the
# counters of all ranks.
carried() {
    local count each components=("$component")
    ((nodes == 1)) || components+=(ofi)
    for each in "${components[@]}"; do
        count=$(grep -oP "stats: worker 0 $each\b.* (tag-)?$1 \S+: count \K\d+" err | awk '{ sum += $1 } END { print sum + 0 }')
        ((count >= $2)) || fail "$each carried $count of $1, not $2 or more:" "$(cat err)"
    done
}

# passes PROGRAM: one of our own.
passes() {
    launch 0 "$@"
    equal "$(grep -o 'rank [0-9]* finished' out | wc -l)" "$ranks"
}

spawn_a_job() {
    [[ -d /usr/lib/python3/dist-packages/mpi4py ]] || skip "python3-mpi4py is not installed"
    cat >family.py <<'PYTHON'
import sys
from mpi4py import MPI
parents = MPI.Comm.Get_parent()
others = parents or MPI.COMM_WORLD.Spawn(sys.executable, ["family.py"], 1)
all = others.Merge(bool(parents))
assert all.allgather(bytes([all.rank]) * 100000) == [bytes([rank]) * 100000 for rank in range(3)]
all.Free()
others.Disconnect()
PYTHON
    launch 0 /usr/bin/python3 family.py
}
