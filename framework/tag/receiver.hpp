#pragma once

#include "tag/matched_receives.hpp"
#include "tag/matching.hpp"

namespace ferry::tag {

/// A message that waits for its receive. A matched one keeps this record while more of its head is to come.
struct UnexpectedMessage {
    [[nodiscard]] std::size_t remote_size() const { return rts.reads() ? sizeof(RemoteBuffer) : 0; }
    [[nodiscard]] bool has_head() const { return head_arrived == rts.head; }

    support::ListHook<UnexpectedMessage> hook;
    ferry_envelope envelope{};
    std::array<Slot<UnexpectedMessage>, most_indexes> slots{};

    Rts rts{};
    Peer* peer = nullptr;
    Receive* receive = nullptr;
    std::uint64_t head_arrived = 0;
    ferry_status head_status = FERRY_DONE;  // an error if the sender has aborted the head
    Slot<UnexpectedMessage> head_slot;      // in Peer::awaiting_head
    support::Block data;                    // the RemoteBuffer if there is one, and then the head
    std::uint32_t id = 0;
    std::uint32_t ticket = 0;  // not 0 while a probe has set it aside
};

/// Stands for the user's completion while one message goes into a buffer that takes many.
struct Slice : ferry_completion {
    ferry_arrival arrival{};
    ferry_arrival* users_arrival = nullptr;
    ferry_completion* users_completion = nullptr;
    class Receiver* owner = nullptr;
    support::ListHook<Slice> hook;
};

/// Matches receives with messages. receiver.cpp has the user's calls, receiver_untagged.cpp those for untagged
/// messages, and receiver_wire.cpp the arriving packets.
class Receiver final : public core::Layer {
public:
    explicit Receiver(const WorkerParts& parts);

    [[gnu::always_inline]] ferry_status receive(const ferry_filter& filter, device::Segments segments,
                                                ferry_envelope* envelope, ferry_completion* completion) {
        return receive(tagged_, filter, segments, envelope, completion);
    }

    /// The fast path of receive(), for host memory. False if it does not apply.
    [[gnu::always_inline]] bool post_at_once(const ferry_filter& filter, ferry_segment memory, ferry_envelope* envelope,
                                             ferry_completion* completion) noexcept {
        Receive* const receive = tagged_.unexpected.oldest() == nullptr && is_source_open(filter)
                                     ? matched_.create_at_once(memory, envelope)
                                     : nullptr;
        if (receive != nullptr) [[likely]] {
            post(tagged_, *receive, filter, completion);
        }
        return receive != nullptr;
    }

    ferry_status receive_untagged(ferry_peer source, device::Segments segments, ferry_envelope* envelope,
                                  ferry_completion* completion);
    ferry_status receive_collective(const ferry_filter& filter, ferry_segment buffer, ferry_envelope& envelope,
                                    ferry_completion& completion) {
        return receive(collective_, filter, {&buffer, 1}, &envelope, &completion);
    }
    /// Drops the unexpected messages of collectives that `chosen` accepts.
    void discard_collective(const std::function<bool(const ferry_envelope&)>& chosen);
    ferry_status receive_many(ferry_peer source, ferry_segment buffer, std::size_t least, ferry_arrival& arrival,
                              ferry_completion& completion);

    ferry_status probe(const ferry_filter& filter, ferry_envelope* envelope, std::uint64_t* ticket);
    ferry_status redeem(std::uint64_t ticket, device::Segments segments, ferry_completion* completion);
    /// Returns how many of the completion's receives had not matched.
    std::size_t cancel(ferry_completion& completion);
    /// The same with no callback, for a completion that is about to be destroyed.
    void withdraw(ferry_completion& completion);

    /// See FERRY_WORKER_KEEPS_RECEIVES.
    void set_keeps_receives(bool keeps) { keeps_receives_ = keeps; }

    void purge(Endpoint& endpoint) override;
    void retire(Endpoint& endpoint) noexcept override { fail_posted(endpoint); }
    void discard(Endpoint& endpoint) override;
    void report(const Endpoint* endpoint, core::PendingReport& pending) override;
    void for_each_completion(const core::CompletionVisitor& visit) override;
    /// Cancels the posted receives, and discards all messages.
    void close() override;
    /// Warns of the declined messages whose senders were not told.
    void reset() override;

private:
    struct Queues {
        PostedQueue<Receive> posted;
        UnexpectedQueue<UnexpectedMessage> unexpected;
    };

    Queues& queues_of(const Label& label) {
        return label.has(Label::untagged) ? untagged_ : label.has(Label::collective) ? collective_ : tagged_;
    }
    std::array<Queues*, 3> all_queues() { return {&tagged_, &untagged_, &collective_}; }

    [[gnu::always_inline]] ferry_status receive(Queues& queues, const ferry_filter& filter, device::Segments segments,
                                                ferry_envelope* envelope, ferry_completion* completion) {
        if (queues.unexpected.oldest() != nullptr) {
            if (const auto status = receive_unexpected(queues, filter, segments, envelope, completion)) {
                return *status;
            }
        }
        check_source(filter);
        post(queues, matched_.create(segments, envelope), filter, completion);
        return FERRY_POSTED;
    }

    [[gnu::always_inline]] static void post(Queues& queues, Receive& receive, const ferry_filter& filter,
                                            ferry_completion* completion) {
        receive.filter = filter;
        queues.posted.add(receive);
        receive.stage = Receive::Stage::posted;
        core::add_pending(receive.completion = completion);
    }

    [[nodiscard, gnu::always_inline]] bool is_source_open(const ferry_filter& filter) const {
        const Endpoint* const endpoint = worker_.find_endpoint(filter.source);
        return !closed_ && (endpoint != nullptr ? !endpoint->is_purged() : filter.source.rank == FERRY_ANY_RANK);
    }

    // For a filter that has found nothing. It connects to the source, since only then is that peer's end noticed.
    [[gnu::always_inline]] void check_source(const ferry_filter& filter) {
        if (!is_source_open(filter)) [[unlikely]] {
            check_source_slowly(filter);
        }
    }

    // receiver.cpp
    void check_source_slowly(const ferry_filter& filter);
    [[nodiscard]] bool ends_receives(const Endpoint& endpoint) const;
    /// Returns nullopt if the filter accepts no unexpected message.
    std::optional<ferry_status> receive_unexpected(Queues& queues, const ferry_filter& filter,
                                                   device::Segments segments, ferry_envelope* envelope,
                                                   ferry_completion* completion);
    ferry_status take_unexpected(Receive& receive, UnexpectedMessage& message, ferry_completion* completion) noexcept;
    ferry_status unpack(Receive& receive, UnexpectedMessage& message) noexcept;
    ferry_status await_head(Receive& receive, UnexpectedMessage& message) noexcept;
    static void fail_head(Receive& receive, ferry_status status);
    void unpost(Queues& queues, Receive& receive);
    template <class End>
    std::size_t end_posted(ferry_completion& completion, End end);
    template <class Chosen, class Status>
    void fail_posted(Chosen chosen, Status status);
    void fail_posted(const Endpoint& endpoint) noexcept;
    UnexpectedMessage* find_unexpected(Queues& queues, const ferry_filter& filter);
    template <class Chosen>
    void discard_unexpected(Queues& queues, Chosen chosen);
    Receive& create_discarding_receive();
    void drop_at_close(UnexpectedMessage& message);

    // receiver_untagged.cpp
    Receive* match_untagged(ferry_peer source, std::uint64_t size);
    Receive& slice(Receive& whole, std::uint64_t size);
    static void slice_completed(ferry_completion* completion, ferry_status status) noexcept;

    // receiver_wire.cpp
    void install_handlers();
    Receive* match(ferry_peer source, const Label& label, std::uint64_t size);
    Receive* match_collective(ferry_peer source, std::uint64_t tag);
    void serve_eager(Endpoint& endpoint, Header header, Bytes data);
    void serve_rts(Endpoint& endpoint, Header header, Bytes data);
    void serve_head(Endpoint& endpoint, Header header, Bytes data);
    UnexpectedMessage& create_message(Peer& peer, const Rts& rts);
    void keep_eager(Peer& peer, Label label, Bytes payload);
    void keep(Peer& peer, const Rts& rts, Bytes remote, Bytes head);

    core::Worker& worker_;
    Queues tagged_;
    MatchedReceives matched_;
    Queues untagged_;
    Queues collective_;
    support::Pool<Slice> slices_;
    support::Pool<UnexpectedMessage> messages_;
    std::uint32_t last_ticket_ = 0;
    bool closed_ = false;
    bool keeps_receives_ = false;
    std::uint64_t dropped_ = 0;
};

}  // namespace ferry::tag
