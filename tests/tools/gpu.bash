#!/bin/bash
# Device memory as users meet it, on the double of the driver.
# shellcheck source=tests/harness/cases.bash
source "$FERRY_SOURCE/tests/harness/cases.bash"

double=$FERRY_BUILD/tests/with-cuda-double
if [[ ! -x $FERRY_BUILD/tests/bin/gpu ]]; then
    echo "SKIP gpu: ferry was built without the CUDA Toolkit's headers"
    exit
fi

protocols() { grep -oP '"protocol":"\K[^"]*' out | xargs; }
measure=(--memory cuda --size '1,700k' --iterations 3 --verify --json)
perf() { expect 0 "$double" ferry_run -n 2 ferry_perf "$@" "${measure[@]}"; }

# apart DEVICES DEVICES TEST: each rank sees its own list of GPUs.
apart() {
    # shellcheck disable=SC2016
    CUDA_DOUBLE_DEVICES=2 expect 0 "$double" ferry_run -n 2 bash -c \
        'lists=("$1" "$2"); CUDA_VISIBLE_DEVICES=${lists[FERRY_RANK]} exec ferry_perf "${@:3}"' - "$@" "${measure[@]}"
}

test_every_kind_of_transfer_goes_by_ipc_in_silence() {
    local name
    for name in put_lat put_bw get_lat get_bw tag_lat tag_bw long_lat; do
        perf $name
        equal "$name: $(protocols)" "$name: cuda-ipc cuda-ipc"
        is_empty err
    done
}

test_ranks_that_see_one_gpu_each_use_ipc() {
    apart 0 1 put_bw
    equal "$(protocols)" "cuda-ipc cuda-ipc"
    is_empty err
}

test_a_gpu_that_cannot_be_opened_is_staged_and_said_once() {
    CUDA_DOUBLE_FAIL=cuIpcOpenMemHandle apart 0 1 put_bw
    equal "$(protocols)" "staged staged"
    equal "$(grep -c "device memory of rank 1 is staged through the host" err)" 1
}

test_routes_and_doctor_say_how_device_memory_travels_and_why() {
    expect 0 ferry_run -n 2 ferry_info --routes
    contains out 'device memory: CUDA IPC'
    expect 0 ferry_run -n 2 --mca btl_smcuda_use_cuda_ipc 0 ferry_info --routes
    contains out 'device memory: staged through the host, because btl_smcuda_use_cuda_ipc is off'
    FERRY_MCA_btl_smcuda_use_cuda_ipc=0 expect 0 ferry_info --doctor
    contains out 'smcuda: staged through the host, because btl_smcuda_use_cuda_ipc is off'
}

test_gpus_are_known_by_uuid_however_they_are_numbered() {
    apart 0,1 1,0 tag_bw
    equal "$(protocols)" "cuda-ipc cuda-ipc"
    CUDA_DOUBLE_NO_PEER_ACCESS=1 apart 0,1 0,1 tag_bw
    equal "$(protocols)" "staged staged"
    contains err "peer access"
}

test_ipc_can_be_turned_off_for_all_or_for_one_gpu() {
    perf get_bw --mca btl_smcuda_use_cuda_ipc 0
    equal "$(protocols)" "staged staged"
    perf get_bw --mca btl_smcuda_use_cuda_ipc_same_gpu 0
    equal "$(protocols)" "staged staged"
    is_empty err
    FERRY_MCA_btl_smcuda_use_cuda_ipc_same_gpu=0 apart 0,1 0,1 get_bw
    equal "$(protocols)" "cuda-ipc cuda-ipc"
}

test_another_component_stages_and_says_why_when_asked() {
    perf put_bw --mca btl ugni --mca btl_base_verbose on
    equal "$(protocols)" "staged staged"
    contains err "is staged through the host"
}

test_staging_goes_on_when_memory_cannot_be_pinned() {
    CUDA_DOUBLE_FAIL=cuMemHostRegister perf tag_bw --mca btl_smcuda_use_cuda_ipc 0
    equal "$(protocols)" "staged staged"
    contains err cuMemHostRegister
}

test_what_cannot_be_measured_is_refused() {
    expect 2 "$double" ferry_perf am_lat --memory cuda
    CUDA_VISIBLE_DEVICES='' expect 1 "$double" ferry_perf put_bw --memory cuda
    contains err CUDA_ERROR_NO_DEVICE
}

test_the_bundle_is_small_and_runs_after_a_move() {
    MAKEFLAGS='' expect 0 "$FERRY_SOURCE/contrib/gpu-bundle" --build "$FERRY_BUILD" packed
    mv packed 'moved here'
    (($(du -sm 'moved here' | cut -f1) < 50))
    [[ -z $(find 'moved here' -name 'libcuda*') ]]
    CASE_TIMEOUT=300 expect 0 "$double" env PATH=/usr/bin:/bin 'moved here/run' --quick
    contains out "0 failed"
    lacks out GB/s
    LD_LIBRARY_PATH="$PWD/moved here/lib" expect 0 'moved here/bin/ferry_info' --path pkglibdir
    contains out "moved here/lib/ferry"
}

run_cases "$@"
