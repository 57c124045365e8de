#pragma once

#include "am/receiver.hpp"

namespace ferry::am {

[[noreturn, gnu::cold]] void throw_bad_message(std::uint32_t handler, std::size_t size);

/// Throws unless these can be a message.
inline void check_message(std::uint32_t handler, const void* data = nullptr, std::size_t size = 0) {
    if (handler >= FERRY_HANDLERS || size > FERRY_MAX_MESSAGE || (data == nullptr && size != 0)) [[unlikely]] {
        throw_bad_message(handler, size);
    }
}

/// The error for a message whose data lies on a device.
[[gnu::cold]] ferry_status refuse_device_memory() noexcept;

/// Sends the user's messages, from their own memory or built in place.
class Sender {
public:
    Sender(core::Worker& worker, Receiver& receiver) : worker_{worker}, receiver_{receiver} {}

    [[gnu::always_inline]] ferry_status send(ferry_peer peer, std::uint32_t handler, const void* data,
                                             std::size_t size) noexcept {
        Endpoint* const endpoint = worker_.find_endpoint(peer);
        return can_send_at_once(endpoint, handler, data, size)
                   ? send_at_once(*endpoint, handler, kit::bytes_at(data, size))
                   : send_slowly(peer, handler, data, size);
    }

    /// The fast path: a one-way message in one packet. `endpoint` may be null.
    [[gnu::always_inline]] static bool can_send_at_once(const Endpoint* endpoint, std::uint32_t handler,
                                                        const void* data, std::size_t size) {
        return endpoint != nullptr && endpoint->can_send(size) && handler < FERRY_HANDLERS &&
               (data != nullptr || size == 0);
    }

    [[gnu::always_inline]] static ferry_status send_at_once(Endpoint& endpoint, std::uint32_t handler,
                                                            std::same_as<Bytes> auto... parts) noexcept {
        const ferry_status status = endpoint.send_packet(Header{handler}, parts...);
        if (status == FERRY_DONE) [[likely]] {
            endpoint.lane.counters->sent.eager.add((parts.size() + ...));
        }
        return status;
    }

    ferry_status send_with_header(ferry_peer peer, std::uint32_t handler, Bytes header, Bytes data);
    ferry_status request(ferry_peer peer, std::uint32_t handler, const void* data, std::size_t size,
                         ferry_completion* completion);
    ferry_status reply(std::uint32_t handler, const void* data, std::size_t size, ferry_completion* completion);
    ferry_status reserve(ferry_peer peer, std::uint32_t kind, std::size_t size, void*& buffer);
    ferry_status commit(std::uint32_t handler, std::size_t size, ferry_completion* completion);

private:
    // These send the same messages in steps.
    friend class FramedSender;
    friend class LongPuts;

    /// It counts only while the worker has a reservation.
    struct Reservation {
        Header::Kind kind = Header::one_way;
        std::size_t size = 0;
        std::uint64_t request = 0;  // the serial of the one that a reply is for
        bool bounced = false;       // it is built in `bounce_buffer_`
        bool framed = true;
    };

    ferry_status send_slowly(ferry_peer peer, std::uint32_t handler, const void* data, std::size_t size) noexcept;
    /// Throws if there is none to reply to.
    Receiver::OpenRequest& request_to_answer();
    void check_nothing_reserved() const;

    /// Whether a message may begin now. Throws if it may not at all.
    bool admits(Endpoint& endpoint, std::uint32_t kind, std::size_t size);
    /// For a message that was admitted. With `must_succeed`, it never returns FERRY_RETRY.
    ferry_status reserve_admitted(Endpoint& endpoint, Header::Kind kind, std::size_t size, bool must_succeed,
                                  void*& buffer);
    /// Reserves no room, only the right to send.
    void reserve_turn(Endpoint& endpoint, Header::Kind kind);
    /// Throws unless there is such a reservation, and it can still be sent.
    Endpoint& check_reservation(bool framed);
    ferry_status send_reserved(Header header, std::size_t size, ferry_completion* completion);

    /// For a message that was admitted.
    Header header_for(Endpoint& endpoint, Header::Kind kind, std::uint32_t handler);
    /// Spends a request's credit, or marks the open request as replied to. Returns as the message's post does.
    ferry_status note_sent(Endpoint& endpoint, Header header, ferry_completion* completion);

    core::Worker& worker_;
    Receiver& receiver_;
    Reservation reservation_;
    std::vector<std::byte> bounce_buffer_;  // for a reservation that the module has no room for
};

}  // namespace ferry::am
