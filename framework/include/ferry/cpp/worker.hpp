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

/// Posts and progresses operations. One thread at a time may use a worker, unless it was created with Threads::any.
///
/// A call named try_ never waits, and is the one for handlers. The Completion that it takes counts the operation only
/// after Post::posted. The form without try_ progresses until there is room. If that form returns a Pending, the
/// operation may still be under way, and wait() completes it.
///
/// In a handler, or while a message is reserved or prepared, the waits and the calls that return a Pending throw
/// FERRY_ERR_MISUSE. In a handler, the other forms without try_ throw it only if they would have to wait.
///
/// Puts, gets, tagged calls and Longs borrow their buffers until they complete. So do a receive's envelope and an
/// atomic's result. The other calls copy their data. A call that borrows does not compile with a temporary container,
/// unless its description says that it keeps one. A BorrowedBuffer is a contiguous range of Plain elements that is not
/// such a temporary.
///
/// A worker can be moved, but not copied. No Pending, Reservation or Prepared may outlive it. Its destructor removes
/// the handlers, and then waits as ferry_worker_destroy() does. An unreported error or exception becomes a warning.
class Worker {
public:
    /// Creates the worker with the lowest free index. It keeps the context alive. Throws FERRY_ERR_RESOURCE if
    /// Options::workers of them exist already. See ferry_worker_create(3).
    explicit Worker(const Context& context, Threads threads = Threads::one_at_a_time,
                    Buffers buffers = Buffers::anywhere)
        : state_{std::make_unique<detail::WorkerState>(context, threads, buffers)}, handle_{state_->handle()} {}

    [[nodiscard]] ferry_worker* native() const { return handle_; }
    [[nodiscard]] const Context& context() const { return state_->context(); }
    /// The number by which peers address this worker, as Peer::worker.
    [[nodiscard]] std::uint32_t index() const { return ferry_worker_index(handle_); }

    // ---- Peers ----

    /// Connects now, and waits until the peer has been reached. From then on the peer's death is detected.
    void connect(Peer peer) {
        detail::post_with_retry(handle_, [&] { return ferry_connect(handle_, peer.native()); });
    }

    /// Ends this worker's connections to a rank. It completes after all operations with that rank. It never returns
    /// Post::retry.
    Post try_remove_peer(Rank rank, Removal how, Completion& completion) {
        return detail::post(ferry_remove_peer(handle_, rank, detail::number(how), completion.native(handle_)));
    }
    Pending<> remove_peer(Rank rank, Removal how = Removal::in_order) {
        return start<void>([&](ferry_completion* completion, void*) {
            return ferry_remove_peer(handle_, rank, detail::number(how), completion);
        });
    }

    /// Sets the handler that is told of the start and the end of connections. A peer's failure then does not go to
    /// on_error(). The text is valid until the handler returns. See ferry_set_peer_handler(3).
    template <std::invocable<Peer, PeerEvent, std::string_view> Function>
    void on_peer(Function function) {
        state_->set_peer_handler(std::move(function));
    }

    // ---- Handlers ----

    /// Sets or replaces the handler for the active messages with that id. The worker owns `function`. A handler may
    /// replace or remove itself. See ferry_set_handler(3).
    template <std::invocable<const Message&> Function>
    void on(HandlerId id, Function function) {
        state_->set_handler(id, std::move(function));
    }

    /// Removes the handler. Messages for the id then wait until it has a handler again. See ferry_set_handler(3).
    void remove_handler(HandlerId id) { state_->remove_handler(id); }
    /// Removes the handler, and makes messages for the id fail at their senders with FERRY_ERR_NO_HANDLER. See
    /// ferry_refuse_messages(3).
    void refuse_messages(HandlerId id) { state_->refuse_messages(id); }

    /// Sets the handler for errors that belong to no completion. Without one, wait_any(), wait_until(), probe() and
    /// claim() throw them. See ferry_set_error_handler(3).
    template <std::invocable<Peer, const Error&> Function>
    void on_error(Function function) {
        state_->set_error_handler(std::move(function));
    }

    // ---- Progress and waiting ----

    /// Progresses once without waiting, and returns the number of events. In a handler it does not progress, and
    /// returns 0.
    int progress() {
        const int events = ferry_progress(handle_);
        detail::rethrow_deferred();
        return events;
    }

    /// Progresses until a message, a completion, room or a wake() occurs. Returns false if the time-out passes first.
    bool wait_any(Timeout timeout = forever) {
        const ferry_status status = ferry_wait_any(handle_, timeout.count());
        return detail::check_progress(status == FERRY_ERR_TIMEOUT ? FERRY_RETRY : status) == FERRY_DONE;
    }

    /// Progresses until `condition` returns true. The condition is tested first, and then after each wait_any(). So
    /// another thread that makes it true must call wake(). For a word that a peer writes, use the form with a Remote.
    template <std::predicate Condition>
    void wait_until(Condition condition) {
        while (!condition()) {
            wait_any();
        }
    }

    /// Does the same, but returns false if the time-out passes first.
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

    /// Progresses until `word`, which lies in a region of this context, stands in the given relation to `value`. A
    /// peer's put or atomic wakes the worker. Returns false if the time-out passes first.
    template <AtomicWord T>
    bool wait_until(const Remote<T>& word, Comparison comparison, Operand<T> value, Timeout timeout = forever) {
        ferry_condition condition{detail::number(comparison), atomic_type_of<T>, {}};
        std::memcpy(&condition.value, &value, sizeof value);
        const ferry_status status = ferry_wait_until(handle_, &word.key, word.offset, &condition, timeout.count());
        return detail::check_progress(status == FERRY_ERR_TIMEOUT ? FERRY_RETRY : status) == FERRY_DONE;
    }

    /// Progresses until all the completion's operations have ended, and then throws the first of their errors. If the
    /// time-out passes first, it throws FERRY_ERR_TIMEOUT, and the operations go on. See ferry_wait(3).
    void wait(Completion& completion, Timeout timeout = forever) {
        detail::check(detail::wait_for(handle_, *completion.native(handle_), timeout));
    }

    /// Progresses until the operation has ended, and returns its result or throws its error. If the time-out passes
    /// first, it throws FERRY_ERR_TIMEOUT, and the operation goes on. See ferry_wait(3).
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

    /// The descriptor on which an event loop sleeps after arm(). Neither read nor close it.
    [[nodiscard]] int descriptor() const { return ferry_worker_descriptor(handle_); }
    /// Prepares to sleep. After true, descriptor() turns readable when there is work. After false, call progress() and
    /// arm again. A handler must not call it.
    [[nodiscard]] bool arm() { return detail::check(ferry_worker_arm(handle_)) == FERRY_DONE; }
    /// Ends the current or next wait_any(). Any thread may call it.
    void wake() const { ferry_worker_wake(handle_); }

    // ---- Active messages ----

    /// Sends a one-way message to the peer's handler `id`. The data is copied. try_send() returns Post::done or
    /// Post::retry.
    Post try_send(Peer to, HandlerId id, Bytes data = {}) {
        return detail::post(ferry_send(handle_, to.native(), detail::number(id), data.data(), data.size()));
    }
    void send(Peer to, HandlerId id, Bytes data = {}) {
        detail::post_with_retry(
            handle_, [&] { return ferry_send(handle_, to.native(), detail::number(id), data.data(), data.size()); });
    }

    /// Sends a request, which the peer's handler may answer with Message::reply(). The data is copied. The request
    /// completes after the peer's handler has run, and after the handler of the reply if there is one.
    Post try_request(Peer to, HandlerId id, Bytes data, Completion& completion) {
        return detail::post(ferry_request(handle_, to.native(), detail::number(id), data.data(), data.size(),
                                          completion.native(handle_)));
    }
    Pending<> request(Peer to, HandlerId id, Bytes data = {}) {
        return start<void>([&](ferry_completion* completion, void*) {
            return ferry_request(handle_, to.native(), detail::number(id), data.data(), data.size(), completion);
        });
    }

    /// Provides `size` bytes in which to build a message in place. If there is no room, try_reserve() returns a
    /// Reservation that is false.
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

    /// Sends a Short or a Medium as a one-way message. The arguments and the payload are copied.
    Post try_send(Peer to, const ShortOrMedium auto& message) {
        return try_am(message.native(MessageKind::one_way, to), nullptr);
    }
    void send(Peer to, const ShortOrMedium auto& message) {
        const ferry_am am = message.native(MessageKind::one_way, to);
        detail::post_with_retry(handle_, [&] { return ferry_am_send(handle_, &am, nullptr); });
    }
    /// Sends a Short or a Medium as a request, which completes like any other request.
    Post try_request(Peer to, const ShortOrMedium auto& message, Completion& completion) {
        return try_am(message.native(MessageKind::request, to), completion.native(handle_));
    }
    Pending<> request(Peer to, const ShortOrMedium auto& message) {
        return start_am(message.native(MessageKind::request, to));
    }

    /// Writes a Long's payload into its region, and then runs its handler there. Completion means that the payload may
    /// be reused. Both forms keep a temporary payload. See ferry_am_send(3).
    Post try_send(const Long& message, Completion& completion) {
        return detail::post(detail::send_long(handle_, message, MessageKind::one_way, completion.native(handle_)));
    }
    Pending<> send(const Long& message) { return start_long(message, MessageKind::one_way); }
    /// Sends a Long as a request, which completes after its handler has run. Long::loan tells earlier when the payload
    /// may be reused. Both forms keep a temporary payload. See ferry_am_send(3).
    Post try_request(const Long& message, Completion& completion) {
        return detail::post(detail::send_long(handle_, message, MessageKind::request, completion.native(handle_)));
    }
    Pending<> request(const Long& message) { return start_long(message, MessageKind::request); }

    /// Begins a Medium or a Long whose payload size is negotiated within `terms`. Fill Prepared::data(), and then
    /// commit. If there is no room, try_prepare() returns a Prepared that is false. Throws FERRY_ERR_ARGUMENT if
    /// `message` has data already. See ferry_am_prepare(3).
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

    /// The payload limits of Mediums and Longs towards a peer. It connects to the peer if need be.
    [[nodiscard]] MessageLimits limits(Peer peer) {
        MessageLimits limits{sizeof limits, 0, 0, 0, 0, 0};
        detail::check(ferry_am_query(handle_, peer.native(), &limits));
        return limits;
    }

    // ---- Tagged messages ----

    /// Sends a tagged message from one buffer or a list of buffers. Completion means that the data may be reused. With
    /// SendMode::synchronous, it also means that a receive has matched.
    Post try_tag_send(Peer to, Tag tag, const Gather& data, Completion& completion,
                      SendMode mode = SendMode::standard) {
        return detail::post(post_tagged(to, tag, data, mode, completion.native(handle_)));
    }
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

    /// Does the same, and keeps a temporary until the send ends.
    Pending<> tag_send(Peer to, Tag tag, const Gather& data, SendMode mode = SendMode::standard) {
        return start<void>(
            [&](ferry_completion* completion, void*) { return post_tagged(to, tag, data, mode, completion); },
            data.owner());
    }

    /// Posts a receive for the oldest message that the filter accepts. `envelope`, unless it is null, receives the
    /// message's source, tag and size. A message that is longer than the buffer fails the receive with
    /// FERRY_ERR_TRUNCATED. It never returns Post::retry.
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

    /// Does the same, with the envelope as the result. Destroying the Pending cancels the receive, unless it has
    /// matched.
    Pending<Envelope> tag_receive(const Filter& filter, const Scatter& buffer) {
        return start<Envelope>([&](ferry_completion* completion,
                                   Envelope* envelope) { return post_receive(filter, buffer, envelope, completion); },
                               buffer.owner());
    }

    /// Sends from one buffer, once the work that is now queued on the CUDA stream has ended.
    template <detail::BorrowedBuffer<const std::byte> Data>
    Pending<> tag_send(After work, Peer to, Tag tag, Data&& data, SendMode mode = SendMode::standard) {
        const ferry_segment whole = detail::segment_of(data);
        return start<void>([&](ferry_completion* completion, void*) {
            return ferry_tag_send_after(handle_, work.stream, to.native(), tag, whole.data, whole.size,
                                        detail::number(mode), completion);
        });
    }
    /// Posts a receive into one buffer, once the work that is now queued on the CUDA stream has ended.
    template <detail::BorrowedBuffer<std::byte> Data>
    Pending<Envelope> tag_receive(After work, const Filter& filter, Data&& buffer) {
        const ferry_filter native = filter.native();
        const ferry_segment whole = detail::segment_of(buffer);
        return start<Envelope>([&](ferry_completion* completion, Envelope* envelope) {
            return ferry_tag_receive_after(handle_, work.stream, &native, whole.data, whole.size, envelope, completion);
        });
    }

    /// Cancels the receives that have not matched, which then end with FERRY_ERR_CANCELLED. Returns how many there
    /// were, or for a Pending whether it was cancelled. It does not wait. See ferry_tag_cancel(3).
    std::size_t cancel(Completion& completion) { return cancel(completion.native(handle_)); }
    bool cancel(Pending<Envelope>& receive) { return cancel(&receive.completion_) != 0; }

    /// Describes the message that a receive would take now, and leaves it queued. try_probe() does not progress, and
    /// its result is empty if there is no such message. probe() waits for one as wait_until() does.
    [[nodiscard]] std::optional<Envelope> try_probe(const Filter& filter) {
        Envelope envelope{};
        return probe_once(filter, envelope, nullptr) ? std::optional{envelope} : std::nullopt;
    }
    Envelope probe(const Filter& filter) {
        Envelope envelope{};
        wait_until([&] { return probe_once(filter, envelope, nullptr); });
        return envelope;
    }

    /// A matched probe. It is like try_probe() and probe(), but only redeem() can then receive the message.
    [[nodiscard]] std::optional<Claimed> try_claim(const Filter& filter) {
        Claimed claimed{};
        return probe_once(filter, claimed.envelope, &claimed.ticket) ? std::optional{claimed} : std::nullopt;
    }
    [[nodiscard]] Claimed claim(const Filter& filter) {
        Claimed claimed{};
        wait_until([&] { return probe_once(filter, claimed.envelope, &claimed.ticket); });
        return claimed;
    }

    /// Receives a claimed message into `buffer`. Throws FERRY_ERR_MISUSE if the message has been redeemed already, or
    /// was claimed by another worker.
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

    /// Writes the elements of `source` to the region, starting at `to`. `level` says what completion means.
    template <Plain T>
    Post try_put(const Remote<T>& to, Source<T> source, Completion& completion, Complete level = Complete::remote) {
        return detail::post(ferry_put(handle_, &to.key, to.offset, source.data(), source.size_bytes(),
                                      detail::number(level), completion.native(handle_)));
    }

    /// Does the same, and keeps a temporary until the put ends.
    template <Plain T>
    Pending<> put(const Remote<T>& to, SourceOrTemporary<T> source, Complete level = Complete::remote) {
        return start<void>(
            [&](ferry_completion* completion, void*) {
                return ferry_put(handle_, &to.key, to.offset, source.data(), source.size_bytes(), detail::number(level),
                                 completion);
            },
            source.owner());
    }

    /// Puts, once the work that is now queued on the CUDA stream has ended.
    template <Plain T>
    Pending<> put(After work, const Remote<T>& to, Source<T> source, Complete level = Complete::remote) {
        return start<void>([&](ferry_completion* completion, void*) {
            return ferry_put_after(handle_, work.stream, &to.key, to.offset, source.data(), source.size_bytes(),
                                   detail::number(level), completion);
        });
    }
    /// Gets, once the work that is now queued on the CUDA stream has ended.
    template <Plain T>
    Pending<> get(After work, const Remote<T>& from, std::span<Operand<T>> destination) {
        return start<void>([&](ferry_completion* completion, void*) {
            return ferry_get_after(handle_, work.stream, &from.key, from.offset, destination.data(),
                                   destination.size_bytes(), 0, completion);
        });
    }

    /// Puts, and sends `notice` to the region's worker after the last byte. The notice is copied. Completion means that
    /// the source may be reused. put_notify() keeps a temporary source until then.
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

    /// Fills `destination` with the elements that start at `from`.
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

    /// Reads one element, which is the result.
    template <Plain T>
    Pending<T> get(const Remote<T>& from) {
        return start<T>([&](ferry_completion* completion, T* result) {
            return ferry_get(handle_, &from.key, from.offset, result, sizeof(T), 0, completion);
        });
    }

    /// Writes the blocks of `shape`. The first block begins at `source`, and lands at `to`. The shape is copied.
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

    /// Reads the blocks of `shape`. The first block begins at `from`, and lands at `destination`. The shape is copied.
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

    /// Applies an atomic operation to an aligned word. `level` counts only if the operation fetches nothing. This is
    /// the try_ form of update(), fetch(), fetch_add() and compare_swap().
    template <AtomicWord T>
    Post try_atomic(const Remote<T>& word, const Atomic<Operand<T>>& atomic, Completion& completion,
                    Complete level = Complete::remote) {
        return detail::post(post_atomic(word, atomic, level, completion.native(handle_)));
    }

    /// Applies an atomic operation, and fetches nothing.
    template <AtomicWord T>
    Pending<> update(const Remote<T>& word, AtomicOp op, Operand<T> operand, Complete level = Complete::remote) {
        return start<void>(
            [&](ferry_completion* completion, void*) { return post_atomic(word, {op, operand}, level, completion); });
    }

    /// Applies an atomic operation. The result is the word's old value. `compare` is only for AtomicOp::compare_swap.
    template <AtomicWord T>
    Pending<T> fetch(const Remote<T>& word, AtomicOp op, Operand<T> operand, Operand<T> compare = {}) {
        return start<T>([&](ferry_completion* completion, T* result) {
            return post_atomic(word, {op, operand, compare, result}, Complete::remote, completion);
        });
    }

    /// Adds to the word atomically. The result is its old value. See ferry_atomic(3).
    template <AtomicWord T>
    Pending<T> fetch_add(const Remote<T>& word, Operand<T> operand) {
        return fetch(word, AtomicOp::add, operand);
    }

    /// Stores `desired` atomically if the word equals `expected`. The result is its old value. See ferry_atomic(3).
    template <AtomicWord T>
    Pending<T> compare_swap(const Remote<T>& word, Operand<T> expected, Operand<T> desired) {
        return fetch(word, AtomicOp::compare_swap, desired, expected);
    }

    /// Completes when this worker's earlier puts, gets and atomics are remotely complete, and its earlier messages no
    /// longer need its progress. It covers one rank, or all if none is given. It does not wait for posted tagged sends.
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

    /// The element's address in this process, or null if its region cannot be mapped here. The pointer is valid while
    /// the region is registered and its owner has not been removed. Throws FERRY_ERR_OUT_OF_BOUNDS if the offset lies
    /// past the region's end. See ferry_direct_pointer(3).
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

    /// This worker's traffic so far. Counters that are zero are left out.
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
