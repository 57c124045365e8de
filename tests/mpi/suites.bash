# Sourced by tests/run: the configurations in which MPI programs run on ferry.

# mpi_programs MPI CASES COMPONENT RANKS [NAME=VALUE]...: the names are the component's parameters.
mpi_programs() {
    local mpi=$1 cases=$2 component=$3 ranks=$4
    shift 4
    suite "mpi: $mpi, $cases, $component, $ranks ranks${FERRY_TEST_NODES:+ on two nodes}${*:+, $*}" \
        env FERRY_TEST_ENV="$mpi" FERRY_TEST_COMPONENT="$component" FERRY_TEST_RANKS="$ranks" \
        "${@/#/FERRY_MCA_btl_${component}_}" bash "$FERRY_SOURCE/tests/mpi/programs.bash" "$cases"
}

# everywhere MPI CASES
everywhere() {
    mpi_programs "$@" smcuda 2
    mpi_programs "$@" smcuda 6
    mpi_programs "$@" ofi 4 provider_include=tcp
    mpi_programs "$@" ugni 4 seed=4
    FERRY_TEST_NODES=2 mpi_programs "$@" smcuda 4
}

run_mpi() {
    local mpi seed
    suite "mpi: the BTL" bash "$FERRY_SOURCE/tests/mpi/btl.bash"
    suite "mpi: the PML" bash "$FERRY_SOURCE/tests/mpi/pml.bash"
    mpi_programs btl our smcuda 3
    mpi_programs btl our ofi 2 provider_include=tcp
    mpi_programs btl our ugni 2 seed=2
    mpi_programs btl our smcuda 3 flags=send ring_size=4k
    mpi_programs openmpi4 our smcuda 3
    mpi_programs openmpi4 to_openmpi smcuda 2
    FERRY_TEST_NODES=2 mpi_programs openmpi4 messages smcuda 4
    [[ $1 == full ]] || return 0
    for mpi in btl openmpi4; do
        everywhere $mpi our
        everywhere $mpi to_openmpi
    done
    mpi_programs btl our smcuda 3 flags=put
    mpi_programs btl our ofi 3 provider_include=shm
    for seed in 11 12 13; do
        mpi_programs btl our ugni 3 seed=$seed smsg_max_credits=2
    done
}

run_fetched_mpi() {
    local mpi
    mpi_programs cm windows smcuda 2
    mpi_programs cm gpu smcuda 2
    mpi_programs openmpi5 gpu smcuda 2
    [[ $1 != full ]] || everywhere cm threads
    [[ $1 != full ]] || everywhere cm to_openmpi
    for mpi in openmpi5 mpich; do
        mpi_programs $mpi our smcuda 3
        FERRY_TEST_NODES=2 mpi_programs $mpi windows smcuda 4
        [[ $1 == full ]] || continue
        everywhere $mpi our
        everywhere $mpi "to_${mpi%5}"
    done
}
