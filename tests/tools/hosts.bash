#!/bin/bash
# Whole jobs: large ones, ones that are killed or stopped, and ones on hosts that give them little.
# shellcheck source=tests/harness/cases.bash
source "$FERRY_SOURCE/tests/harness/cases.bash"
CASE_TIMEOUT=200

# Root's limits are not a user's, and nor are its rights to other processes.
ordinary=()
((UID != 0)) || ordinary=(setpriv --bounding-set=-all --inh-caps=-all)

needs_namespaces() { unshare --map-root-user --net true || skip "this user may not make namespaces"; }
kibibytes() { grep -oP "\d+(?= $1)" out; }

test_256_ranks_finish_an_all_to_all_in_4_MiB_each() {
    ulimit -n 1024
    expect 0 "${ordinary[@]}" ferry_run -n 256 crowd all-to-all
    is_empty err
    (($(kibibytes shared) + $(kibibytes private) <= 4096)) || fail "$(cat out)"
}

test_eight_ranks_need_less_than_64_MiB_of_shared_memory() {
    expect 0 ferry_run -n 8 crowd all-to-all
    (($(kibibytes shared) * 8 < 65536)) || fail "$(cat out)"
}

test_a_token_goes_round_more_ranks_than_there_are_processors() {
    expect 0 taskset -c "$(grep -oP 'Cpus_allowed_list:\s*\K\d+' /proc/self/status)" ferry_run -n 8 crowd ring
    contains out '1000 laps'
}

test_a_million_races_between_arming_and_sending_lose_no_wake_up() {
    expect 0 ferry_run -n 2 crowd races
    contains out '500000 laps'
}

test_a_barrier_returns_when_a_rank_is_killed() {
    expect 137 ferry_run -n 3 --keep-going crowd kill 1
    equal "$(grep -c '^crowd: .*rank 1' err)" 2
}

test_a_job_that_is_killed_at_any_moment_leaves_nothing() {
    needs_namespaces
    # shellcheck disable=SC2016
    expect 0 unshare --map-root-user --mount --ipc --net --pid --fork --mount-proc bash -c '
        mkdir own && mount -t tmpfs tmpfs own && mount -t tmpfs tmpfs /dev/shm && export TMPDIR=$PWD/own
        family_of() { echo "$1"; for child in $(pgrep -P "$1"); do family_of "$child"; done; }
        for delay in 0.00{1,3,5,8} 0.0{1,2,3,5,9}; do
            for btl in smcuda ugni; do
                ferry_run -n 2 --mca btl $btl crowd races &
                sleep $delay
                kill -KILL $(family_of $!)
                wait
            done
        done 2>/dev/null
        ferry_run -n 2 crowd ring >&2 || exit
        while pgrep -r D,R,S,T "crowd|ferry_run" >/dev/null; do sleep 0.01; done
        find own /dev/shm -mindepth 1; tail -qn +2 /proc/sysvipc/* /proc/net/unix'
    is_empty out
}

test_ranks_in_separate_containers_share_memory() {
    needs_namespaces
    local container options
    for options in '--pid --fork --mount-proc' '--pid --fork' --map-root-user '--map-root-user --pid --fork --mount-proc'; do
        read -ra container <<<"unshare $options"
        expect 0 unshare --map-root-user ferry_run -n 3 "${container[@]}" crowd all-to-all
        expect 0 unshare --map-root-user ferry_run -n 2 "${container[@]}" ferry_perf tag_lat --size 1M --iterations 20 --verify
        contains out smcuda
    done
}

test_neighbours_that_cannot_share_memory_take_the_network_and_say_why() {
    [[ -f $FERRY_BUILD/lib/ferry/mca_btl_ofi.la ]] || skip "ferry was built without ofi"
    # shellcheck disable=SC2016
    local job=(ferry_run -n 2 sh -c '[ "$FERRY_RANK" = 0 ] || export FERRY_MCA_btl=^smcuda; exec "$@"' -)
    expect 0 "${job[@]}" crowd all-to-all
    expect 0 "${job[@]}" ferry_info --routes
    contains out ofi
    contains out 'smcuda: '
}

test_under_valgrind_received_bytes_are_defined() {
    command -v valgrind >/dev/null || skip "valgrind is not installed"
    expect 0 ferry_run -n 2 valgrind -q --error-exitcode=9 crowd fresh
    contains out verified
}

test_too_little_memory_is_an_error_with_its_remedy() {
    local status=0 limit
    # From too little to load the program up to enough: the job ends well or explains itself, and never crashes.
    for ((limit = 6; limit < 2000; limit += 1 + limit / 8)); do
        timeout 60 ferry_run -n 2 prlimit --as=$((limit << 20)) crowd all-to-all >out 2>err && break || status=$?
        [[ $status == 1 || $status == 127 ]] || fail "status $status with $limit MiB: $(cat err)"
        cat err >>errors
    done
    contains out verified
    contains errors 'ulimit -v'
    expect 1 ferry_run -n 2 prlimit --fsize=100000 crowd all-to-all
    contains err 'ulimit -f'
}

test_ferry_works_when_it_is_loaded_privately() {
    expect 0 ferry_run -n 2 python3 -c "
import ctypes
ferry = ctypes.CDLL('$FERRY_BUILD/lib/.libs/libferry.so', ctypes.RTLD_LOCAL)
context, worker = ctypes.c_void_p(), ctypes.c_void_p()
assert ferry.ferry_context_create(None, ctypes.byref(context)) == 0
assert ferry.ferry_worker_create(context, 0, ctypes.byref(worker)) == 0
assert ferry.ferry_connect(worker, 1 - ferry.ferry_rank(context)) == 0
assert ferry.ferry_barrier(context) == ferry.ferry_worker_destroy(worker) == ferry.ferry_context_destroy(context) == 0
assert not hasattr(ctypes.CDLL(None), 'ferry_send')"
}

test_the_conformance_suite_passes_with_another_allocator() {
    local jemalloc
    jemalloc=$(PATH=$PATH:/sbin ldconfig -p | grep -om1 '/.*/libjemalloc.so.2') || skip "libjemalloc2 is not installed"
    FERRY_TEST_COMPONENT=ugni expect 0 ferry_run -n 2 env LD_PRELOAD="$jemalloc" conformance --abort
    contains out 'PASS puts and gets of every size'
}

run_cases "$@"
