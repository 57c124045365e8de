#include "address.hpp"

#include <algorithm>

#include "wire.hpp"

namespace ferry::ofi {
namespace {

std::string provider_of(const Identity& identity) {
    return {identity.provider.begin(), std::ranges::find(identity.provider, '\0')};
}

}  // namespace

std::string Identity::place() const { return ip ? ip.text() : "its " + provider_of(*this) + " address"; }

Remote Remote::decode(kit::Bytes address) {
    Remote remote{};
    if (address.size() >= sizeof(Identity)) {
        std::memcpy(&remote.identity, address.data(), sizeof(Identity));
    }
    const std::size_t size = remote.identity.name_size;
    if (remote.identity.version != wire_version || size == 0) {
        throw Error{FERRY_ERR_UNREACHABLE, "the peer has another version of this component"};
    }
    for (kit::Bytes rest = address.subspan(sizeof(Identity)); rest.size() >= size; rest = rest.subspan(size)) {
        remote.names.emplace_back(reinterpret_cast<const char*>(rest.data()), size);
    }
    return remote;
}

std::string Remote::encode() const {
    std::string address{reinterpret_cast<const char*>(&identity), sizeof identity};
    for (const std::string& name : names) {
        address += name;
    }
    return address;
}

void check_reach(const Device& device, const Identity& own, const std::vector<Ip>& own_ips, const Identity& peer) {
    const auto refuse = [](const std::string& reason) { throw Error{FERRY_ERR_UNREACHABLE, reason}; };
    if (peer.provider != own.provider) {
        refuse("the peer uses provider " + provider_of(peer) + ", and this process " + provider_of(own) +
               "; set btl_ofi_provider_include to the same value on both");
    }
    if (peer.protocol != own.protocol) {
        refuse("the peer's libfabric has another protocol for " + provider_of(own) + "; use one version on both");
    }
    if (device.quirks.is_node_local && !own.sees_process_of(peer)) {
        refuse("provider " + provider_of(own) + " reaches only this node");
    }
    if (peer.ip.version != own.ip.version) {
        refuse("the peer's " + peer.place() + " and this process's " + own.place() + " are of different kinds");
    }
    const bool is_ours = std::ranges::any_of(own_ips, [&](const Ip& ip) { return ip.same_address(peer.ip); });
    if (is_ours && !own.shares_network_with(peer)) {
        refuse("the peer's address " + peer.place() +
               " is also an address of this host, as happens with loopback and container bridges; choose an interface "
               "with btl_ofi_if_include");
    }
    if (peer.ip.is_loopback() != own.ip.is_loopback()) {
        refuse("only one of " + own.place() + " and the peer's " + peer.place() + " is on loopback");
    }
}

}  // namespace ferry::ofi
