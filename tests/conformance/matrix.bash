# Sourced by tests/run: the configurations in which the conformance suite runs.

# job PROGRAM CASES COMPONENT RANKS [NAME=VALUE]...: the names are the component's parameters, or whole ones.
# A caller may set `label`, for the suite's name, and `through`, the words of a command that runs the job.
job() {
    local program=$1 cases=$2 component=$3 ranks=$4 setting options=()
    shift 4
    for setting; do
        [[ $setting == btl_* ]] || setting=btl_${component}_$setting
        options+=(--mca "${setting%%=*}" "${setting#*=}")
    done
    suite "$program: $component, $ranks ranks${*:+, $*}${label:+, $label}" ${through:+"${through[@]}"} \
        env FERRY_TEST_COMPONENT="$component" ferry_run -n "$ranks" --timeout 500 "${options[@]}" \
        "$program" --abort ${cases:+"$cases"}
}

conformance() { job conformance '' "$@"; }

# Bits: 1 send, 2 put, 4 get, 8 atomics, 16 remote completion.
flags_of() {
    local bit names=(send put get 'atomics,fetching-atomics' rdma-remote-completion) chosen=()
    for bit in 0 1 2 3 4; do
        if (($1 >> bit & 1)); then chosen+=("${names[bit]}"); fi
    done
    local IFS=,
    echo "${chosen[*]}"
}

run_plugin() {
    local name=${1##*/mca_btl_} ranks
    export FERRY_MCA_mca_base_component_path=${1%/*}:SYSTEM_DEFAULT
    for ranks in 1 2 3; do
        conformance "${name%.so}" $ranks
    done
}

run_matrix() {
    local component subset subsets flags seed seeds=(1)
    # These seven have every pair of the five capabilities in each combination that leaves send or put.
    subsets=(1 2 15 19 22 29 26)
    if [[ $1 == full ]]; then
        subsets=()
        seeds=(0 1 2)
        for subset in {1..31}; do
            if ((subset & 3)); then subsets+=("$subset"); fi
        done
    fi
    conformance self 1
    conformance smcuda 3
    conformance ugni 3
    for subset in "${subsets[@]}"; do
        flags=flags=$(flags_of "$subset")
        conformance self 1 "$flags"
        conformance smcuda 3 "$flags"
        for seed in "${seeds[@]}"; do
            conformance ugni 3 "$flags" seed=$((seed == 0 ? 0 : 100 * seed + subset))
        done
    done

    # Two ranks have a core each, and so spin.
    conformance smcuda 2
    conformance smcuda 1
    conformance smcuda 2 single_copy_mechanism=none
    conformance smcuda 2 ring_size=1k btl_base_credits=1 put_limit=1000 get_limit=4096 eager_limit=100
    conformance smcuda 2 btl_base_progress_thread=on flags=send
    conformance smcuda 2 btl_base_checksum=on
    conformance ugni 2 seed=7 btl_base_checksum=on
    # The other rows of the rule for remote completion.
    conformance smcuda 3 orderings=none
    conformance smcuda 3 flags=^rdma-remote-completion orderings=^flush-after-put
    conformance smcuda 3 flags=send,put,get,atomics orderings=send-after-put
    conformance smcuda 3 flags=send,put,get,atomics orderings=none
    conformance smcuda 3 flags=put orderings=none put_limit=100
    conformance ugni 3 seed=1 flags=^rdma-remote-completion orderings=none
    conformance ugni 3 seed=2 flags=put orderings=none

    conformance ugni 3 seed=3
    conformance ugni 1 seed=4
    conformance ugni 2 seed=6 btl_base_progress_thread=on
    conformance ugni 2 seed=5 smsg_max_credits=2 local_cq_size=4 remote_cq_size=1 btl_base_credits=2

    label=survivors job conformance '[survivors]' smcuda 5
    suite "conformance: stress" env FERRY_TEST_COMPONENT=smcuda ferry_run -n 2 --timeout 500 conformance '[stress]'
    suite "conformance: beyond 4 GiB" env FERRY_TEST_COMPONENT=smcuda ferry_run -n 2 --timeout 500 conformance '[huge]'
    suite "conformance: a vast vector" env FERRY_TEST_COMPONENT=smcuda ferry_run -n 2 --timeout 500 conformance '[vast]'
    [[ $1 == full ]] || return 0
    for component in self ugni; do
        suite "conformance: beyond 4 GiB, $component" env FERRY_TEST_COMPONENT=$component ferry_run -n 1 --timeout 500 \
            conformance '[huge]'
    done
}
