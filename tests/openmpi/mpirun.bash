# Sourced by the cases that run MPI programs on mca_btl_ferry.so.
# shellcheck source=tests/harness/cases.bash
source "$FERRY_SOURCE/tests/harness/cases.bash"

export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_pml=ob1 OMPI_MCA_btl=ferry,self
export OMPI_MCA_mca_base_component_path=SYSTEM_DEFAULT:$FERRY_BUILD/lib/ferry/openmpi/.libs
export OMPI_MCA_mpi_yield_when_idle=1 OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1 FERRY_MCA_btl_base_stats=1
export IPATH_NO_BACKTRACE=1
CASE_TIMEOUT=120
component=${FERRY_TEST_COMPONENT:-smcuda}
ranks=${FERRY_TEST_RANKS:-2}
[[ $component == smcuda ]] || export FERRY_MCA_btl=self,$component

needs_openmpi() {
    [[ -f $FERRY_BUILD/lib/ferry/openmpi/mca_btl_ferry.la ]] || skip "ferry was built without Open MPI's headers"
    [[ $component != ofi || -f $FERRY_BUILD/lib/ferry/mca_btl_ofi.la ]] || skip "ferry was built without ofi"
    unshare --map-root-user --net true || skip "this user may not make a network namespace"
}

# launch STATUS [OPTION]... PROGRAM...: in a network namespace, since mpirun listens on every interface.
launch() {
    needs_openmpi
    # shellcheck disable=SC2016
    expect "$1" unshare --map-root-user --net sh -c 'PATH=$PATH:/usr/sbin && ip link set lo up && exec "$@"' - \
        mpirun -n "$ranks" --oversubscribe --bind-to none --timeout $((CASE_TIMEOUT - 20)) --report-state-on-timeout "${@:2}"
}

# carried OPERATION LEAST: so many went through the component under test, by the counters of all ranks.
carried() {
    local count
    count=$(grep -oP "stats: worker 0 $component\b.* $1 \S+: count \K\d+" err | awk '{ sum += $1 } END { print sum + 0 }')
    ((count >= $2)) || fail "$component carried $count of $1, not $2 or more:" "$(cat err)"
}

# passes PROGRAM: one of our own.
passes() {
    launch 0 "$@"
    equal "$(grep -c '^rank .* finished$' out)" "$ranks"
}
