// Tagged receives and arriving messages, up to the moment at which they meet.
#pragma once

#include "tag/matching.hpp"
#include "tag/rendezvous_receiver.hpp"

namespace ferry::protocol {

/// A message that waits for its receive, or whose head is still coming.
struct UnexpectedMessage {
    [[nodiscard]] std::size_t offer_size() const { return message.reads() ? sizeof(RemoteBuffer) : 0; }
    [[nodiscard]] bool has_head() const { return head_arrived == message.head; }

    support::ListHook<UnexpectedMessage> hook;
    ferry_envelope envelope{};
    std::array<Slot<UnexpectedMessage>, most_indexes> slots{};

    Rts message{};
    Channel* channel = nullptr;
    Receive* receive = nullptr;
    std::uint64_t head_arrived = 0;
    ferry_status head_status = FERRY_DONE;  // an error if its sender broke it off
    Slot<UnexpectedMessage> among_heads;
    support::Block stash;  // the offer if there is one, and then the head
    std::uint32_t id = 0;
    std::uint32_t ticket = 0;  // not 0 while it is set aside
};

class Receiver {
public:
    explicit Receiver(Channels& channels);
    Receiver(const Receiver&) = delete;
    Receiver& operator=(const Receiver&) = delete;

    [[gnu::always_inline]] ferry_status receive(const ferry_filter& filter, Segments segments, ferry_envelope* envelope,
                                                ferry_completion* completion) {
        if (unexpected_.oldest() != nullptr) {
            if (const std::optional<ferry_status> status = receive_waiting(filter, segments, envelope, completion)) {
                return *status;
            }
        }
        check_source(filter);
        Receive& receive = intake_.create(segments, envelope);
        receive.filter = filter;
        posted_.add(receive);
        receive.stage = Receive::Stage::posted;
        base::CompletionDispatcher::begin(receive.completion = completion);
        return FERRY_POSTED;
    }

    ferry_status probe(const ferry_filter& filter, ferry_envelope* envelope, std::uint64_t* ticket);
    ferry_status redeem(std::uint64_t ticket, Segments segments, ferry_completion* completion);
    /// Returns how many receives had not matched.
    std::size_t cancel(ferry_completion& completion);
    /// The same with no word to the completion, which is about to be destroyed.
    void withdraw(ferry_completion& completion);

    /// For the end of a worker: cancels what is posted, and from now on turns messages away.
    void close();
    /// Warns of the messages that were turned away without their senders' knowing.
    void reopen();

    void abort(Channel& channel);
    [[nodiscard]] const support::List<Receive>& posted() const { return posted_.all(); }
    [[nodiscard]] std::deque<Receive>& records() { return intake_.records(); }

private:
    // For a filter that has found nothing. Making contact is what lets the source's end be noticed.
    [[gnu::always_inline]] void check_source(const ferry_filter& filter) {
        const base::Endpoint* const endpoint = worker_.endpoints.find(filter.source);
        if (closed_ || (endpoint != nullptr ? endpoint->failure.has_value() : filter.source.rank != FERRY_ANY_RANK))
            [[unlikely]] {
            check_source_slowly(filter);
        }
    }

    void check_source_slowly(const ferry_filter& filter);
    /// Nothing if no message that waits is accepted.
    std::optional<ferry_status> receive_waiting(const ferry_filter& filter, Segments segments, ferry_envelope* envelope,
                                                ferry_completion* completion);
    ferry_status take_waiting(Receive& receive, UnexpectedMessage& arrival, ferry_completion* completion) noexcept;
    ferry_status unpack(Receive& receive, UnexpectedMessage& arrival) noexcept;
    ferry_status join(Receive& receive, UnexpectedMessage& arrival) noexcept;
    template <class Chosen, class End>
    std::size_t unpost(std::size_t most, Chosen chosen, End end);
    Receive* match(ferry_peer source, std::uint64_t tag);
    Receive& decliner(const Rts& message);

    void serve_eager(base::Endpoint& endpoint, base::Header tag, Bytes data) noexcept;
    void keep_eager(Channel& channel, std::uint64_t tag, Bytes payload);
    void serve_announce(base::Endpoint& endpoint, base::Header tag, Bytes data);
    void serve_head(base::Endpoint& endpoint, base::Header tag, Bytes data);
    UnexpectedMessage& create_arrival(Channel& channel, const Rts& message);
    void keep(Channel& channel, const Rts& message, Bytes offer, Bytes head);
    void drop_stash(UnexpectedMessage& arrival);

    base::Worker& worker_;
    Channels& channels_;
    PostedQueue<Receive> posted_;
    UnexpectedQueue<UnexpectedMessage> unexpected_;
    RendezvousReceiver intake_;
    support::Pool<UnexpectedMessage> arrivals_;
    std::uint32_t last_ticket_ = 0;
    bool closed_ = false;
    std::uint64_t dropped_ = 0;
};

}  // namespace ferry::protocol
