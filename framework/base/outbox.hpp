// Messages on their way out: credits, streaming, and the backlog of what cannot be refused.
//
// A link's backlog is bounded: a new message is refused while it holds anything, so it has at most the rest of
// one streamed message, an answer for each of the peer's credits, and a word for each operation already accepted. Only
// while the link connects does it take as many short messages as there are credits.
#pragma once

#include "base/links.hpp"
#include "base/reporter.hpp"

namespace ferry::base {

class Outbox {
public:
    Outbox(Links& links, Reporter& reporter, Chores& chores, std::uint32_t credits)
        : links_{links}, chores_{chores}, reporter_{reporter}, credits_{credits} {}

    /// Copies the data, or answers FERRY_RETRY.
    ferry_status post(Link& link, Tag tag, Bytes data) {
        return data.size() < link.send_below ? link.send(tag, data) : post_slowly(link, tag, data);
    }

    /// Whether a message may wait for the link to connect.
    [[nodiscard]] bool may_hold(const Link& link, std::size_t size) const {
        return link.connecting && !link.failure &&
               link.backlog.size() < (size <= link.lane.plan().capabilities.eager_limit ? credits_ : 1);
    }

    /// Never refuses for lack of room. With a `lender`, it may borrow the data and answer FERRY_POSTED.
    ferry_status insist(Link& link, Tag tag, Bytes data, ferry_completion* lender = nullptr) {
        if (data.size() < link.send_below) [[likely]] {
            if (const ferry_status status = post(link, tag, data); status != FERRY_RETRY) [[likely]] {
                return status;
            }
        }
        return enqueue(link, tag, data, lender);
    }

    /// Sends what a peer waits for. A link that cannot carry it is condemned, so that the peer does not wait in vain.
    [[gnu::always_inline]] void tell(Link& link, Tag tag, Bytes data) noexcept {
        if (data.size() >= link.send_below || link.send(tag, data) != FERRY_DONE) [[unlikely]] {
            tell_slowly(link, tag, data);
        }
    }

    /// Closes a request of the peer's.
    [[gnu::always_inline]] void answer(Link& link, Tag request, ferry_status status, Bytes data = {}) noexcept {
        tell(link, request.answered(status), data);
    }

    /// The tag of the link's next request; nothing while all its credits are spent.
    std::optional<Tag> next_request(Link& link, std::uint32_t handler) const {
        if (link.credits_spent[handler >= FERRY_HANDLERS ? 1 : 0] == credits_) [[unlikely]] {
            return std::nullopt;
        }
        if (link.free_credits.empty()) [[unlikely]] {
            add_credit(link);
        }
        return Tag{handler, Tag::request, link.free_credits.back()};
    }

    /// Once that request is on its way.
    static void spend_credit(Link& link, Tag request, const Claim& claim) {
        link.claims[request.slot()] = claim;
        link.claims[request.slot()].for_service = request.is_service();
        link.free_credits.pop_back();
        ++link.credits_spent[request.is_service() ? 1 : 0];
        Reporter::begin(claim.completion);
    }

    /// FERRY_POSTED, FERRY_RETRY or an error.
    ferry_status request(Link& link, std::uint32_t handler, Bytes data, const Claim& claim) {
        const std::optional<Tag> tag = next_request(link, handler);
        if (!tag) [[unlikely]] {
            return FERRY_RETRY;
        }
        if (const ferry_status status = post(link, *tag, data); status != FERRY_DONE) [[unlikely]] {
            return status;
        }
        spend_credit(link, *tag, claim);
        return FERRY_POSTED;
    }

    /// The same for a service, with a payload of one piece that build(room) writes in place.
    template <class Build>
    [[gnu::always_inline]] ferry_status request(Link& link, Service service, std::size_t size, const Claim& claim,
                                                Build build) const {
        if (!link.clear()) [[unlikely]] {
            return link.not_clear();
        }
        const std::optional<Tag> tag = next_request(link, static_cast<std::uint32_t>(service));
        void* room = nullptr;
        const ferry_status status = tag ? link.reserve(size, room) : FERRY_RETRY;
        if (status != FERRY_DONE) [[unlikely]] {
            return status;
        }
        build(static_cast<std::byte*>(room));
        link.commit(*tag, size);
        spend_credit(link, *tag, claim);
        return FERRY_POSTED;
    }

    /// Ends the request that holds a credit.
    [[gnu::always_inline]] void close_claim(Link& link, std::uint32_t credit, ferry_status status) noexcept {
        const Claim& claim = link.claims[credit];
        link.claims[credit].open = false;
        --link.credits_spent[claim.for_service ? 1 : 0];
        link.free_credits.push_back(static_cast<std::uint16_t>(credit));
        if (claim.continuation != nullptr) {
            claim.continuation->resume(*claim.continuation, status);
        } else {
            reporter_.finish(claim.completion, link.peer, status);
        }
    }

    /// FERRY_DONE if the backlog is empty; otherwise FERRY_POSTED, and `next` resumes when all now in it has left.
    static ferry_status after_backlog(Link& link, Continuation& next);

    [[nodiscard]] std::uint32_t credits() const { return credits_; }
    [[nodiscard]] bool has_backlog() const { return !backlogged_.empty(); }
    int drain_backlogs();

    /// Ends all that is under way on a failed link.
    void abort(Link& link);
    /// Ends the user's requests. Their credits come back when the peer answers.
    void cancel_requests(Link& link);

    /// For messages that wait here, and for every other copy that the worker makes of one.
    support::BlockCache blocks;

private:
    ferry_status post_slowly(Link& link, Tag tag, Bytes data);
    void tell_slowly(Link& link, Tag tag, Bytes data) noexcept;
    ferry_status enqueue(Link& link, Tag tag, Bytes data, ferry_completion* lender);
    void keep(Link& link, std::list<Parcel>& parcel);
    int drain(Link& link);
    void retire(Link& link, ferry_status status);
    static void add_credit(Link& link);

    std::vector<Link*> backlogged_;
    Links& links_;
    Chores& chores_;
    Reporter& reporter_;
    std::uint32_t credits_;
};

}  // namespace ferry::base
