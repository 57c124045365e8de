// The packets that two ports exchange. libfabric delivers packets whole, but not always in order.
#pragma once

#include <cstdint>

namespace ferry::ofi {

inline constexpr std::uint32_t wire_version = 2;

enum class Kind : std::uint8_t {
    message,
    batch,            // consecutive messages. Each is a BatchEntry and its data, padded to 8 bytes
    connect_request,  // body: Identity, the sender's endpoint name, its introduction
    ping,             // asks for a pong
    pong,             // answers a connect request or a ping
    socket_port,      // body: the local port of the sender's TCP socket, if its connect request did not have that
    credit,
    key_query,      // body: RegionId
    key_reply,      // body: RegionInfo. If it grants access, the receiver holds the region until its release.
    release,        // body: RegionId
    recall,         // body: RegionId; asks for the release
    access_notice,  // RMA follows, for which the receiver must poll
    shutdown,       // orderly close: each side's last packet, and the reply to one
    abort           // body: the reason, as text
};

struct Header {
    std::uint64_t token;     // the id of the receiver's context; packets with another are dropped
    std::uint32_t endpoint;  // the number of the receiver's Endpoint. A port counts them up, and reuses none.
    std::uint32_t tag;       // of a message; in a control packet, the number of the sender's Endpoint
    // Message counts, modulo 2^16.
    std::uint16_t sent;       // the sequence number: messages sent before this packet
    std::uint16_t received;   // cumulative acknowledgement
    std::uint16_t delivered;  // messages passed to handlers; this returns credits
    Kind kind;
    std::uint8_t padding;  // bytes at the end, so that the next packet in a shared buffer is aligned
};

struct BatchEntry {
    std::uint32_t tag;
    std::uint32_t size;
};

/// On TCP a packet is a system call at each end, so it holds 64 KiB and the headers of the layers above. A NIC's
/// provider copies longer packets by a rendezvous of its own.
inline constexpr std::uint64_t longest_message = (64U << 10U) + 64;
inline constexpr std::uint64_t usual_message_on_nic = 8U << 10U;

struct RegionId {
    auto operator<=>(const RegionId&) const = default;

    std::uint64_t stamp;
    std::uint64_t slot;
};

/// The owner's reply to a key query.
struct RegionInfo {
    RegionId key;
    std::uint64_t address;
    std::uint64_t size;
    std::uint64_t remote_key;
    std::uint32_t access;   // 0 if there is no such region
    std::uint32_t keep_ns;  // how long the hold may be cached while no access is in flight
};

}  // namespace ferry::ofi
