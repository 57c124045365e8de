// The user's messages: their checks, their counters, and building one in place.
#pragma once

#include "base/inbox.hpp"

namespace ferry::base {

class Messenger {
public:
    Messenger(Links& links, Outbox& outbox, Inbox& inbox) : links_{links}, outbox_{outbox}, inbox_{inbox} {}

    [[gnu::always_inline]] ferry_status send(ferry_peer peer, std::uint32_t handler, const void* data,
                                             std::size_t size) noexcept {
        Link* const link = links_.find(peer);
        if (link == nullptr || size >= link->send_below || handler >= FERRY_HANDLERS || (data == nullptr && size != 0))
            [[unlikely]] {
            return send_slowly(peer, handler, data, size);
        }
        Tally& tally = link->lane.tallies->sent.eager;
        const ferry_status status = link->lane.operations->send(link->lane.endpoint, handler, data, size);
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

    /// Throws unless these can be a message.
    static void check_message(std::uint32_t handler, const void* data, std::size_t size) {
        if (handler >= FERRY_HANDLERS || size > FERRY_MAX_MESSAGE || (data == nullptr && size != 0)) [[unlikely]] {
            throw_bad_message(handler, size);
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
    };

    [[noreturn, gnu::cold]] static void throw_bad_message(std::uint32_t handler, std::size_t size);
    ferry_status send_slowly(ferry_peer peer, std::uint32_t handler, const void* data, std::size_t size) noexcept;
    Link& sendable_link(ferry_peer peer);
    Inbox::OpenRequest& request_to_answer();

    Links& links_;
    Outbox& outbox_;
    Inbox& inbox_;
    Reservation reservation_;
    std::vector<std::byte> stage_;  // for a reservation that the module has no room for
};

}  // namespace ferry::base
