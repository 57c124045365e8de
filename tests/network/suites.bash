# Sourced by tests/run, after the conformance matrix: the suites of ofi and verbs.

# The conformance suite expects to be native whatever these parameters leave.
without_atomics='flags=^atomics,fetching-atomics'

is_built() {
    [[ ! -f $FERRY_BUILD/lib/ferry/mca_btl_$1.la ]] || return 0
    suite "$1" echo "SKIP $1: ferry was built without it"
    return 1
}

# On the libfabric double.
run_nics() {
    local -x FERRY_MCA_btl_ofi_library=$FERRY_BUILD/tests/doubles/.libs/libfabric_double.so FERRY_MCA_btl_ofi_if_include=
    local -x FERRY_TEST_NIC FERRY_MCA_btl_ofi_provider_include
    for FERRY_TEST_NIC in efa cxi; do
        FERRY_MCA_btl_ofi_provider_include=$FERRY_TEST_NIC
        label="as $FERRY_TEST_NIC" conformance ofi 2
        suite "network: ofi, as $FERRY_TEST_NIC" network "[$FERRY_TEST_NIC]"
        [[ $1 != full ]] || label="as $FERRY_TEST_NIC" conformance ofi 3 btl_base_progress_thread=on
    done
}

run_ofi() {
    is_built ofi || return 0
    local -x FERRY_TEST_COMPONENT=ofi
    local subset
    conformance ofi 3 provider_include='tcp;ofi_rxm'
    conformance ofi 2 provider_include=tcp use_descriptor=always
    conformance ofi 2 provider_include=net "$without_atomics" \
        force_modes=local,virt-addr,allocated,prov-key,endpoint,rma-event,hmem,context,context2
    conformance ofi 2 provider_include=shm if_include=
    conformance ofi 2 provider_include='udp;ofi_rxd' flags=send
    conformance ofi 2 provider_include=tcp flags=put,get,rdma-remote-completion force_modes=local
    suite "faults: ofi" faults '~[smcuda]'
    suite "network: ofi" network '[any],[tcp]'
    suite "network: ofi, loading" network '[first]'
    suite "network: ofi, stopped peers" network '[stopped]'
    FERRY_MCA_btl_ofi_provider_include=tcp suite "network: ofi, stopped peers on ofi_rxm" network '[stopped]'
    suite "network: ofi, a cut link" "$FERRY_SOURCE/tests/network/three_rails" network '[cut]'
    suite "network: ofi, three rails" env -u FERRY_MCA_btl_ofi_if_include FERRY_MCA_btl_base_rails=3 "$FERRY_SOURCE/tests/network/three_rails" \
        network '[rails]'
    suite "footprint: ofi, a large node" bash "$FERRY_SOURCE/tests/network/large_node.bash"
    run_nics "$1"
    suite "network: a server" env -u FERRY_MCA_btl_ofi_if_include "$FERRY_SOURCE/tests/network/two_nodes" --run \
        bash "$FERRY_SOURCE/tests/network/servers.bash"
    [[ $1 == full ]] || return 0
    for mode in local virt-addr allocated prov-key endpoint rma-event hmem context context2 single-receives; do
        conformance ofi 3 provider_include=net "$without_atomics" force_modes=$mode
    done
    for subset in 1 2 15 19 22 29 26; do
        conformance ofi 3 provider_include=tcp "flags=$(flags_of $subset)"
    done
    conformance ofi 1 provider_include=tcp
    suite "conformance: beyond 4 GiB, ofi" ferry_run -n 2 --timeout 500 conformance '[huge]'
    conformance ofi 3 provider_include=shm if_include=
    conformance ofi 2 provider_include=tcp btl_base_progress_thread=on force_modes=local,single-receives
}

# gpudirect_in_guest WAYS CASES, within run_fetched.
gpudirect_in_guest() {
    local through=("${through[@]}" "${connectx[@]}" FERRY_TEST_GPUDIRECT="$1" FERRY_TEST_DEVICE_PATH=gpudirect)
    label="as ConnectX with $1" gpu verbs 2 "$2" btl_base_rails=1
}

# What needs more than Debian's packages. contrib/quickstart check --fetched fetches it.
run_fetched() {
    local guest=("$FERRY_SOURCE/contrib/softroce/run" --timeout 450) through=()
    local powerless=(setpriv --reuid="$EUID" --bounding-set=-all --inh-caps=-all)
    local -x FERRY_SOFTROCE_IMAGE=${FERRY_SOFTROCE_IMAGE:-$FERRY_SOURCE/build/softroce}
    local newer=$FERRY_SOURCE/build/conda-forge
    FERRY_MCA_btl_ofi_library=$newer/lib/libfabric.so.1 label='libfabric 2' \
        conformance ofi 3 provider_include=tcp "$without_atomics"
    FERRY_MCA_btl_ofi_library=$newer/lib/libfabric.so.1 FERRY_TEST_COMPONENT=ofi \
        suite "network: ofi, stopped peers on libfabric 2" network '[stopped]'
    suite "tools: pmix, Open MPI 5" env FERRY_TEST_MPI="$newer" bash "$FERRY_SOURCE/tests/tools/pmix.bash" _the_launcher
    suite "network: srun" bash "$FERRY_SOURCE/tests/network/srun.bash"

    through=("${guest[@]}" "${powerless[@]}" env -u FERRY_MCA_btl_ofi_if_include)
    # shellcheck disable=SC2034
    local label=Soft-RoCE
    local -x FERRY_TEST_COMPONENT=verbs
    local connectx=(env FERRY_TEST_ADAPTER=/dev/shm/adapter LD_PRELOAD="$FERRY_BUILD/tests/doubles/.libs/verbs_double.so")
    conformance verbs 2
    suite "network: verbs, Soft-RoCE" "${through[@]}" sh -c \
        "FERRY_TEST_KILLS=5 faults '~[smcuda]' && network '[any],[verbs],[rails]~[ofi]'"
    suite "network: verbs, Soft-RoCE, stopped peers" "${through[@]}" network '[stopped]'
    suite "network: verbs, Soft-RoCE, as ConnectX" "${through[@]}" "${connectx[@]}" network '[connectx]'
    suite "network: verbs, Soft-RoCE, as root" "${guest[@]}" env -u FERRY_MCA_btl_ofi_if_include \
        bash "$FERRY_SOURCE/tests/network/guest.bash"
    gpudirect_in_guest dmabuf '[nic],a put reaches*'
    suite "network: Yama, in the guest" "${guest[@]}" bash "$FERRY_SOURCE/tests/network/yama.bash"
    [[ $1 == full ]] || return 0
    suite "conformance: verbs, Soft-RoCE, as ConnectX with one queue pair each way" "${through[@]}" "${connectx[@]}" \
        ferry_run -n 3 --timeout 440 --mca btl_base_rails 1 --mca btl_verbs_queue_pairs 4 conformance --abort
    conformance ofi 2 provider_include='verbs;ofi_rxm' btl_base_rails=1
    gpu verbs 2 '~[ipc]~[double]~[.]'
    gpudirect_in_guest dmabuf '~[ipc]~[copies]~[.]'
    gpudirect_in_guest peermem '[nic],a put reaches*'
    CUDA_DOUBLE_FAIL=cuMemGetHandleForAddressRange gpudirect_in_guest dmabuf,peermem '[nic]'
    conformance verbs 3 btl_base_rails=1
    conformance verbs 2 flags=put,get
    conformance verbs 2 flags=send,put btl_base_progress_thread=on
    # shellcheck disable=SC2016
    through=("${guest[@]}" sh -c 'tc qdisc add dev rail0 root netem loss 1% && "$@" &&
        tc -s qdisc show dev rail0 | grep "dropped [1-9]"' -)
    label='Soft-RoCE with loss' conformance verbs 2 ack_timeout=14
}
