// The packets of tagged messages. The first of each message is what is matched, and those travel in order.
//
//   protocol           sender          receiver             sender
//   eager              eager
//   eager, with RTS    RTS, head...    [receiver_fin]
//   streamed           RTS             CTS                  body...
//   rendezvous-write   RTS             CTS                  puts, sender_fin
//   rendezvous-read    RTS             gets, receiver_fin
//   runting-read       RTS, head...    gets, receiver_fin
//
// The head is the part of the payload that follows the RTS unasked; a read's head is its runt, as libfabric's EFA
// provider calls it. The body is the part that a CTS asks for. What
// cannot be read or written after all is sent as a body. Heads travel in the order of their RTSs, and so need no id.
// A head or a sender_fin with an error says that the rest will not come.
#pragma once

#include "rma/rma.hpp"
#include "tag/eager_credits.hpp"

namespace ferry::tag {

using base::Protocol;
using core::Bytes;
using core::DevicePath;
using core::Endpoint;
using core::Header;
using core::require;
using core::take;
using kit::bytes_of;

struct Service {
    enum Id : std::uint32_t {
        eager = rma::Service::end,  // the tag, any immediate, then the payload. The slot has the Label's flags.
        rts,                        // Rts
        head,                       // payload
        cts,                        // Cts
        body,                       // BodyPrefix, then payload
        sender_fin,                 // SenderFin
        receiver_fin,               // ReceiverFin
        credit_request,             // the bytes of eager credit that the sender lacks
        credit_grant,               // CreditGrant
        end
    };
};

/// What travels with a message beside its payload.
struct Label {
    enum Flag : std::uint16_t { has_immediate = 8, untagged = 16, collective = 32 };  // clear of Rts's flags
    static constexpr std::uint16_t other_queues = untagged | collective;
    static constexpr std::uint16_t all_flags = has_immediate | other_queues;

    [[nodiscard]] bool has(Flag flag) const { return (flags & flag) != 0; }
    /// What precedes the payload in an eager packet.
    [[nodiscard]] Bytes prefix() const { return kit::bytes_at(this, has(has_immediate) ? longest_prefix : sizeof tag); }
    [[nodiscard]] Header eager_header() const { return {Service::eager, Header::one_way, flags}; }
    [[nodiscard]] ferry_envelope envelope(ferry_peer source, std::uint64_t size) const {
        return {source, tag, size, immediate, std::uint64_t{flags} & has_immediate};
    }

    static constexpr std::size_t longest_prefix = 2 * sizeof(std::uint64_t);

    std::uint64_t tag;
    std::uint64_t immediate = 0;
    std::uint16_t flags = 0;
};

/// Where the message's first byte lies, for the other side's gets or puts.
struct RemoteBuffer {
    /// Whether it is the peer's own, and covers so much.
    [[nodiscard]] bool is_for(const Endpoint& endpoint, std::uint64_t size, ferry_access access) const {
        return key.owner == endpoint.context_id &&
               kit::check_access(key.size, key.access, offset, size, access) == FERRY_DONE;
    }

    ferry_btl_key key;
    std::uint64_t offset;
};

template <class Message>
struct WithBuffer {
    Message message;
    RemoteBuffer buffer;
};

/// Ready to send. A RemoteBuffer follows if the protocol reads.
struct Rts {
    enum Flag : std::uint16_t { wants_answer = 1, may_write = 2, forced = 4 };

    /// Describes a message that is all sent unasked.
    static Rts eager(const Label& label, std::uint64_t size, std::uint32_t send_id = 0) {
        return {label.tag, size, size, send_id, label.flags, Protocol::eager, 0, label.immediate};
    }

    [[nodiscard]] Label label() const { return {tag, immediate, static_cast<std::uint16_t>(flags & Label::all_flags)}; }
    [[nodiscard]] bool has(Flag flag) const { return (flags & flag) != 0; }
    [[nodiscard]] bool reads() const { return protocol == Protocol::read || protocol == Protocol::runting_read; }
    /// In eager credits.
    [[nodiscard]] std::uint64_t cost() const { return protocol == Protocol::eager || head != 0 ? cost_of(head) : 0; }

    [[nodiscard]] bool is_valid() const {
        return protocol <= Protocol::runting_read && size <= INT64_MAX &&
               (protocol == Protocol::eager ? head == size : head <= size && has(wants_answer));
    }

    std::uint64_t tag;
    std::uint64_t size;
    std::uint64_t head;  // its size
    std::uint32_t send_id;
    std::uint16_t flags;
    Protocol protocol;
    std::uint8_t unused;
    std::uint64_t immediate;
};

/// Clear to send a range of the message. A RemoteBuffer follows if the range may be written.
struct Cts {
    std::uint32_t send_id;
    std::uint32_t receive_id;
    std::uint64_t from;
    std::uint64_t to;
};

/// The receive's id, widened to keep the payload aligned.
using BodyPrefix = std::uint64_t;

/// The receiver has finished with the message. The header has the status.
struct ReceiverFin {
    std::uint32_t send_id;
    // Of its gets; see rma::DataPath.
    std::uint16_t device_path;
    std::uint16_t prefers_single_copy;
    std::uint64_t streamed_bytes;
};

/// The sender has written the message as far as `to`.
struct SenderFin {
    std::uint32_t receive_id;
    std::uint32_t device_path;  // of its puts
    std::uint64_t to;
};

}  // namespace ferry::tag
