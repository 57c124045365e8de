#!/bin/bash
# A node with 16 interfaces, in a network namespace.
# shellcheck source=tests/harness/cases.bash
source "$FERRY_SOURCE/tests/harness/cases.bash"
PATH=$PATH:/usr/sbin

if [[ ${1:-} != --inside ]]; then
    exec unshare --map-root-user --net --mount bash "$0" --inside "$@"
fi
shift
unset FERRY_MCA_btl_ofi_if_include "${!FI_@}"
mount -t sysfs sysfs /sys
ip link set lo up
# Bridges have no speed, and so count as slower than the two ends of a cable.
for number in {1..14}; do
    ip link add "slow$number" type bridge
    ip address add "10.$number.0.1/24" dev "slow$number"
    ip link set "slow$number" up
done
ip link add zfast0 type veth peer name zfast1
for number in 0 1; do
    ip address add "10.2$number.0.1/24" dev "zfast$number"
    ip link set "zfast$number" up
done
eventually grep -qx up /sys/class/net/zfast{0,1}/operstate

test_a_rank_listens_on_its_rails_alone_and_holds_at_most_64_MiB() {
    local provider
    for provider in net 'tcp;ofi_rxm'; do
        expect 0 ferry_run -n 2 --mca btl self,ofi --mca btl_ofi_provider_include "$provider" crowd listeners
        equal "$(grep -oP '^LISTEN.* \K10\.\d+' out | sort -u | xargs)" '10.20 10.21'
        (($(grep -oP 'KiB resident: \K\d+' out) <= 65536)) || fail "$provider:" "$(cat out)"
    done
}

test_the_default_provider_is_tcp_without_ofi_rxm() {
    expect 0 ferry_run -n 2 --mca btl self,ofi ferry_info --routes
    grep -qE '^ *ofi \((net|tcp)/zfast0\): chosen' out || fail "$(cat out)"
}

run_cases "$@"
