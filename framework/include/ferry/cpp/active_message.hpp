// Short, Medium and Long active messages, as in GASNet.
#pragma once

#include <algorithm>
#include <array>

#include <ferry/cpp/borrowed.hpp>
#include <ferry/cpp/completion.hpp>
#include <ferry/cpp/memory.hpp>

namespace ferry {

/// The most arguments of one message.
inline constexpr std::size_t max_arguments = FERRY_MAX_ARGUMENTS;

/// What Message::category() returns. A plain active message counts as a Medium with no arguments.
enum class Category : std::uint32_t { medium = FERRY_MEDIUM, short_message = FERRY_SHORT, long_message = FERRY_LONG };

/// What Worker::limits() returns; see ferry_am_query(3).
using MessageLimits = ferry_am_limits;

/// The 32-bit arguments of a message, held by value.
class Arguments {
public:
    Arguments() = default;
    /// Copies the words. Throws FERRY_ERR_ARGUMENT if there are more than max_arguments.
    Arguments(std::initializer_list<std::uint32_t> words) : Arguments(std::span{words}) {}
    Arguments(std::span<const std::uint32_t> words) : count_{static_cast<std::uint32_t>(words.size())} {
        if (words.size() > max_arguments) {
            throw Error{FERRY_ERR_ARGUMENT, "a message has at most " + std::to_string(max_arguments) +
                                                " arguments, not " + std::to_string(words.size())};
        }
        std::ranges::copy(words, words_.begin());
    }

    [[nodiscard]] const std::uint32_t* data() const { return words_.data(); }
    [[nodiscard]] std::uint32_t size() const { return count_; }

private:
    std::array<std::uint32_t, max_arguments> words_{};
    std::uint32_t count_ = 0;
};

namespace detail {

inline ferry_am describe(Category category, MessageKind kind, Peer to, HandlerId handler, const Arguments& arguments,
                         Bytes data) {
    return {sizeof(ferry_am),
            static_cast<std::uint32_t>(category),
            static_cast<std::uint32_t>(kind),
            to.native(),
            static_cast<std::uint32_t>(handler),
            arguments.size(),
            arguments.data(),
            data.data(),
            data.size(),
            nullptr,
            0,
            nullptr};
}

}  // namespace detail

/// A message with arguments and no payload.
struct Short {
    HandlerId handler;
    Arguments arguments{};

    [[nodiscard]] ferry_am native(MessageKind kind, Peer to) const {
        return detail::describe(Category::short_message, kind, to, handler, arguments, {});
    }
};

/// A message with arguments and a payload in host memory, which the send copies.
struct Medium {
    HandlerId handler;
    Arguments arguments{};
    Bytes data{};

    [[nodiscard]] ferry_am native(MessageKind kind, Peer to) const {
        return detail::describe(Category::medium, kind, to, handler, arguments, data);
    }
};

/// A message whose payload is written into a remote region. That region's worker runs the handler.
struct Long {
    Remote<> to;  ///< where the payload is written
    HandlerId handler;
    Arguments arguments{};
    detail::MaybeOwnedSpan<std::byte> data{};  ///< Bytes, or a temporary container of bytes, which is kept
    Completion* loan = nullptr;                ///< if given, pending while the caller's `data` is borrowed

    [[nodiscard]] ferry_am native(MessageKind kind, ferry_worker* worker) const {
        ferry_am am = detail::describe(Category::long_message, kind, 0, handler, arguments, data);
        am.key = &to.key;
        am.offset = to.offset;
        am.loan = loan != nullptr ? loan->native(worker) : nullptr;
        return am;
    }
};

namespace detail {

/// Keeps a Long's temporary payload alive while the library borrows it.
struct TemporaryLoan : ferry_completion {
    std::shared_ptr<const void> owner;
};

inline ferry_status send_temporary(ferry_worker* worker, ferry_am am, const std::shared_ptr<const void>& owner,
                                   ferry_completion* completion) {
    const auto end = [](ferry_completion* record, ferry_status) { delete static_cast<TemporaryLoan*>(record); };
    auto loan = std::make_unique<TemporaryLoan>(TemporaryLoan{{end, 0, FERRY_DONE}, owner});
    am.loan = loan.get();
    ferry_status status = FERRY_DONE;
    // As a handler, so that no other thread completes and frees the loan before `pending` has been read.
    run_as_handler(worker, [&] {
        status = ferry_am_send(worker, &am, completion);
        if (loan->pending != 0) {
            [[maybe_unused]] const TemporaryLoan* const owns_itself = loan.release();
        }
        check(status);
    });
    return status;
}

inline ferry_status send_long(ferry_worker* worker, const Long& message, MessageKind kind,
                              ferry_completion* completion) {
    const ferry_am am = message.native(kind, worker);
    if (message.data.owner()) [[unlikely]] {
        return send_temporary(worker, am, message.data.owner(), completion);
    }
    return ferry_am_send(worker, &am, completion);
}

/// Throws a commit's error. It nulls `worker`, unless the commit may be repeated with other arguments.
inline void end_commit(ferry_worker*& worker, ferry_status status) {
    if (status != FERRY_ERR_ARGUMENT && status != FERRY_ERR_OUT_OF_BOUNDS) {
        if (ferry_worker* const ended = std::exchange(worker, nullptr); status < 0) [[unlikely]] {
            ferry_abandon(ended);
        }
    }
    check(status);
}

}  // namespace detail

/// The messages that name no region, and so are sent to a Peer.
template <class T>
concept ShortOrMedium = std::same_as<T, Short> || std::same_as<T, Medium>;

/// The size range and buffer of a negotiated payload; see Worker::prepare().
struct Terms {
    std::size_t least;  ///< the fewest bytes that the caller accepts
    std::size_t most;   ///< the most bytes that the caller can use
    MessageKind kind = MessageKind::one_way;
    std::byte* buffer = nullptr;  ///< the caller's room for `most` bytes; if null, ferry supplies the room
};

/// A Medium or a Long whose payload is being filled in, from Worker::prepare(). It restricts the worker as a
/// Reservation does. It can be neither copied nor moved.
class [[nodiscard]] Prepared {
public:
    Prepared(const Prepared&) = delete;
    Prepared& operator=(const Prepared&) = delete;
    /// Discards the message, unless it has been committed.
    ~Prepared() {
        if (worker_ != nullptr) {
            ferry_abandon(worker_);
        }
    }

    /// False if there was no room, and after commit().
    explicit operator bool() const { return worker_ != nullptr; }
    /// The granted room, of Terms::least to Terms::most bytes. Room that ferry supplied is valid until the message is
    /// committed or discarded.
    [[nodiscard]] std::span<std::byte> data() const { return room_; }

    /// Sends the first `size` bytes, and never waits. `completion` counts a request, or a Long that is posted. Such a
    /// Long borrows Terms::buffer until `completion` or its loan ends. Throws FERRY_ERR_MISUSE if this object is false.
    /// After a wrong size, offset, handler or number of arguments it may be called again; any other error discards the
    /// message.
    void commit(std::size_t size, Completion* completion = nullptr) {
        am_.handler = static_cast<std::uint32_t>(handler);
        am_.arguments = arguments.data();
        am_.offset = offset;
        am_.size = size;
        if (worker_ == nullptr) {
            throw Error{FERRY_ERR_MISUSE, "there is no prepared message to commit"};
        }
        if (arguments.size() != am_.argument_count) {
            throw Error{FERRY_ERR_MISUSE,
                        "a message must be committed with the number of arguments that it was prepared with"};
        }
        detail::end_commit(
            worker_, ferry_am_commit(worker_, &am_, completion != nullptr ? completion->native(worker_) : nullptr));
    }

    /// It may be changed until the commit.
    HandlerId handler;
    /// Their values may be changed until the commit, but not their number.
    Arguments arguments;
    /// Where a Long lands in its region, in bytes. It may be changed until the commit.
    std::uint64_t offset;

private:
    friend class Worker;

    Prepared(ferry_worker* worker, const ferry_am& am, const Terms& terms, bool waits)
        : handler{am.handler}, arguments{std::span{am.arguments, am.argument_count}}, offset{am.offset}, am_{am} {
        if (am.size != 0) {
            throw Error{FERRY_ERR_ARGUMENT, "a negotiated message has no data yet; give your own buffer in its Terms"};
        }
        am_.data = terms.buffer;
        void* room = nullptr;
        std::size_t size = 0;
        const auto attempt = [&] { return ferry_am_prepare(worker, &am_, terms.least, terms.most, &room, &size); };
        if (waits) {
            detail::post_with_retry(worker, attempt);
        }
        if (waits || detail::check(attempt()) == FERRY_DONE) {
            worker_ = worker;
            room_ = {static_cast<std::byte*>(room), size};
        }
    }

    ferry_am am_;
    ferry_worker* worker_ = nullptr;
    std::span<std::byte> room_;
};

}  // namespace ferry
