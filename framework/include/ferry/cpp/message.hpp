#pragma once

#include <cstring>
#include <string>

#include <ferry/cpp/active_message.hpp>

namespace ferry {

/// What a handler receives. The object and its data are valid until the handler returns.
class Message {
public:
    /// Wraps the argument of a handler that was set through the C API. It does not copy `message`.
    Message(ferry_worker* worker, const ferry_message& message) : worker_{worker}, message_{&message} {}

    [[nodiscard]] Peer source() const { return message_->source; }
    [[nodiscard]] HandlerId handler() const { return HandlerId{message_->handler}; }
    [[nodiscard]] MessageKind kind() const { return MessageKind{message_->kind}; }
    [[nodiscard]] Category category() const { return Category{message_->category}; }
    /// The arguments of a Short, Medium or Long. A plain message has none.
    [[nodiscard]] std::span<const std::uint32_t> arguments() const {
        return {message_->arguments, message_->argument_count};
    }
    /// The payload; for a Long, where it was written in the region.
    [[nodiscard]] Bytes data() const { return {static_cast<const std::byte*>(message_->data), message_->size}; }

    /// A copy of the payload as a T. Throws FERRY_ERR_ARGUMENT unless the payload has exactly that size.
    template <Plain T>
    [[nodiscard]] T as() const {
        if (message_->size != sizeof(T)) [[unlikely]] {
            throw_wrong_size(sizeof(T));
        }
        T value;
        std::memcpy(&value, message_->data, sizeof(T));
        return value;
    }

    /// Answers a request with a message to the requester's handler `id`. The payload is copied. No form of reply()
    /// waits or returns Post::retry. Each throws FERRY_ERR_MISUSE if the message is not a request, or has had its
    /// reply. A reply to a peer that has failed is dropped, so that a client's death does not throw in a server's
    /// handler.
    void reply(HandlerId id, Bytes payload = {}) const {
        detail::check(
            unless_gone(ferry_reply(worker_, static_cast<std::uint32_t>(id), payload.data(), payload.size(), nullptr)));
    }

    /// Does the same, but may return Post::posted for a large payload. The payload is then borrowed until the reply
    /// completes. It cannot be a temporary container.
    Post reply(HandlerId id, detail::BorrowedSpan<std::byte> payload, Completion& completion) const {
        return detail::post(unless_gone(ferry_reply(worker_, static_cast<std::uint32_t>(id), payload.data(),
                                                    payload.size(), completion.native(worker_))));
    }

    /// Answers with a Short or a Medium, which is copied.
    void reply(const ShortOrMedium auto& message) const {
        const ferry_am am = message.native(MessageKind::reply, source());
        detail::check(unless_gone(ferry_am_send(worker_, &am, nullptr)));
    }

    /// Answers with a Long, whose region must be the requester's. After Post::posted, the payload is borrowed until the
    /// reply completes. A temporary payload is kept. See ferry_am_send(3).
    Post reply(const Long& message, Completion& completion) const {
        return detail::post(
            unless_gone(detail::send_long(worker_, message, MessageKind::reply, completion.native(worker_))));
    }

private:
    static ferry_status unless_gone(ferry_status status) {
        return status == FERRY_ERR_PEER_FAILED ? FERRY_DONE : status;
    }

    [[noreturn, gnu::cold, gnu::noinline]] void throw_wrong_size(std::size_t wanted) const {
        throw Error{FERRY_ERR_ARGUMENT, "a message of " + std::to_string(message_->size) +
                                            " bytes was read as a value of " + std::to_string(wanted)};
    }

    ferry_worker* worker_;
    const ferry_message* message_;
};

/// Room in which a message is built in place, from Worker::reserve(). Until it is committed or destroyed, the worker
/// cannot progress, reserve again or send to that peer. The thread that reserved must end the reservation.
class [[nodiscard]] Reservation {
public:
    Reservation() = default;
    Reservation(Reservation&& other) noexcept : worker_{std::exchange(other.worker_, nullptr)}, room_{other.room_} {}
    Reservation& operator=(Reservation&& other) noexcept {
        std::swap(worker_, other.worker_);
        std::swap(room_, other.room_);
        return *this;
    }
    /// Discards the message, unless it has been committed.
    ~Reservation() {
        if (worker_ != nullptr) {
            ferry_abandon(worker_);
        }
    }

    /// False if there was no room, and after commit().
    explicit operator bool() const { return worker_ != nullptr; }
    /// The room to fill. It is valid until the message is committed or discarded.
    [[nodiscard]] std::span<std::byte> data() const { return room_; }

    /// Sends the first `size` bytes, or all of them, to the handler `id`. It never waits. `completion` is for a
    /// request. After FERRY_ERR_ARGUMENT it may be called again; any other error discards the message.
    void commit(HandlerId id, std::size_t size, Completion* completion = nullptr) {
        detail::end_commit(worker_, ferry_commit(worker_, static_cast<std::uint32_t>(id), size,
                                                 completion != nullptr ? completion->native(worker_) : nullptr));
    }
    void commit(HandlerId id) { commit(id, room_.size()); }

private:
    friend class Worker;

    Reservation(ferry_worker* worker, std::span<std::byte> room) : worker_{worker}, room_{room} {}

    ferry_worker* worker_ = nullptr;
    std::span<std::byte> room_;
};

/// The one-way message that Worker::put_notify() sends after its put. The data is copied.
struct Notice {
    HandlerId handler;
    Bytes data{};

    [[nodiscard]] ferry_notice native() const {
        return {static_cast<std::uint32_t>(handler), data.data(), data.size()};
    }
};

}  // namespace ferry
