#!/bin/bash
# Cross-memory attach where Yama lets a process trace only its descendants. It sets that, so it is for the guest.
# shellcheck source=tests/harness/cases.bash
source "$FERRY_SOURCE/tests/harness/cases.bash"
CASE_TIMEOUT=200

[[ -d /run/shared ]] || fail "run this through contrib/softroce/run"
echo 1 >/proc/sys/kernel/yama/ptrace_scope || fail "this kernel lacks Yama"
export FERRY_MCA_btl=self,smcuda
powerless=(setpriv --bounding-set=-all --inh-caps=-all)
puts=(ferry_perf put_bw --size 1M --iterations 2 --verify)
mpirun=(mpirun -n 2 --oversubscribe --mca btl self --mca oob_tcp_if_include lo)

test_ferry_run_lets_its_ranks_attach() {
    expect 0 "${powerless[@]}" ferry_run -n 2 "${puts[@]}"
    contains out 'smcuda native, verified'
}

test_under_another_launcher_puts_are_emulated_unless_tracing_is_allowed() {
    expect 0 "${powerless[@]}" "${mpirun[@]}" "${puts[@]}"
    contains out 'smcuda emulated, verified'
    FERRY_MCA_btl_smcuda_allow_ptrace=true expect 0 "${powerless[@]}" "${mpirun[@]}" "${puts[@]}"
    contains out 'smcuda native, verified'
}

test_the_doctor_names_the_remedy() {
    expect 0 "${powerless[@]}" ferry_info --doctor
    contains out btl_smcuda_allow_ptrace
}

run_cases "$@"
