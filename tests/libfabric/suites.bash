# Sourced by tests/run: the suites of ferry's libfabric provider.

# provider_suite NAME [VARIABLE=VALUE]... COMMAND...: in a network namespace, since an endpoint listens for its peers.
provider_suite() {
    if [[ ! -f $FERRY_BUILD/lib/libfabric/libferry-fi.la ]]; then
        suite "provider: $1" echo "SKIP provider: ferry was built without it"
        return
    fi
    # shellcheck disable=SC2016
    suite "provider: $1" unshare --map-root-user --net sh -c \
        'PATH=$PATH:/usr/sbin && ip link set lo up && eval "$(ferry_info --env libfabric)" && exec env "$@"' - \
        IPATH_NO_BACKTRACE=1 "${@:2}"
}

run_provider() {
    provider_suite "libfabric's programs" bash "$FERRY_SOURCE/tests/libfabric/programs.bash"
    provider_suite smcuda provider
    [[ ! -f $FERRY_BUILD/lib/ferry/mca_btl_ofi.la ]] || provider_suite ofi FERRY_MCA_btl=self,ofi provider
    if [[ -x $FERRY_BUILD/tests/with-cuda-double ]]; then
        provider_suite "smcuda, device memory" "$FERRY_BUILD/tests/with-cuda-double" provider '[hmem]'
        [[ ! -f $FERRY_BUILD/lib/ferry/mca_btl_ofi.la ]] ||
            provider_suite "ofi, device memory" FERRY_MCA_btl=self,ofi "$FERRY_BUILD/tests/with-cuda-double" provider '[hmem]'
    fi
    [[ $1 == full ]] || return 0
    provider_suite ugni FERRY_MCA_btl=self,ugni FERRY_MCA_btl_ugni_seed=1 provider
    provider_suite "smcuda that only sends" FERRY_MCA_btl_smcuda_flags=send provider
    provider_suite "a progress thread" FERRY_MCA_btl_base_progress_thread=on provider
}

run_fetched_provider() {
    local newer=LD_PRELOAD=$FERRY_BUILD/conda-forge/lib/libfabric.so.1
    provider_suite "libfabric 2, smcuda" "$newer" provider
    [[ $1 == full ]] || return 0
    provider_suite "libfabric 2, ofi" "$newer" FERRY_MCA_btl=self,ofi provider
    # shellcheck disable=SC2016
    suite "provider: verbs, Soft-RoCE" "$FERRY_SOURCE/contrib/softroce/run" --timeout 450 \
        sh -c 'eval "$(ferry_info --env libfabric)" && FERRY_MCA_btl=self,verbs provider'
}
