// What the two ends of a tagged message say to each other. The first word of each exchange is what is matched, and
// those travel in order, whatever follows them.
//
//   eager              eager                    or, if it is long or synchronous:  announce, head...  [<- received]
//   streamed           announce  <- invite      body...
//   rendezvous-write   announce  <- invite      (puts) written
//   rendezvous-read    announce  (gets)  <- received
//   runting-read       announce, head...  (gets)  <- received
//
// Whatever cannot be read or written after all is invited and sent as a body. Heads follow each other in the order of
// their announcements, and so need no header. A head, or `written`, with an error says that the rest will not come.
#pragma once

#include <cstring>

#include "core/endpoint.hpp"
#include "tag/eager_credits.hpp"

namespace ferry::protocol {

using base::Protocol;
using base::Service;
using kit::Bytes;
using kit::bytes_of;

/// Where the message's first byte lies, for the other side's gets or puts.
struct RemoteBuffer {
    /// Whether it is the peer's own, and covers so much.
    [[nodiscard]] bool is_for(const base::Endpoint& endpoint, std::uint64_t size, ferry_access access) const {
        return key.owner == endpoint.owner &&
               kit::check_access(key.size, key.access, offset, size, access) == FERRY_DONE;
    }

    ferry_btl_key key;
    std::uint64_t offset;
};

/// An RemoteBuffer follows if the protocol reads.
struct Rts {
    enum Flag : std::uint16_t { wants_answer = 1, may_write = 2, forced = 4 };

    [[nodiscard]] bool has(Flag flag) const { return (flags & flag) != 0; }
    [[nodiscard]] bool reads() const { return protocol == Protocol::read || protocol == Protocol::runting_read; }
    /// Of its sender's allowance.
    [[nodiscard]] std::uint64_t cost() const { return protocol == Protocol::eager || head != 0 ? cost_of(head) : 0; }
    [[nodiscard]] bool is_sound() const {
        return protocol <= Protocol::runting_read && size <= INT64_MAX &&
               (protocol == Protocol::eager ? head == size : head <= size && has(wants_answer));
    }

    std::uint64_t tag;
    std::uint64_t size;
    std::uint64_t head;  // bytes that follow unasked
    std::uint32_t send;
    std::uint16_t flags;
    Protocol protocol;
    std::uint8_t unused;
};

/// Asks for a range of the message. An RemoteBuffer follows if it may be written.
struct Cts {
    std::uint32_t send;
    std::uint32_t receive;
    std::uint64_t from;
    std::uint64_t to;
};

template <class Header>
struct WithOffer {
    Header header;
    RemoteBuffer offer;
};

/// Each piece of a body begins with one of these, widened to keep the rest aligned.
using BodyHeader = std::uint64_t;

struct Received {
    std::uint32_t send;
    std::uint32_t device_path;  // of its gets
};

struct Written {
    std::uint32_t receive;
    std::uint32_t device_path;  // of its puts
    std::uint64_t to;
};

inline void require(bool well_formed) {
    if (!well_formed) [[unlikely]] {
        support::check(support::fail(FERRY_ERR_PROTOCOL, "it sent a malformed part of a message"));
    }
}

/// Takes a T from the front.
template <class T>
[[gnu::always_inline]] inline T take(Bytes& data) {
    require(data.size() >= sizeof(T));
    T value;
    std::memcpy(&value, data.data(), sizeof value);
    data = data.subspan(sizeof value);
    return value;
}

}  // namespace ferry::protocol
