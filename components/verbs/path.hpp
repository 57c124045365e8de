// Addresses, and the choice of a GID pair between two ports. Nothing here touches a device.
#pragma once

#include <span>
#include <tuple>

#include <ferry/kit/ip.hpp>
#include <ferry/kit/neighbour.hpp>

namespace ferry::verbs {

inline constexpr std::uint32_t wire_version = 2;

struct Gid {
    enum Type : std::uint16_t { none, infiniband, roce_v1, roce_v2 };

    kit::Ip address;  // a GID of InfiniBand has the shape of an IPv6 address
    std::uint16_t index;
    Type type;
};

using GidTable = std::array<Gid, 8>;

/// Identifies a module, with what a peer needs to connect to it.
struct Identity {
    std::uint64_t context;
    std::uint64_t module;
    std::uint64_t node;
    kit::ProcessName process;
    std::uint32_t ud_qp;
    std::uint16_t lid;
    std::uint8_t mtu;    // an ibv_mtu
    std::uint8_t reads;  // RDMA reads and atomics that it serves at once per queue pair
};

/// A module's address. The unused entries at the end of `gids` are left out of it.
struct Address {
    static Address decode(std::span<const std::byte> bytes) {
        Address peer{};
        std::ranges::copy(bytes.first(std::min(bytes.size(), sizeof peer)), reinterpret_cast<std::byte*>(&peer));
        if (peer.version != wire_version || bytes.size() != peer.encoded().size()) {
            throw Error{FERRY_ERR_UNREACHABLE, "the peer has another version of this component"};
        }
        return peer;
    }

    [[nodiscard]] std::span<const std::byte> encoded() const {
        const auto unused = static_cast<std::size_t>(std::ranges::count(gids, Gid::none, &Gid::type));
        return std::as_bytes(std::span{this, 1}).first(sizeof *this - unused * sizeof(Gid));
    }

    std::uint32_t version;
    std::uint32_t pkey;
    Identity identity;
    std::uint64_t device;  // a hash of its name
    GidTable gids;
};

/// The bit of a partition key that says full membership. Two limited members cannot talk.
inline constexpr std::uint32_t full_member = 0x8000;

struct Path {
    [[nodiscard]] bool is_routed() const { return !from.address.subnet_holds(to.address); }

    Gid from;
    Gid to;
};

/// A peer's module, and the path to it.
struct Route {
    Identity peer;
    Path path;
};

inline std::string describe(const Gid& gid) {
    constexpr std::array types{"none", "InfiniBand", "RoCE v1", "RoCE v2"};
    return gid.address.text() + "/" + std::to_string(gid.address.prefix) + " (" + types.at(gid.type % types.size()) +
           ")";
}

inline std::string describe(const GidTable& table) {
    std::string text;
    for (const Gid& gid : table) {
        if (gid.type != Gid::none) {
            text += (text.empty() ? "" : ", ") + std::to_string(gid.index) + ": " + describe(gid);
        }
    }
    return "{" + text + "}";
}

/// Chooses GIDs by type and address, since indices differ between hosts. Throws, listing both tables, if none match.
inline Path choose_path(const GidTable& own, const GidTable& peer) {
    // Link-local addresses come last: they always appear to share a subnet, even on separate networks.
    const auto cost = [](const Path& path) {
        return std::tuple{path.from.address.is_link_local(), path.from.type != Gid::roce_v2, path.is_routed(),
                          path.from.address.version};
    };
    std::optional<Path> best;
    for (const Gid& from : own) {
        for (const Gid& to : peer) {
            const Path path{from, to};
            const bool fits = from.type != Gid::none && from.type == to.type &&
                              from.address.version == to.address.version &&
                              from.address.is_link_local() == to.address.is_link_local() &&
                              (from.type == Gid::roce_v2 || !path.is_routed());
            if (fits && (!best || cost(path) < cost(*best))) {
                best = path;
            }
        }
    }
    if (!best) {
        throw Error{FERRY_ERR_UNREACHABLE, "no two GIDs agree in type and kind of address: this port has " +
                                               describe(own) + ", and the peer's " + describe(peer)};
    }
    return *best;
}

}  // namespace ferry::verbs
