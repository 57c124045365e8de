// Messages on their way out: credits, streaming, and the backlog of what cannot be refused.
//
// An endpoint's backlog is bounded: a new message is refused while it holds anything, so it has at most the rest of
// one streamed message, an answer for each of the peer's credits, and a word for each operation already accepted. Only
// while the endpoint connects does it take as many short messages as there are credits.
#pragma once

#include "core/completion_dispatcher.hpp"
#include "core/endpoint_table.hpp"

namespace ferry::base {

class Outbox {
public:
    Outbox(EndpointTable& endpoints, CompletionDispatcher& completions, Scheduler& scheduler, std::uint32_t credits)
        : endpoints_{endpoints}, scheduler_{scheduler}, completions_{completions}, credits_{credits} {}

    /// Copies the data, or answers FERRY_RETRY.
    ferry_status post(Endpoint& endpoint, Header tag, Bytes data) {
        return data.size() < endpoint.send_below ? endpoint.send(tag, data) : post_slowly(endpoint, tag, data);
    }

    /// Whether a message may wait for the endpoint to connect.
    [[nodiscard]] bool may_hold(const Endpoint& endpoint, std::size_t size) const {
        return endpoint.connecting && !endpoint.failure &&
               endpoint.backlog.size() < (size <= endpoint.lane.config().capabilities.eager_limit ? credits_ : 1);
    }

    /// Never refuses for lack of room. With a `lender`, it may borrow the data and answer FERRY_POSTED.
    ferry_status send_or_queue(Endpoint& endpoint, Header tag, Bytes data, ferry_completion* lender = nullptr) {
        if (data.size() < endpoint.send_below) [[likely]] {
            if (const ferry_status status = post(endpoint, tag, data); status != FERRY_RETRY) [[likely]] {
                return status;
            }
        }
        return enqueue(endpoint, tag, data, lender);
    }

    /// Sends what a peer waits for. An endpoint that cannot carry it is condemned, so that the peer does not wait in
    /// vain.
    [[gnu::always_inline]] void send_control(Endpoint& endpoint, Header tag, Bytes data) noexcept {
        if (data.size() >= endpoint.send_below || endpoint.send(tag, data) != FERRY_DONE) [[unlikely]] {
            tell_slowly(endpoint, tag, data);
        }
    }

    /// Closes a request of the peer's.
    [[gnu::always_inline]] void answer(Endpoint& endpoint, Header request, ferry_status status,
                                       Bytes data = {}) noexcept {
        send_control(endpoint, request.answered(status), data);
    }

    /// The tag of the endpoint's next request; nothing while all its credits are spent.
    std::optional<Header> next_request(Endpoint& endpoint, std::uint32_t handler) const {
        if (endpoint.credits_spent[handler >= FERRY_HANDLERS ? 1 : 0] == credits_) [[unlikely]] {
            return std::nullopt;
        }
        if (endpoint.free_credits.empty()) [[unlikely]] {
            add_credit(endpoint);
        }
        return Header{handler, Header::request, endpoint.free_credits.back()};
    }

    /// Once that request is on its way.
    static void spend_credit(Endpoint& endpoint, Header request, const RequestSlot& claim) {
        endpoint.slots[request.slot()] = claim;
        endpoint.slots[request.slot()].for_service = request.is_service();
        endpoint.free_credits.pop_back();
        ++endpoint.credits_spent[request.is_service() ? 1 : 0];
        CompletionDispatcher::begin(claim.completion);
    }

    /// FERRY_POSTED, FERRY_RETRY or an error.
    ferry_status request(Endpoint& endpoint, std::uint32_t handler, Bytes data, const RequestSlot& claim) {
        const std::optional<Header> tag = next_request(endpoint, handler);
        if (!tag) [[unlikely]] {
            return FERRY_RETRY;
        }
        if (const ferry_status status = post(endpoint, *tag, data); status != FERRY_DONE) [[unlikely]] {
            return status;
        }
        spend_credit(endpoint, *tag, claim);
        return FERRY_POSTED;
    }

    /// The same for a service, with a payload of one piece that build(room) writes in place.
    template <class Build>
    [[gnu::always_inline]] ferry_status request(Endpoint& endpoint, Service service, std::size_t size,
                                                const RequestSlot& claim, Build build) const {
        if (!endpoint.clear()) [[unlikely]] {
            return endpoint.not_clear();
        }
        const std::optional<Header> tag = next_request(endpoint, static_cast<std::uint32_t>(service));
        void* room = nullptr;
        const ferry_status status = tag ? endpoint.reserve(size, room) : FERRY_RETRY;
        if (status != FERRY_DONE) [[unlikely]] {
            return status;
        }
        build(static_cast<std::byte*>(room));
        endpoint.commit(*tag, size);
        spend_credit(endpoint, *tag, claim);
        return FERRY_POSTED;
    }

    /// Ends the request that holds a credit.
    [[gnu::always_inline]] void close_request(Endpoint& endpoint, std::uint32_t credit, ferry_status status) noexcept {
        const RequestSlot& claim = endpoint.slots[credit];
        endpoint.slots[credit].open = false;
        --endpoint.credits_spent[claim.for_service ? 1 : 0];
        endpoint.free_credits.push_back(static_cast<std::uint16_t>(credit));
        if (claim.continuation != nullptr) {
            claim.continuation->resume(*claim.continuation, status);
        } else {
            completions_.finish(claim.completion, endpoint.peer, status);
        }
    }

    /// FERRY_DONE if the backlog is empty; otherwise FERRY_POSTED, and `next` resumes when all now in it has left.
    static ferry_status after_backlog(Endpoint& endpoint, Continuation& next);

    [[nodiscard]] std::uint32_t credits() const { return credits_; }
    [[nodiscard]] bool has_backlog() const { return !backlogged_.empty(); }
    int drain_backlogs();

    /// Ends all that is under way on a failed endpoint.
    void abort(Endpoint& endpoint);
    /// Ends the user's requests. Their credits come back when the peer answers.
    void cancel_requests(Endpoint& endpoint);

    /// For messages that wait here, and for every other copy that the worker makes of one.
    support::BlockCache blocks;

private:
    ferry_status post_slowly(Endpoint& endpoint, Header tag, Bytes data);
    void tell_slowly(Endpoint& endpoint, Header tag, Bytes data) noexcept;
    ferry_status enqueue(Endpoint& endpoint, Header tag, Bytes data, ferry_completion* lender);
    void keep(Endpoint& endpoint, std::list<PendingSend>& parcel);
    int drain(Endpoint& endpoint);
    void retire(Endpoint& endpoint, ferry_status status);
    static void add_credit(Endpoint& endpoint);

    std::vector<Endpoint*> backlogged_;
    EndpointTable& endpoints_;
    Scheduler& scheduler_;
    CompletionDispatcher& completions_;
    std::uint32_t credits_;
};

}  // namespace ferry::base
