# Sourced by tests/run: the configurations in which MPI programs run on ferry.

# mpi_programs CASES COMPONENT RANKS [NAME=VALUE]...: the names are the component's parameters.
mpi_programs() {
    local cases=$1 component=$2 ranks=$3
    shift 3
    suite "openmpi: $component, $ranks ranks${*:+, $*}" env FERRY_TEST_COMPONENT="$component" FERRY_TEST_RANKS="$ranks" \
        "${@/#/FERRY_MCA_btl_${component}_}" bash "$FERRY_SOURCE/tests/openmpi/programs.bash" "$cases"
}

run_openmpi() {
    local ranks seed
    suite "openmpi: the component" bash "$FERRY_SOURCE/tests/openmpi/component.bash"
    for ranks in 2 4; do
        mpi_programs '' smcuda $ranks
        mpi_programs '' ofi $ranks provider_include=tcp
        mpi_programs '' ugni $ranks seed=$ranks
    done
    mpi_programs our smcuda 3 flags=send ring_size=4k
    [[ $1 == full ]] || return 0
    mpi_programs our smcuda 3 flags=put
    mpi_programs our ofi 3 provider_include=shm
    for seed in 11 12 13; do
        mpi_programs our ugni 3 seed=$seed smsg_max_credits=2
    done
}
