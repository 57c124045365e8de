// The user's messages: their checks, their counters, and building one in place.
#pragma once

#include "base/inbox.hpp"

namespace ferry::base {

class Messenger {
public:
    Messenger(Links& links, Outbox& outbox, Inbox& inbox, Chores& chores)
        : links_{links}, outbox_{outbox}, inbox_{inbox}, chores_{chores} {}

    [[gnu::always_inline]] ferry_status send(ferry_peer peer, std::uint32_t handler, const void* data,
                                             std::size_t size) noexcept {
        Link* const link = links_.find(peer);
        if (link == nullptr || size >= link->send_below || handler >= FERRY_HANDLERS || (data == nullptr && size != 0))
            [[unlikely]] {
            return send_slowly(peer, handler, data, size);
        }
        Tally& tally = link->lane.tallies->sent.eager;
        const ferry_status status = link->send(Tag{handler}, {static_cast<const std::byte*>(data), size});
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
    [[nodiscard]] bool reserved() const { return reservation_.link != nullptr; }

    // The same in steps, for the layer above, whose messages are framed.

    /// Throws if the link has failed or a message to it is reserved.
    static Link& sendable(Link& link) {
        if (!link.clear() && (link.failure || link.reserved)) [[unlikely]] {
            throw_unusable(link);
        }
        return link;
    }
    /// The link of the request being handled. Throws if there is none to answer.
    Link& requester() { return *request_to_answer().link; }
    void check_nothing_reserved() const;
    /// Whether a message may begin now. Throws if it may not at all.
    bool admits(Link& link, std::uint32_t kind, std::size_t size);
    /// Reserves for a message that was admitted. With `insist`, never FERRY_RETRY.
    ferry_status reserve_framed(Link& link, Tag::Kind kind, std::size_t size, bool insist, void*& buffer);
    /// Reserves nothing but the right to send.
    void hold(Link& link, Tag::Kind kind);
    /// Throws unless there is such a reservation, and it can still be sent.
    void check_reservation(bool framed);
    ferry_status commit_framed(std::uint32_t handler, std::uint32_t frame, std::size_t size,
                               ferry_completion* completion);
    /// The tag of a message that was admitted.
    Tag tag_for(Link& link, Tag::Kind kind, std::uint32_t handler);
    /// Once that message is sure to leave. Answers as its post does.
    ferry_status launch(Link& link, Tag tag, ferry_completion* completion);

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

    static void count(const Link& link, std::size_t size) {
        MessageTallies& sent = link.lane.tallies->sent;
        (size <= link.lane.plan().capabilities.eager_limit ? sent.eager : sent.streamed).add(size);
    }

private:
    struct Reservation {
        Link* link = nullptr;
        Tag::Kind kind = Tag::one_way;
        std::size_t size = 0;
        std::uint64_t request = 0;  // the serial of the one that a reply is for
        bool staged = false;
        bool framed = true;
    };

    [[noreturn, gnu::cold]] static void throw_bad_message(std::uint32_t handler, std::size_t size);
    ferry_status send_slowly(ferry_peer peer, std::uint32_t handler, const void* data, std::size_t size) noexcept;
    [[noreturn, gnu::cold]] static void throw_unusable(const Link& link);
    ferry_status send_reserved(Tag tag, std::size_t size, ferry_completion* completion);
    Inbox::OpenRequest& request_to_answer();

    Links& links_;
    Outbox& outbox_;
    Inbox& inbox_;
    Chores& chores_;
    Reservation reservation_;
    std::vector<std::byte> stage_;  // for a reservation that the module has no room for
};

/// For the data of an active message.
[[gnu::cold]] ferry_status refuse_device_memory() noexcept;

}  // namespace ferry::base
