#!/bin/bash
# shellcheck source=tests/harness/cases.bash
source "$FERRY_SOURCE/tests/harness/cases.bash"

# Evaluates an expression for each line of JSON.
rows() { python3 -c "import json; print(*[$1 for r in map(json.loads, open('out'))])"; }
perf() { expect 0 ferry_run -n "$1" ferry_perf "${@:2}" --verify --json --iterations 20; }

test_every_test_runs_verified_on_one_two_and_three_ranks() {
    local ranks name memory
    for ranks in 1 2 3; do
        for name in am_lat am_rate request_lat alltoall ring_lat idle_lat tag_lat tag_rate tag_bw long_lat npam_lat put_lat put_bw get_lat get_bw copy_lat copy_bw; do
            memory=heap
            ((ranks == 2)) && memory=ferry
            perf $ranks $name --size 0,13,70k --memory $memory
            equal "$(rows "'{test} {size} {memory} {verified}'.format(**r)")" "$name 0 $memory True $name 13 $memory True $name 71680 $memory True"
            equal "$(rows "r['rate_mps'] > 0 and ('latency_ns' in r) == r['test'].endswith('_lat')")" "True True True"
        done
        perf $ranks fadd_lat --size 4,8
    done
}

test_only_the_tag_tests_choose_how_their_buffers_are_used() {
    local option
    for option in --rewrite --untouched; do
        expect 0 ferry_run -n 2 ferry_perf tag_lat --size 0,1M --iterations 5 $option
        expect 2 ferry_perf put_bw $option
        contains err 'only the tag tests'
    done
    expect 2 ferry_perf tag_lat --rewrite --untouched
}

test_traffic_runs_every_pattern_between_two_ranks() {
    local memory
    for memory in heap ferry; do
        perf 2 traffic --size 13,300k --memory $memory
        equal "$(rows "r['work']")" "trip trip swap swap burst burst burst burst column probe allreduce allreduce barrier active strided-put strided-put-heap"
        equal "$(rows "r['size']" | cut -d' ' -f1-4)" "13 307200 13 307200"
        equal "$(rows "min(r['times_ns']) <= r['time_ns'] <= max(r['times_ns'])" | xargs -n1 | sort -u)" True
    done
    expect 1 ferry_perf traffic
    contains err 'exactly two ranks'
}

test_it_reports_what_carried_the_payload() {
    local path="'{component} {protocol} {staged_bytes}'.format(**r)"
    perf 2 am_lat --size 8,100k
    equal "$(rows "$path")" "smcuda eager 8 smcuda streamed 102400"
    equal "$(rows "r['floor_ns'] > 0")" "True True"
    perf 1 am_lat --size 8
    equal "$(rows "$path"), $(rows "'floor_ns' in r")" "self eager 8, False"
    perf 2 put_bw --size 1M --memory ferry
    equal "$(rows "$path")" "smcuda native 0"
    FERRY_MCA_btl_smcuda_single_copy_mechanism=none perf 2 get_lat --size 1M
    equal "$(rows "$path")" "smcuda emulated 1048576"
    perf 2 fadd_lat
    equal "$(rows "$path")" "smcuda emulated 0"
    perf 2 fadd_lat --memory ferry
    equal "$(rows "$path")" "smcuda native 0"
}

test_serialize_bw_stages_nothing_where_get_is_native() {
    local ranks path="'{memory} {protocol} {staged_bytes}'.format(**r)"
    for ranks in 1 2 3; do
        perf $ranks serialize_bw --size 0,13,1M
        equal "$(rows "$path")" "ferry none 0 ferry native 0 ferry native 0"
    done
    perf 2 serialize_bw --size 1M --mca btl_smcuda_flags send
    equal "$(rows "$path")" "ferry emulated 1048576"
}

test_it_reports_the_protocol_that_was_forced_or_chosen() {
    local protocol
    for protocol in eager streamed rendezvous-read rendezvous-write runting-read; do
        perf 2 tag_lat --size 64,100k --queued 100 --mca btl_base_protocol $protocol
        equal "$(rows "r['protocol']")" "$protocol $protocol"
    done
    local path="'{protocol} {staged_bytes}'.format(**r)"
    perf 2 tag_bw --size 8,4M --mca btl_smcuda_stream_wait_ns 0
    equal "$(rows "$path")" "eager 8 rendezvous-read 0"
    GASNET_PACKEDLONG_LIMIT=100 perf 2 npam_lat --size 100,101
    equal "$(rows "$path")" "packed 100 rdma 0"
    perf 2 long_lat --size 200 --mca btl_smcuda_packedlong_limit 200 --mca btl_smcuda_packedlong_alloc_limit 0
    equal "$(rows "$path")" "packed 200"
}

test_it_runs_on_emulated_operations_and_on_seeded_ugni() {
    local name setting
    for setting in "smcuda send,put" "smcuda put" "ugni ^rdma-remote-completion" "ugni put"; do
        for name in am_lat am_rate tag_bw npam_lat put_bw get_bw; do
            perf 2 $name --size 70000 --mca btl "${setting% *}" --mca "btl_${setting% *}_flags" "${setting#* }" --mca btl_ugni_seed 1
            equal "$(rows "r['component']")" "${setting% *}"
        done
    done
    perf 2 fadd_lat --mca btl ugni-emulated
    equal "$(rows "r['component'] + ' ' + r['protocol']")" "ugni native"
}

test_without_a_size_it_sweeps() {
    expect 0 ferry_run -n 2 ferry_perf am_lat --iterations 2
    equal "$(awk 'NR > 2 { print $1 }' out | sed -n '1p;$p' | xargs)" "8 1048576"
}

test_verification_fails_on_a_mismatch() {
    # The ranks disagree about the size, so what arrives is not what is expected.
    # shellcheck disable=SC2016
    expect 1 ferry_run -n 2 sh -c 'exec ferry_perf am_lat --verify --size $((8 + FERRY_RANK))'
    contains err "verification failed"
    # shellcheck disable=SC2016
    expect 1 ferry_run -n 2 sh -c 'exec ferry_perf put_lat --verify --size $((64 + 8 * FERRY_RANK))'
    contains err "wrong in the 8 bytes from offset 64"
}

test_wrong_usage_and_failures() {
    local wrong
    for wrong in "" nonsense "am_lat --size abc" "am_lat --size -1" "am_lat --size 2M" "fadd_lat --size 3" "am_lat --iterations 0" "am_lat --memory disk" "traffic --queued 1" \
        {allreduce,broadcast}" --memory cuda"; do
        # shellcheck disable=SC2086
        expect 2 ferry_perf $wrong
        is_empty out
    done
    expect 0 ferry_perf --help
    contains out put_bw
    expect 0 ferry_perf --version
    expect 1 ferry_run -n 2 --mca btl self ferry_perf am_lat --json
    contains err "no component reaches rank"
    is_empty out
}

test_64_ranks_finish_a_verified_all_to_all_with_1024_descriptors() {
    ulimit -n 1024
    CASE_TIMEOUT=300 expect 0 ferry_run -n 64 ferry_perf alltoall --size 8,3k --iterations 2 --verify --json
    equal "$(rows "r['verified']")" "True True"
}

test_the_collectives_are_verified_on_any_number_of_ranks() {
    local ranks
    for ranks in 1 2 5; do
        expect 0 ferry_run -n $ranks ferry_perf barrier --iterations 20 --verify
        expect 0 ferry_run -n $ranks ferry_perf broadcast --size 8,300000 --iterations 20 --verify
        expect 0 ferry_run -n $ranks ferry_perf allreduce --size 8,300000 --iterations 20 --verify
        contains out verified
    done
}

run_cases "$@"
