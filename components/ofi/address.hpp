#pragma once

#include <ferry/kit/neighbour.hpp>
#include <ferry/kit/plugin.hpp>

#include "discovery.hpp"

namespace ferry::ofi {

/// Identifies a module and its location.
struct Identity {
    [[nodiscard]] bool shares_network_with(const Identity& other) const {
        return node == other.node && process.network_namespace == other.process.network_namespace;
    }
    [[nodiscard]] bool sees_process_of(const Identity& other) const {
        return node == other.node && process.pid_namespace == other.process.pid_namespace;
    }
    /// The location as text, for error messages.
    [[nodiscard]] std::string place() const;

    std::uint32_t version;
    std::uint32_t protocol;
    std::uint32_t window;
    std::uint16_t worker;     // set only in a connect request
    std::uint16_t name_size;  // of each endpoint's name that follows
    std::uint64_t max_send_size;
    std::uint64_t context;
    std::uint64_t node;
    kit::ProcessName process;
    Ip ip;
    std::array<char, 32> provider;
    std::uint64_t tcp_port;  // in a connect request: the local port of the sender's socket, or 0
};

/// A module's address: its identity, and the name of each worker's endpoint.
struct Remote {
    static Remote decode(kit::Bytes address);
    [[nodiscard]] std::string encode() const;

    Identity identity;
    std::vector<std::string> names;
};

/// Throws, with the reason, if the device cannot reach the peer's. `own_ips` are all addresses of this host.
void check_reach(const Device& device, const Identity& own, const std::vector<Ip>& own_ips, const Identity& peer);

}  // namespace ferry::ofi
