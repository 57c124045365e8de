#pragma once

#include <algorithm>
#include <optional>

#include <ferry/cpp/memory.hpp>
#include <ferry/cpp/message.hpp>
#include <ferry/cpp/one_sided.hpp>
#include <ferry/cpp/shape.hpp>
#include <ferry/cpp/tagged.hpp>
#include <ferry/cpp/worker_state.hpp>

namespace ferry {

/// Posts and progresses operations, for one thread at a time; with Threads::any, for many.
///
/// Calls named try_ never wait, and are the ones for handlers. The others progress until there is room. A handler's
/// exception is rethrown by the call that ran the handler; if that was a destructor, by the next call that progresses.
///
/// Puts, gets, atomics, tagged calls and Longs borrow their buffers, result and envelope until they complete; other
/// calls copy. A Pending or a Long takes ownership of a temporary; the other calls that borrow reject one.
///
/// No Pending, Reservation or Prepared may outlive the worker. Its destructor removes the handlers and then waits as
/// ferry_worker_destroy() does; an unreported error or exception becomes a warning.
class Worker {
public:
    explicit Worker(const Context& context, Threads threads = Threads::one_at_a_time,
                    Buffers buffers = Buffers::anywhere)
        : state_{std::make_unique<detail::WorkerState>(context, threads, buffers)}, handle_{state_->handle()} {}

    [[nodiscard]] ferry_worker* native() const { return handle_; }
    [[nodiscard]] const Context& context() const { return state_->context(); }
    [[nodiscard]] std::uint32_t index() const { return ferry_worker_index(handle_); }

    // ---- Peers ----

    void connect(Peer peer) {
        detail::post_with_retry(handle_, [&] { return ferry_connect(handle_, peer.native()); });
    }

    /// Never Post::retry.
    Post try_remove_peer(Rank rank, Removal how, Completion& completion) {
        return detail::post(ferry_remove_peer(handle_, rank, detail::number(how), completion.native(handle_)));
    }
    Pending<> remove_peer(Rank rank, Removal how = Removal::in_order) {
        return start<void>([&](ferry_completion* completion, void*) {
            return ferry_remove_peer(handle_, rank, detail::number(how), completion);
        });
    }

    /// Sets the handler for the start and the end of connections. A peer's failure then does not go to on_error().
    template <std::invocable<Peer, PeerEvent, std::string_view> Function>
    void on_peer(Function function) {
        state_->set_peer_handler(std::move(function));
    }

    // ---- Handlers ----

    /// Sets the handler for the active messages with that id.
    template <std::invocable<const Message&> Function>
    void on(HandlerId id, Function function) {
        state_->set_handler(id, std::move(function));
    }

    /// Messages for the id then wait until it has a handler again.
    void remove_handler(HandlerId id) { state_->remove_handler(id); }
    /// Removes the handler too, but messages for the id fail at their senders instead of waiting.
    void refuse_messages(HandlerId id) { state_->refuse_messages(id); }

    /// Sets the handler for errors that belong to no completion. Without one, wait_until() throws them.
    template <std::invocable<Peer, const Error&> Function>
    void on_error(Function function) {
        state_->set_error_handler(std::move(function));
    }

    // ---- Progress and waiting ----

    int progress() {
        const int events = ferry_progress(handle_);
        detail::rethrow_deferred();
        return events;
    }

    /// False if nothing happened in time.
    bool wait_any(Timeout timeout = forever) {
        const ferry_status status = ferry_wait_any(handle_, timeout.count());
        return detail::check_progress(status == FERRY_ERR_TIMEOUT ? FERRY_RETRY : status) == FERRY_DONE;
    }

    template <std::predicate Condition>
    void wait_until(Condition condition) {
        while (!condition()) {
            wait_any();
        }
    }

    /// False if the condition did not come true in time.
    template <std::predicate Condition>
    [[nodiscard]] bool wait_until(Condition condition, Timeout timeout) {
        using Clock = std::chrono::steady_clock;
        const Clock::time_point start = Clock::now();
        for (bool late = false; !condition();) {
            if (late) {
                return false;
            }
            const Timeout left = timeout == forever ? forever : std::max(Timeout{0}, timeout - (Clock::now() - start));
            wait_any(left);
            late = left == Timeout{0};
        }
        return true;
    }

    /// Sleeps until a word of this context's own memory compares so with `value`. False if it did not in time.
    template <AtomicWord T>
    bool wait_until(const Remote<T>& word, Comparison comparison, Operand<T> value, Timeout timeout = forever) {
        ferry_condition condition{detail::number(comparison), atomic_type_of<T>, {}};
        std::memcpy(&condition.value, &value, sizeof value);
        const ferry_status status = ferry_wait_until(handle_, &word.key, word.offset, &condition, timeout.count());
        return detail::check_progress(status == FERRY_ERR_TIMEOUT ? FERRY_RETRY : status) == FERRY_DONE;
    }

    /// Throws the first error among the completion's operations, or FERRY_ERR_TIMEOUT while some are pending.
    void wait(Completion& completion, Timeout timeout = forever) {
        detail::check(detail::wait_for(handle_, *completion.native(handle_), timeout));
    }

    template <class Result>
    Result wait(Pending<Result>& pending, Timeout timeout = forever) {
        if (pending.ready() && (pending.completion_.status | pending.thrown_) == FERRY_DONE) {
            detail::rethrow_deferred();
            return pending.result_.value();
        }
        return pending.wait(handle_, timeout);
    }

    template <class Result>
    Result wait(Pending<Result>&& pending) {
        return wait(pending);
    }

    /// For event loops: once arm() is true, the descriptor turns readable when there is work.
    [[nodiscard]] int descriptor() const { return ferry_worker_descriptor(handle_); }
    [[nodiscard]] bool arm() { return detail::check(ferry_worker_arm(handle_)) == FERRY_DONE; }
    /// Any thread may call this.
    void wake() const { ferry_worker_wake(handle_); }

    // ---- Active messages ----

    Post try_send(Peer to, HandlerId id, Bytes data = {}) {
        return detail::post(ferry_send(handle_, to.native(), detail::number(id), data.data(), data.size()));
    }

    void send(Peer to, HandlerId id, Bytes data = {}) {
        detail::post_with_retry(
            handle_, [&] { return ferry_send(handle_, to.native(), detail::number(id), data.data(), data.size()); });
    }

    Post try_request(Peer to, HandlerId id, Bytes data, Completion& completion) {
        return detail::post(ferry_request(handle_, to.native(), detail::number(id), data.data(), data.size(),
                                          completion.native(handle_)));
    }

    Pending<> request(Peer to, HandlerId id, Bytes data = {}) {
        return start<void>([&](ferry_completion* completion, void*) {
            return ferry_request(handle_, to.native(), detail::number(id), data.data(), data.size(), completion);
        });
    }

    Reservation try_reserve(Peer to, std::size_t size, MessageKind kind = MessageKind::one_way) {
        void* room = nullptr;
        if (detail::check(ferry_reserve(handle_, to.native(), detail::number(kind), size, &room)) == FERRY_RETRY) {
            return {};
        }
        return {handle_, {static_cast<std::byte*>(room), size}};
    }

    Reservation reserve(Peer to, std::size_t size, MessageKind kind = MessageKind::one_way) {
        void* room = nullptr;
        detail::post_with_retry(handle_,
                                [&] { return ferry_reserve(handle_, to.native(), detail::number(kind), size, &room); });
        return {handle_, {static_cast<std::byte*>(room), size}};
    }

    // ---- Short, Medium and Long ----

    Post try_send(Peer to, const ShortOrMedium auto& message) {
        return try_am(message.native(MessageKind::one_way, to), nullptr);
    }
    void send(Peer to, const ShortOrMedium auto& message) {
        const ferry_am am = message.native(MessageKind::one_way, to);
        detail::post_with_retry(handle_, [&] { return ferry_am_send(handle_, &am, nullptr); });
    }
    Post try_request(Peer to, const ShortOrMedium auto& message, Completion& completion) {
        return try_am(message.native(MessageKind::request, to), completion.native(handle_));
    }
    Pending<> request(Peer to, const ShortOrMedium auto& message) {
        return start_am(message.native(MessageKind::request, to));
    }

    Post try_send(const Long& message, Completion& completion) {
        return detail::post(detail::send_long(handle_, message, MessageKind::one_way, completion.native(handle_)));
    }
    Pending<> send(const Long& message) { return start_long(message, MessageKind::one_way); }
    Post try_request(const Long& message, Completion& completion) {
        return detail::post(detail::send_long(handle_, message, MessageKind::request, completion.native(handle_)));
    }
    Pending<> request(const Long& message) { return start_long(message, MessageKind::request); }

    Prepared try_prepare(Peer to, const Medium& message, const Terms& terms) {
        return {handle_, message.native(terms.kind, to), terms, false};
    }
    Prepared prepare(Peer to, const Medium& message, const Terms& terms) {
        return {handle_, message.native(terms.kind, to), terms, true};
    }
    Prepared try_prepare(const Long& message, const Terms& terms) {
        return {handle_, message.native(terms.kind, handle_), terms, false};
    }
    Prepared prepare(const Long& message, const Terms& terms) {
        return {handle_, message.native(terms.kind, handle_), terms, true};
    }

    [[nodiscard]] MessageLimits limits(Peer peer) {
        MessageLimits limits{sizeof limits, 0, 0, 0, 0, 0};
        detail::check(ferry_am_query(handle_, peer.native(), &limits));
        return limits;
    }

    // ---- Tagged messages ----

    Post try_tag_send(Peer to, Tag tag, const Gather& data, Completion& completion,
                      SendMode mode = SendMode::standard) {
        return detail::post(post_tagged(to, tag, data, mode, completion.native(handle_)));
    }
    /// The usual case, without the cost of constructing a Gather.
    template <detail::BorrowedBuffer<const std::byte> Data>
    Post try_tag_send(Peer to, Tag tag, Data&& data, Completion& completion, SendMode mode = SendMode::standard) {
        const auto [start, size] = detail::segment_of(data);
        return detail::post(
            ferry_tag_send(handle_, to.native(), tag, start, size, detail::number(mode), completion.native(handle_)));
    }
    Post try_tag_send(Peer to, Tag tag, std::initializer_list<detail::BorrowedSpan<std::byte>> parts,
                      Completion& completion, SendMode mode = SendMode::standard) {
        return try_tag_send(to, tag, Gather(std::span{parts}), completion, mode);
    }
    template <detail::TemporaryData<const std::byte> Data>
    Post try_tag_send(Peer, Tag, Data&&, Completion&, SendMode = {}) = delete;  // ferry: give the temporary a name

    Pending<> tag_send(Peer to, Tag tag, const Gather& data, SendMode mode = SendMode::standard) {
        return start<void>(
            [&](ferry_completion* completion, void*) { return post_tagged(to, tag, data, mode, completion); },
            data.owner());
    }

    /// Never Post::retry.
    Post try_tag_receive(const Filter& filter, const Scatter& buffer, Completion& completion,
                         Envelope* envelope = nullptr) {
        return detail::post(post_receive(filter, buffer, envelope, completion.native(handle_)));
    }
    template <detail::BorrowedBuffer<std::byte> Data>
    Post try_tag_receive(const Filter& filter, Data&& buffer, Completion& completion, Envelope* envelope = nullptr) {
        const ferry_filter native = filter.native();
        const auto [start, size] = detail::segment_of(buffer);
        return detail::post(ferry_tag_receive(handle_, &native, start, size, envelope, completion.native(handle_)));
    }
    template <detail::TemporaryData<std::byte> Data>
    Post try_tag_receive(const Filter&, Data&&, Completion&, Envelope* = {}) = delete;  // ferry: name the temporary

    /// Destroying the result cancels the receive, unless it has matched.
    Pending<Envelope> tag_receive(const Filter& filter, const Scatter& buffer) {
        return start<Envelope>([&](ferry_completion* completion,
                                   Envelope* envelope) { return post_receive(filter, buffer, envelope, completion); },
                               buffer.owner());
    }

    template <detail::BorrowedBuffer<const std::byte> Data>
    Pending<> tag_send(After work, Peer to, Tag tag, Data&& data, SendMode mode = SendMode::standard) {
        const ferry_segment whole = detail::segment_of(data);
        return start<void>([&](ferry_completion* completion, void*) {
            return ferry_tag_send_after(handle_, work.stream, to.native(), tag, whole.data, whole.size,
                                        detail::number(mode), completion);
        });
    }
    template <detail::BorrowedBuffer<std::byte> Data>
    Pending<Envelope> tag_receive(After work, const Filter& filter, Data&& buffer) {
        const ferry_filter native = filter.native();
        const ferry_segment whole = detail::segment_of(buffer);
        return start<Envelope>([&](ferry_completion* completion, Envelope* envelope) {
            return ferry_tag_receive_after(handle_, work.stream, &native, whole.data, whole.size, envelope, completion);
        });
    }

    /// Returns how many receives had not matched, and so will end with FERRY_ERR_CANCELLED.
    std::size_t cancel(Completion& completion) { return cancel(completion.native(handle_)); }
    bool cancel(Pending<Envelope>& receive) { return cancel(&receive.completion_) != 0; }

    /// The message that a receive would take now.
    [[nodiscard]] std::optional<Envelope> try_probe(const Filter& filter) {
        Envelope envelope{};
        return probe_once(filter, envelope, nullptr) ? std::optional{envelope} : std::nullopt;
    }
    Envelope probe(const Filter& filter) {
        Envelope envelope{};
        wait_until([&] { return probe_once(filter, envelope, nullptr); });
        return envelope;
    }

    /// A matched probe: no other receive can take the message.
    [[nodiscard]] std::optional<Claimed> try_claim(const Filter& filter) {
        Claimed claimed{};
        return probe_once(filter, claimed.envelope, &claimed.ticket) ? std::optional{claimed} : std::nullopt;
    }
    [[nodiscard]] Claimed claim(const Filter& filter) {
        Claimed claimed{};
        wait_until([&] { return probe_once(filter, claimed.envelope, &claimed.ticket); });
        return claimed;
    }

    Post try_redeem(const Claimed& message, const Scatter& buffer, Completion& completion) {
        return detail::post(
            ferry_tag_redeem(handle_, message.ticket, buffer.data(), buffer.size(), completion.native(handle_)));
    }
    template <detail::TemporaryData<std::byte> Data>
    Post try_redeem(const Claimed&, Data&&, Completion&) = delete;  // ferry: give the temporary a name
    Pending<> redeem(const Claimed& message, const Scatter& buffer) {
        return start<void>(
            [&](ferry_completion* completion, void*) {
                return ferry_tag_redeem(handle_, message.ticket, buffer.data(), buffer.size(), completion);
            },
            buffer.owner());
    }

    // ---- One-sided operations ----

    template <Plain T>
    Post try_put(const Remote<T>& to, Source<T> source, Completion& completion, Complete level = Complete::remote) {
        return detail::post(ferry_put(handle_, &to.key, to.offset, source.data(), source.size_bytes(),
                                      detail::number(level), completion.native(handle_)));
    }

    template <Plain T>
    Pending<> put(const Remote<T>& to, SourceOrTemporary<T> source, Complete level = Complete::remote) {
        return start<void>(
            [&](ferry_completion* completion, void*) {
                return ferry_put(handle_, &to.key, to.offset, source.data(), source.size_bytes(), detail::number(level),
                                 completion);
            },
            source.owner());
    }

    template <Plain T>
    Pending<> put(After work, const Remote<T>& to, Source<T> source, Complete level = Complete::remote) {
        return start<void>([&](ferry_completion* completion, void*) {
            return ferry_put_after(handle_, work.stream, &to.key, to.offset, source.data(), source.size_bytes(),
                                   detail::number(level), completion);
        });
    }
    template <Plain T>
    Pending<> get(After work, const Remote<T>& from, std::span<Operand<T>> destination) {
        return start<void>([&](ferry_completion* completion, void*) {
            return ferry_get_after(handle_, work.stream, &from.key, from.offset, destination.data(),
                                   destination.size_bytes(), 0, completion);
        });
    }

    template <Plain T>
    Post try_put_notify(const Remote<T>& to, Source<T> source, Notice notice, Completion& completion) {
        const ferry_notice message = notice.native();
        return detail::post(ferry_put_notify(handle_, &to.key, to.offset, source.data(), source.size_bytes(), &message,
                                             completion.native(handle_)));
    }

    template <Plain T>
    Pending<> put_notify(const Remote<T>& to, SourceOrTemporary<T> source, Notice notice) {
        const ferry_notice message = notice.native();
        return start<void>(
            [&](ferry_completion* completion, void*) {
                return ferry_put_notify(handle_, &to.key, to.offset, source.data(), source.size_bytes(), &message,
                                        completion);
            },
            source.owner());
    }

    template <Plain T>
    Post try_get(const Remote<T>& from, Destination<T> destination, Completion& completion) {
        return detail::post(ferry_get(handle_, &from.key, from.offset, destination.data(), destination.size_bytes(), 0,
                                      completion.native(handle_)));
    }

    template <Plain T>
    Pending<> get(const Remote<T>& from, Destination<T> destination) {
        return start<void>([&](ferry_completion* completion, void*) {
            return ferry_get(handle_, &from.key, from.offset, destination.data(), destination.size_bytes(), 0,
                             completion);
        });
    }

    template <Plain T>
    Pending<T> get(const Remote<T>& from) {
        return start<T>([&](ferry_completion* completion, T* result) {
            return ferry_get(handle_, &from.key, from.offset, result, sizeof(T), 0, completion);
        });
    }

    /// The blocks of `shape`, of which the first begins at `source` and lands at `to`.
    template <Plain T>
    Post try_put(const Remote<T>& to, const Operand<T>* source, const Shape& shape, Completion& completion,
                 Complete level = Complete::remote) {
        return detail::post(ferry_put_strided(handle_, &to.key, to.offset, source,
                                              detail::ShapeInBytes{shape, sizeof(T)}.native(), detail::number(level),
                                              completion.native(handle_)));
    }

    template <Plain T>
    Pending<> put(const Remote<T>& to, const Operand<T>* source, const Shape& shape,
                  Complete level = Complete::remote) {
        const detail::ShapeInBytes bytes{shape, sizeof(T)};
        return start<void>([&](ferry_completion* completion, void*) {
            return ferry_put_strided(handle_, &to.key, to.offset, source, bytes.native(), detail::number(level),
                                     completion);
        });
    }

    template <Plain T>
    Post try_get(const Remote<T>& from, Operand<T>* destination, const Shape& shape, Completion& completion) {
        return detail::post(ferry_get_strided(handle_, &from.key, from.offset, destination,
                                              detail::ShapeInBytes{shape, sizeof(T)}.native(), 0,
                                              completion.native(handle_)));
    }

    template <Plain T>
    Pending<> get(const Remote<T>& from, Operand<T>* destination, const Shape& shape) {
        const detail::ShapeInBytes bytes{shape, sizeof(T)};
        return start<void>([&](ferry_completion* completion, void*) {
            return ferry_get_strided(handle_, &from.key, from.offset, destination, bytes.native(), 0, completion);
        });
    }

    template <AtomicWord T>
    Post try_atomic(const Remote<T>& word, const Atomic<Operand<T>>& atomic, Completion& completion,
                    Complete level = Complete::remote) {
        return detail::post(post_atomic(word, atomic, level, completion.native(handle_)));
    }

    /// Applies an operation and fetches nothing.
    template <AtomicWord T>
    Pending<> update(const Remote<T>& word, AtomicOp op, Operand<T> operand, Complete level = Complete::remote) {
        return start<void>(
            [&](ferry_completion* completion, void*) { return post_atomic(word, {op, operand}, level, completion); });
    }

    /// Applies an operation; the result is the old value.
    template <AtomicWord T>
    Pending<T> fetch(const Remote<T>& word, AtomicOp op, Operand<T> operand, Operand<T> compare = {}) {
        return start<T>([&](ferry_completion* completion, T* result) {
            return post_atomic(word, {op, operand, compare, result}, Complete::remote, completion);
        });
    }

    /// Adds to the word; the result is its old value.
    template <AtomicWord T>
    Pending<T> fetch_add(const Remote<T>& word, Operand<T> operand) {
        return fetch(word, AtomicOp::add, operand);
    }

    /// Stores `desired` if the word equals `expected`; the result is its old value.
    template <AtomicWord T>
    Pending<T> compare_swap(const Remote<T>& word, Operand<T> expected, Operand<T> desired) {
        return fetch(word, AtomicOp::compare_swap, desired, expected);
    }

    Post try_flush(Rank rank, Completion& completion) {
        return detail::post(ferry_flush(handle_, rank, completion.native(handle_)));
    }
    Post try_flush(Completion& completion) {
        return detail::post(ferry_flush_all(handle_, completion.native(handle_)));
    }

    Pending<> flush(Rank rank) {
        return start<void>([&](ferry_completion* completion, void*) { return ferry_flush(handle_, rank, completion); });
    }

    Pending<> flush() {
        return start<void>([&](ferry_completion* completion, void*) { return ferry_flush_all(handle_, completion); });
    }

    /// The element's address in this process; null if its region cannot be mapped here.
    template <Plain T>
    [[nodiscard]] T* direct_pointer(const Remote<T>& remote) {
        void* base = nullptr;
        detail::check(ferry_direct_pointer(handle_, &remote.key, &base));
        if (remote.offset > ferry_key_length(&remote.key)) {
            throw Error{FERRY_ERR_OUT_OF_BOUNDS,
                        "offset " + std::to_string(remote.offset) + " lies outside the region"};
        }
        return base != nullptr ? reinterpret_cast<T*>(static_cast<std::byte*>(base) + remote.offset) : nullptr;
    }

    /// What the worker is waiting for, one line per peer.
    [[nodiscard]] std::string report() const {
        std::string whole;
        const auto keep = [](void* arg, const char* text) {
            detail::call_from_c([&] { *static_cast<std::string*>(arg) = text; });
        };
        detail::check_progress(ferry_worker_report(handle_, keep, &whole));
        return whole;
    }

    [[nodiscard]] std::vector<Counter> counters() const {
        std::vector<Counter> all;
        const auto collect = [](void* arg, const ferry_counter* one) {
            detail::call_from_c([&] {
                static_cast<std::vector<Counter>*>(arg)->push_back({one->component, one->operation, one->protocol,
                                                                    one->count, one->bytes, one->staged_bytes,
                                                                    one->device});
            });
        };
        detail::check_progress(ferry_worker_counters(handle_, collect, &all));
        return all;
    }

private:
    friend class Group;

    template <class Result, class Attempt, class Owner = std::nullptr_t>
    [[gnu::always_inline]] Pending<Result> start(Attempt attempt, const Owner& temporary = nullptr) {
        detail::check(detail::may_wait(handle_));  // so that ~Pending can wait
        return {handle_, temporary, attempt};
    }

    Post try_am(const ferry_am& am, ferry_completion* completion) {
        return detail::post(ferry_am_send(handle_, &am, completion));
    }
    Pending<> start_am(const ferry_am& am) {
        return start<void>(
            [&](ferry_completion* completion, void*) { return ferry_am_send(handle_, &am, completion); });
    }
    Pending<> start_long(const Long& message, MessageKind kind) {
        return start<void>(
            [&](ferry_completion* completion, void*) { return detail::send_long(handle_, message, kind, completion); });
    }

    ferry_status post_tagged(Peer to, Tag tag, const Gather& data, SendMode mode, ferry_completion* completion) {
        const std::uint32_t flags = detail::number(mode);
        return data.size() == 1
                   ? ferry_tag_send(handle_, to.native(), tag, data.data()->data, data.data()->size, flags, completion)
                   : ferry_tag_sendv(handle_, to.native(), tag, data.data(), data.size(), flags, completion);
    }
    ferry_status post_receive(const Filter& filter, const Scatter& buffer, Envelope* envelope,
                              ferry_completion* completion) {
        const ferry_filter native = filter.native();
        return buffer.size() == 1
                   ? ferry_tag_receive(handle_, &native, buffer.data()->data, buffer.data()->size, envelope, completion)
                   : ferry_tag_receivev(handle_, &native, buffer.data(), buffer.size(), envelope, completion);
    }
    std::size_t cancel(ferry_completion* completion) {
        std::size_t count = 0;
        detail::check(ferry_tag_cancel(handle_, completion, &count));
        return count;
    }
    bool probe_once(const Filter& filter, Envelope& envelope, std::uint64_t* ticket) {
        const ferry_filter native = filter.native();
        return detail::check(ferry_tag_probe(handle_, &native, &envelope, ticket)) == FERRY_DONE;
    }

    template <AtomicWord T>
    ferry_status post_atomic(const Remote<T>& word, const Atomic<Operand<T>>& atomic, Complete level,
                             ferry_completion* completion) {
        const ferry_atomic_args args = atomic.native();
        return ferry_atomic(handle_, &word.key, word.offset, &args, detail::number(level), completion);
    }

    std::unique_ptr<detail::WorkerState> state_;
    ferry_worker* handle_;
};

}  // namespace ferry
