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

using Rank = std::uint32_t;
using Bytes = std::span<const std::byte>;
using Timeout = std::chrono::nanoseconds;

inline constexpr Timeout forever{FERRY_FOREVER};
inline constexpr std::size_t max_message = FERRY_MAX_MESSAGE;

/// One worker of one process; a bare rank means its first worker.
struct Peer {
    Rank rank;
    std::uint32_t worker;

    constexpr Peer(Rank of_rank, std::uint32_t its_worker = 0) : rank{of_rank}, worker{its_worker} {}
    constexpr Peer(ferry_peer peer) : rank{peer.rank}, worker{peer.worker} {}
    [[nodiscard]] constexpr ferry_peer native() const { return {rank, worker}; }
    friend constexpr bool operator==(Peer, Peer) = default;
};

enum class HandlerId : std::uint32_t {};
enum class MessageKind : std::uint32_t { one_way = FERRY_ONE_WAY, request = FERRY_REQUEST, reply = FERRY_REPLY };
enum class Complete : std::uint32_t { local = FERRY_COMPLETE_LOCAL, remote = FERRY_COMPLETE_REMOTE };
enum class Access : std::uint32_t {
    read = FERRY_ACCESS_READ,
    write = FERRY_ACCESS_WRITE,
    atomic = FERRY_ACCESS_ATOMIC
};
enum class Memory : std::uint32_t { host = FERRY_MEMORY_HOST, heap = FERRY_MEMORY_HEAP, device = FERRY_MEMORY_DEVICE };
enum class Threads : std::uint32_t { one_at_a_time = 0, any = FERRY_WORKER_LOCKED };
/// A CUstream or cudaStream_t. An operation that names one starts after the work that is queued there.
struct After {
    void* stream;
};

/// With host_only, the caller promises that no buffer is device memory, so the driver is never queried.
enum class Buffers : std::uint32_t { anywhere = 0, host_only = FERRY_WORKER_HOST_ONLY };
enum class Removal : std::uint32_t { in_order = FERRY_REMOVE_IN_ORDER, at_once = FERRY_REMOVE_AT_ONCE };
enum class PeerEvent : std::uint32_t {
    connected = FERRY_PEER_CONNECTED,
    left = FERRY_PEER_LEFT,
    failed = FERRY_PEER_FAILED
};
enum class LogLevel : std::uint32_t { warning = FERRY_LOG_WARNING, info = FERRY_LOG_INFO };
enum class Path : std::uint32_t {
    unavailable = FERRY_PATH_UNAVAILABLE,
    native = FERRY_PATH_NATIVE,
    emulated = FERRY_PATH_EMULATED
};

enum class Operation : std::uint32_t {
    send = FERRY_OP_SEND,
    put = FERRY_OP_PUT,
    get = FERRY_OP_GET,
    atomic = FERRY_OP_ATOMIC,
    fetching_atomic = FERRY_OP_FETCHING_ATOMIC,
};

enum class Locality : std::uint32_t {
    other_node = FERRY_OTHER_NODE,
    same_node = FERRY_SAME_NODE,
    same_package = FERRY_SAME_PACKAGE,
    same_cache = FERRY_SAME_CACHE,
    same_core = FERRY_SAME_CORE,
};

enum class Comparison : std::uint32_t {
    equal = FERRY_EQUAL,
    not_equal = FERRY_NOT_EQUAL,
    greater = FERRY_GREATER,
    greater_equal = FERRY_GREATER_EQUAL,
    less = FERRY_LESS,
    less_equal = FERRY_LESS_EQUAL,
};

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

template <class T>
concept AtomicWord = (std::integral<T> || std::floating_point<T>) && (sizeof(T) == 4 || sizeof(T) == 8);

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

template <Plain T>
Bytes bytes_of(const T& value) {
    return std::as_bytes(std::span<const T, 1>{&value, 1});
}

namespace detail {
/// The bytes of an rvalue. The distinct type lets a call that borrows detect the temporary.
struct TemporaryBytes : Bytes, std::ranges::view_base {};
}  // namespace detail

template <Plain T>
detail::TemporaryBytes bytes_of(const T&& value) {
    return {bytes_of(value), {}};
}

enum class RemoteCompletion : std::uint32_t {
    native = FERRY_REMOTE_NATIVE,
    by_construction = FERRY_REMOTE_BY_CONSTRUCTION,
    by_flush = FERRY_REMOTE_BY_FLUSH,
    by_get = FERRY_REMOTE_BY_GET,
    by_acknowledgement = FERRY_REMOTE_BY_ACKNOWLEDGEMENT,
    by_messages = FERRY_REMOTE_BY_MESSAGES,
};

/// Its strings, like a Counter's, are valid as long as the context.
struct Route {
    Path path;
    Locality locality;
    std::string_view component;
    std::string_view explanation;
    RemoteCompletion remote_completion;
    bool needs_target;  ///< it may stall until the target progresses
};

struct Counter {
    std::string_view component;
    std::string_view operation;
    std::string_view protocol;
    std::uint64_t count;
    std::uint64_t bytes;
    std::uint64_t staged_bytes;
    std::string_view device{};
};

}  // namespace ferry
