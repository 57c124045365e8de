// What two ports say to each other. libfabric delivers packets whole, but not always in order.
#pragma once

#include <cstdint>

namespace ferry::ofi {

inline constexpr std::uint32_t wire_version = 2;

enum class Kind : std::uint8_t {
    message,
    connect_request,  // Identity, then the name of the sender's endpoint, then its context's address
    ping,             // asks for a pong
    pong,             // answers a hello or a ping
    credit,
    key_query,  // KeyName
    key_reply,  // Verdict. If it grants access, the receiver holds the region, which does not end until the release.
    release,    // KeyName
    recall,     // KeyName; asks for the release
    shutdown,   // each side's last packet, and the answer to one
    abort       // a text
};

struct Header {
    std::uint64_t token;     // the id of the receiver's context, which a stray packet lacks
    std::uint32_t endpoint;  // the receiver's number for the pair of workers
    std::uint32_t tag;       // ferry's for a message; in all else, the sender's number for the pair
    // Counts of messages, which wrap.
    std::uint16_t sent;       // before this one
    std::uint16_t received;   // with none missing
    std::uint16_t delivered;  // to ferry
    Kind kind;
    std::uint8_t padding;  // bytes at the end, so that the next packet in a shared buffer is aligned
};

struct RegionId {
    auto operator<=>(const RegionId&) const = default;

    std::uint64_t stamp;
    std::uint64_t slot;
};

/// The truth about a region, from its owner.
struct RegionInfo {
    RegionId key;
    std::uint64_t address;
    std::uint64_t size;
    std::uint64_t remote_key;
    std::uint32_t access;   // 0 if there is no such region
    std::uint32_t keep_ns;  // for which it may be held while no access is under way
};

}  // namespace ferry::ofi
