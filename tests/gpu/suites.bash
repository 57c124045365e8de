# Sourced by tests/run, after the conformance matrix: device memory, on the double of the CUDA driver.

# gpu COMPONENT RANKS CASES [NAME=VALUE]...
gpu() {
    if [[ ! -x $FERRY_BUILD/tests/bin/gpu ]]; then
        suite "gpu: $1" echo "SKIP gpu: ferry was built without the CUDA Toolkit's headers"
        return
    fi
    local through=("${through[@]}" "$FERRY_BUILD/tests/with-cuda-double")
    job gpu "$3" "$1" "$2" "${@:4}"
}

# run_gpudirect_on NIC CASES: on the libfabric double too.
run_gpudirect_on() {
    [[ -f $FERRY_BUILD/lib/ferry/mca_btl_ofi.la ]] || return 0
    local -x FERRY_MCA_btl_ofi_library=$FERRY_BUILD/tests/doubles/.libs/libfabric_double.so FERRY_MCA_btl_ofi_if_include=
    FERRY_TEST_NIC=$1 FERRY_TEST_DEVICE_PATH=gpudirect gpu ofi 2 "$2" "provider_include=$1" gpudirect=always
}

run_gpu() {
    # The cases tagged [ipc] are for smcuda as it comes, between processes.
    local any='~[ipc]~[.]' protocol subset
    gpu smcuda 2 ''
    [[ -x $FERRY_BUILD/tests/bin/gpu ]] || return 0
    label='late start' gpu smcuda 2 '[first]'
    label=reset gpu smcuda 2 '[reset]'
    label='a sticky error' gpu smcuda 2 '[sticky]'
    label=memops gpu smcuda 2 '[memops]'
    label=memops gpu ugni 2 '[memops]' seed=1
    CUDA_DOUBLE_12_0=1 label='CUDA 12.0' gpu smcuda 2 '[memops]~[flags]'
    CUDA_DOUBLE_DEVICES=3 FERRY_TEST_GPUS=3 label='a GPU each' gpu smcuda 3 "$any"
    CUDA_DOUBLE_DEVICES=2 FERRY_TEST_GPUS=2 CUDA_DOUBLE_NO_PEER_ACCESS=1 FERRY_TEST_DEVICE_PATH=staged \
        label='no peer access' gpu smcuda 2 "$any"
    gpu smcuda 2 "$any" use_cuda_ipc=0 single_copy_mechanism=none ring_size=4k btl_base_credits=1
    gpu smcuda 2 "$any" flags=put btl_base_progress_thread=on
    gpu smcuda 2 "$any" btl_base_protocol=streamed
    gpu self 1 "$any"
    gpu ugni 2 "$any" seed=1
    [[ ! -f $FERRY_BUILD/lib/ferry/mca_btl_ofi.la ]] || gpu ofi 2 "$any" provider_include=tcp
    run_gpudirect_on efa "$any"
    label=registration run_gpudirect_on efa '[nic]'
    label=registration run_gpudirect_on cxi '[nic]'
    [[ $1 == full ]] || return 0
    gpu smcuda 1 "$any"
    for protocol in eager rendezvous-read rendezvous-write runting-read; do
        gpu smcuda 2 "$any" btl_base_protocol=$protocol
        gpu ugni 2 "$any" btl_base_protocol=$protocol seed=2
    done
    for subset in 1 2 15 19 22 29 26; do
        gpu smcuda 2 "$any" "flags=$(flags_of $subset)"
        gpu ugni 3 "$any" "flags=$(flags_of $subset)" seed=$subset
    done
}
