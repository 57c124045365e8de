// The user's messages: their checks, their counters, and building one in place.
#pragma once

#include "am/receiver.hpp"

namespace ferry::base {

class Messenger {
public:
    Messenger(EndpointTable& endpoints, Outbox& outbox, Inbox& inbox, Scheduler& scheduler)
        : endpoints_{endpoints}, outbox_{outbox}, inbox_{inbox}, scheduler_{scheduler} {}

    [[gnu::always_inline]] ferry_status send(ferry_peer peer, std::uint32_t handler, const void* data,
                                             std::size_t size) noexcept {
        Endpoint* const endpoint = endpoints_.find(peer);
        if (endpoint == nullptr || size >= endpoint->send_below || handler >= FERRY_HANDLERS ||
            (data == nullptr && size != 0)) [[unlikely]] {
            return send_slowly(peer, handler, data, size);
        }
        Counter& tally = endpoint->lane.counters->sent.eager;
        const ferry_status status = endpoint->send(Header{handler}, {static_cast<const std::byte*>(data), size});
        if (status == FERRY_DONE) [[likely]] {
            tally.add(size);
        }
        return status;
    }

    ferry_status request(ferry_peer peer, std::uint32_t handler, const void* data, std::size_t size,
                         ferry_completion* completion);
    ferry_status reply(std::uint32_t handler, const void* data, std::size_t size, ferry_completion* completion);

    ferry_status reserve(ferry_peer peer, std::uint32_t kind, std::size_t size, void*& buffer);
    ferry_status commit(std::uint32_t handler, std::size_t size, ferry_completion* completion);
    void abandon() noexcept;
    [[nodiscard]] bool reserved() const { return reservation_.endpoint != nullptr; }

    // The same in steps, for the layer above, whose messages are framed.

    /// Throws if the endpoint has failed or a message to it is reserved.
    static Endpoint& sendable(Endpoint& endpoint) {
        if (!endpoint.clear() && (endpoint.failure || endpoint.reserved)) [[unlikely]] {
            throw_unusable(endpoint);
        }
        return endpoint;
    }
    /// The endpoint of the request being handled. Throws if there is none to answer.
    Endpoint& requester() { return *request_to_answer().endpoint; }
    void check_nothing_reserved() const;
    /// Whether a message may begin now. Throws if it may not at all.
    bool admits(Endpoint& endpoint, std::uint32_t kind, std::size_t size);
    /// Reserves for a message that was admitted. With `insist`, never FERRY_RETRY.
    ferry_status reserve_framed(Endpoint& endpoint, Header::Kind kind, std::size_t size, bool insist, void*& buffer);
    /// Reserves nothing but the right to send.
    void hold(Endpoint& endpoint, Header::Kind kind);
    /// Throws unless there is such a reservation, and it can still be sent.
    void check_reservation(bool framed);
    ferry_status commit_framed(std::uint32_t handler, std::uint32_t frame, std::size_t size,
                               ferry_completion* completion);
    /// The tag of a message that was admitted.
    Header tag_for(Endpoint& endpoint, Header::Kind kind, std::uint32_t handler);
    /// Once that message is sure to leave. Answers as its post does.
    ferry_status launch(Endpoint& endpoint, Header tag, ferry_completion* completion);

    /// Throws unless these can be a message.
    static void check_message(std::uint32_t handler, const void* data, std::size_t size) {
        if (handler >= FERRY_HANDLERS || size > FERRY_MAX_MESSAGE || (data == nullptr && size != 0)) [[unlikely]] {
            throw_bad_message(handler, size);
        }
    }

    static void check_handler(std::uint32_t handler) { check_message(handler, nullptr, 0); }
    static void check_size(std::size_t size) {
        if (size > FERRY_MAX_MESSAGE) [[unlikely]] {
            throw_bad_message(0, size);
        }
    }

    static void count(const Endpoint& endpoint, std::size_t size) {
        MessageCounters& sent = endpoint.lane.counters->sent;
        (size <= endpoint.lane.config().capabilities.eager_limit ? sent.eager : sent.streamed).add(size);
    }

private:
    struct Reservation {
        Endpoint* endpoint = nullptr;
        Header::Kind kind = Header::one_way;
        std::size_t size = 0;
        std::uint64_t request = 0;  // the serial of the one that a reply is for
        bool staged = false;
        bool framed = true;
    };

    [[noreturn, gnu::cold]] static void throw_bad_message(std::uint32_t handler, std::size_t size);
    ferry_status send_slowly(ferry_peer peer, std::uint32_t handler, const void* data, std::size_t size) noexcept;
    [[noreturn, gnu::cold]] static void throw_unusable(const Endpoint& endpoint);
    ferry_status send_reserved(Header tag, std::size_t size, ferry_completion* completion);
    Inbox::OpenRequest& request_to_answer();

    EndpointTable& endpoints_;
    Outbox& outbox_;
    Inbox& inbox_;
    Scheduler& scheduler_;
    Reservation reservation_;
    std::vector<std::byte> stage_;  // for a reservation that the module has no room for
};

/// For the data of an active message.
[[gnu::cold]] ferry_status refuse_device_memory() noexcept;

}  // namespace ferry::base
