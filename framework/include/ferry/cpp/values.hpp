// The plain values of the C++ API.
#pragma once

#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <ranges>
#include <span>
#include <string_view>
#include <type_traits>

#include <ferry/ferry.h>

namespace ferry {

/// The number of a process.
using Rank = std::uint32_t;
/// A view of bytes, which does not own them.
using Bytes = std::span<const std::byte>;
/// The longest time that a call waits. With zero or less, the call polls once.
using Timeout = std::chrono::nanoseconds;

/// No time limit.
inline constexpr Timeout forever{FERRY_FOREVER};
/// The most bytes in an active message, other than a Long.
inline constexpr std::size_t max_message = FERRY_MAX_MESSAGE;

/// One worker of one process; a bare rank means its first worker.
struct Peer {
    Rank rank;
    std::uint32_t worker;

    /// A Rank and a ferry_peer both convert to a Peer.
    constexpr Peer(Rank of_rank, std::uint32_t its_worker = 0) : rank{of_rank}, worker{its_worker} {}
    constexpr Peer(ferry_peer peer) : rank{peer.rank}, worker{peer.worker} {}
    [[nodiscard]] constexpr ferry_peer native() const { return {rank, worker}; }
    friend constexpr bool operator==(Peer, Peer) = default;
};

/// The number of an active-message handler, from 0 to 255, as in `HandlerId{7}`.
enum class HandlerId : std::uint32_t {};
/// A request may be answered by one reply. A one-way message cannot be answered.
enum class MessageKind : std::uint32_t { one_way = FERRY_ONE_WAY, request = FERRY_REQUEST, reply = FERRY_REPLY };
/// When a put or a non-fetching atomic completes. With local, the source may be reused. With remote, the effect is
/// visible at the target.
enum class Complete : std::uint32_t { local = FERRY_COMPLETE_LOCAL, remote = FERRY_COMPLETE_REMOTE };
/// The rights that a region grants to peers.
enum class Access : std::uint32_t {
    read = FERRY_ACCESS_READ,
    write = FERRY_ACCESS_WRITE,
    atomic = FERRY_ACCESS_ATOMIC
};
/// The kinds of memory: any of the process, that of the registered heap, and an accelerator's.
enum class Memory : std::uint32_t { host = FERRY_MEMORY_HOST, heap = FERRY_MEMORY_HEAP, device = FERRY_MEMORY_DEVICE };
/// Which threads may use a Worker. With any, the worker has a lock, and handlers run in whichever thread progresses.
enum class Threads : std::uint32_t { one_at_a_time = 0, any = FERRY_WORKER_LOCKED };
/// A CUstream or cudaStream_t. An operation that names one starts after the work that is queued there.
struct After {
    void* stream;
};

/// With host_only, the caller promises that no buffer is device memory, so the driver is never queried.
enum class Buffers : std::uint32_t { anywhere = 0, host_only = FERRY_WORKER_HOST_ONLY };
/// How Worker::remove_peer() treats the operations with the peer. in_order finishes them, which needs the peer's
/// progress. at_once fails them.
enum class Removal : std::uint32_t { in_order = FERRY_REMOVE_IN_ORDER, at_once = FERRY_REMOVE_AT_ONCE };
/// What Worker::on_peer() reports: the peer has opened a connection, has ended it in order, or has been lost.
enum class PeerEvent : std::uint32_t {
    connected = FERRY_PEER_CONNECTED,
    left = FERRY_PEER_LEFT,
    failed = FERRY_PEER_FAILED
};
/// The level of a text that Options::log receives.
enum class LogLevel : std::uint32_t { warning = FERRY_LOG_WARNING, info = FERRY_LOG_INFO };
/// Whether a component does an operation itself, or ferry emulates it.
enum class Path : std::uint32_t {
    unavailable = FERRY_PATH_UNAVAILABLE,
    native = FERRY_PATH_NATIVE,
    emulated = FERRY_PATH_EMULATED
};

/// The operations that Context::route() can be asked about.
enum class Operation : std::uint32_t {
    send = FERRY_OP_SEND,
    put = FERRY_OP_PUT,
    get = FERRY_OP_GET,
    atomic = FERRY_OP_ATOMIC,
    fetching_atomic = FERRY_OP_FETCHING_ATOMIC,
};

/// The smallest part of a machine that holds all the processors on which two processes may run.
enum class Locality : std::uint32_t {
    other_node = FERRY_OTHER_NODE,
    same_node = FERRY_SAME_NODE,
    same_package = FERRY_SAME_PACKAGE,
    same_cache = FERRY_SAME_CACHE,
    same_core = FERRY_SAME_CORE,
};

/// The relation of a word to a value, for Worker::wait_until().
enum class Comparison : std::uint32_t {
    equal = FERRY_EQUAL,
    not_equal = FERRY_NOT_EQUAL,
    greater = FERRY_GREATER,
    greater_equal = FERRY_GREATER_EQUAL,
    less = FERRY_LESS,
    less_equal = FERRY_LESS_EQUAL,
};

/// The operations of atomics and reductions. The logical ones store 0 or 1. Atomics on float and double take only add,
/// min, max and swap.
enum class AtomicOp : std::uint32_t {
    add = FERRY_ATOMIC_ADD,
    bit_and = FERRY_ATOMIC_AND,
    bit_or = FERRY_ATOMIC_OR,
    bit_xor = FERRY_ATOMIC_XOR,
    logical_and = FERRY_ATOMIC_LAND,
    logical_or = FERRY_ATOMIC_LOR,
    logical_xor = FERRY_ATOMIC_LXOR,
    swap = FERRY_ATOMIC_SWAP,
    min = FERRY_ATOMIC_MIN,
    max = FERRY_ATOMIC_MAX,
    compare_swap = FERRY_ATOMIC_CSWAP,
};

namespace detail {

// These are trivially copyable, but all that they hold is an address.
template <class T>
inline constexpr bool is_address =
    std::is_pointer_v<T> || std::is_member_function_pointer_v<T> || std::ranges::enable_view<T>;
template <class T>
inline constexpr bool is_address<std::reference_wrapper<T>> = true;
template <class T>
inline constexpr bool is_address<std::initializer_list<T>> = true;

}  // namespace detail

/// A type that can be sent as its bytes: no pointer, and no view such as a span.
template <class T>
concept Plain = std::is_trivially_copyable_v<T> && !detail::is_address<std::remove_cv_t<T>>;

/// A type that atomics take: an integer or a floating-point number of 4 or 8 bytes.
template <class T>
concept AtomicWord = (std::integral<T> || std::floating_point<T>) && (sizeof(T) == 4 || sizeof(T) == 8);

/// The C API's name for T, as RegionOptions::atomic_types needs it.
template <AtomicWord T>
inline constexpr ferry_atomic_type atomic_type_of = [] {
    constexpr bool wide = sizeof(T) == 8;
    if constexpr (std::floating_point<T>) {
        return wide ? FERRY_DOUBLE : FERRY_FLOAT;
    } else if constexpr (std::signed_integral<T>) {
        return wide ? FERRY_INT64 : FERRY_INT32;
    } else {
        return wide ? FERRY_UINT64 : FERRY_UINT32;
    }
}();

/// A view of the bytes of `value`. It copies nothing.
template <Plain T>
Bytes bytes_of(const T& value) {
    return std::as_bytes(std::span<const T, 1>{&value, 1});
}

namespace detail {
/// The bytes of an rvalue. The distinct type lets a call that borrows detect the temporary.
struct TemporaryBytes : Bytes, std::ranges::view_base {};
}  // namespace detail

/// The same for a temporary. A call that borrows treats the result as a temporary container.
template <Plain T>
detail::TemporaryBytes bytes_of(const T&& value) {
    return {bytes_of(value), {}};
}

/// How a put becomes remotely complete; see ferry_completion(7).
enum class RemoteCompletion : std::uint32_t {
    native = FERRY_REMOTE_NATIVE,
    by_construction = FERRY_REMOTE_BY_CONSTRUCTION,
    by_flush = FERRY_REMOTE_BY_FLUSH,
    by_get = FERRY_REMOTE_BY_GET,
    by_acknowledgement = FERRY_REMOTE_BY_ACKNOWLEDGEMENT,
    by_messages = FERRY_REMOTE_BY_MESSAGES,
};

/// How an operation travels, from Context::route(). Its strings are valid as long as the context.
struct Route {
    Path path;
    Locality locality;
    std::string_view component;
    std::string_view explanation;  ///< a line per component: why it won or lost
    RemoteCompletion remote_completion;
    bool needs_target;  ///< the operation may stall until the target progresses
};

/// A worker's traffic for one component, operation and protocol. Its strings are valid as long as the context. See
/// ferry_worker_counters(3).
struct Counter {
    std::string_view component;
    std::string_view operation;
    std::string_view protocol;
    std::uint64_t count;
    std::uint64_t bytes;
    std::uint64_t staged_bytes;  ///< bytes that were copied through a bounce buffer
    std::string_view device{};
};

}  // namespace ferry
