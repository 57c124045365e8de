// Helpers for accessing a region with the CPU: bounds and rights checks, short copies and atomics.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstring>
#include <type_traits>

#include <ferry/btl.h>

namespace ferry::kit {

/// Checks an access of `size` bytes at `offset`. `granted` and `needed` are ferry_access bits. Returns FERRY_DONE,
/// FERRY_ERR_OUT_OF_BOUNDS or FERRY_ERR_ACCESS, and sets no error text.
constexpr ferry_status check_access(std::uint64_t region_size, std::uint32_t granted, std::uint64_t offset,
                                    std::uint64_t size, std::uint32_t needed) {
    if (offset > region_size || size > region_size - offset) [[unlikely]] {
        return FERRY_ERR_OUT_OF_BOUNDS;
    }
    return (granted & needed) == needed ? FERRY_DONE : FERRY_ERR_ACCESS;
}

/// The most bytes that copy_short() takes.
inline constexpr std::size_t short_copy_limit = 64;

namespace detail {

// Both ends are read before either is written, so the ranges may overlap.
template <std::size_t Width>
[[gnu::always_inline]] inline void copy_ends(std::byte* to, const std::byte* from, std::size_t size) {
    struct Block {
        std::byte bytes[Width];  // NOLINT(*-avoid-c-arrays)
    } head, tail;
    std::memcpy(&head, from, Width);
    std::memcpy(&tail, from + size - Width, Width);
    std::memcpy(to, &head, Width);
    std::memcpy(to + size - Width, &tail, Width);
}

template <class T>
T combine(std::uint32_t op, T old, T operand) {
    if constexpr (std::is_integral_v<T>) {
        switch (op) {
            case FERRY_ATOMIC_AND: return old & operand;
            case FERRY_ATOMIC_OR: return old | operand;
            case FERRY_ATOMIC_XOR: return old ^ operand;
            case FERRY_ATOMIC_LAND: return old != 0 && operand != 0;
            case FERRY_ATOMIC_LOR: return old != 0 || operand != 0;
            case FERRY_ATOMIC_LXOR: return (old != 0) != (operand != 0);
            default: break;
        }
    }
    const bool replaces = op == FERRY_ATOMIC_MIN ? operand < old : operand > old;
    return replaces ? operand : old;
}

template <class T>
[[gnu::always_inline]] inline ferry_status apply_atomic(void* word, const ferry_atomic_args& atomic) {
    if (reinterpret_cast<std::uintptr_t>(word) % sizeof(T) != 0) [[unlikely]] {
        return FERRY_ERR_BAD_KEY;
    }
    const std::atomic_ref<T> target{*static_cast<T*>(word)};
    T operand;
    T old;
    std::memcpy(&operand, &atomic.operand, sizeof(T));
    if (atomic.op == FERRY_ATOMIC_ADD) {
        old = target.fetch_add(operand);
    } else if (atomic.op == FERRY_ATOMIC_SWAP) {
        old = target.exchange(operand);
    } else if (atomic.op == FERRY_ATOMIC_CSWAP) {
        std::memcpy(&old, &atomic.compare, sizeof(T));
        target.compare_exchange_strong(old, operand);
    } else {
        old = target.load();
        while (!target.compare_exchange_weak(old, combine(atomic.op, old, operand))) {
        }
    }
    if (atomic.result != nullptr) {
        std::memcpy(atomic.result, &old, sizeof(T));
    }
    return FERRY_DONE;
}

}  // namespace detail

/// An inlined memmove of at most short_copy_limit bytes.
[[gnu::always_inline]] inline void copy_short(void* destination, const void* source, std::size_t size) {
    auto* to = static_cast<std::byte*>(destination);
    const auto* from = static_cast<const std::byte*>(source);
    if (size - 8 <= 8) [[likely]] {
        detail::copy_ends<8>(to, from, size);
    } else if (size > 32) {
        detail::copy_ends<32>(to, from, size);
    } else if (size > 16) {
        detail::copy_ends<16>(to, from, size);
    } else if (size >= 4) {
        detail::copy_ends<4>(to, from, size);
    } else if (size >= 2) {
        detail::copy_ends<2>(to, from, size);
    } else if (size == 1) {
        *to = *from;
    }
}

/// The size in bytes of a ferry_atomic_type: 4 or 8.
constexpr std::size_t atomic_width(std::uint32_t type) {
    constexpr unsigned wide = 1U << FERRY_INT64 | 1U << FERRY_UINT64 | 1U << FERRY_DOUBLE;
    return std::size_t{4} << (wide >> type % 32 & 1U);
}

/// Applies an atomic to `word` with the CPU, and stores the old value at atomic.result unless that is null. The
/// operation and the type are not checked. Returns FERRY_DONE, or FERRY_ERR_BAD_KEY if the word is misaligned.
inline ferry_status apply_atomic(void* word, const ferry_atomic_args& atomic) {
    switch (atomic.type) {
        case FERRY_INT32: return detail::apply_atomic<std::int32_t>(word, atomic);
        case FERRY_UINT32: return detail::apply_atomic<std::uint32_t>(word, atomic);
        case FERRY_INT64: return detail::apply_atomic<std::int64_t>(word, atomic);
        case FERRY_UINT64: return detail::apply_atomic<std::uint64_t>(word, atomic);
        case FERRY_FLOAT: return detail::apply_atomic<float>(word, atomic);
        default: return detail::apply_atomic<double>(word, atomic);
    }
}

/// The fence after a put that the CPU has copied. `flags` is that of the ferry_btl_access. Remote completion takes a
/// full fence, which makes the stores visible to all. Local completion only orders them before later stores, which
/// costs nothing on x86.
inline void complete_stores(std::uint32_t flags) {
    if ((flags & FERRY_COMPLETE_REMOTE) != 0) {
        std::atomic_thread_fence(std::memory_order_seq_cst);
    } else {
        std::atomic_thread_fence(std::memory_order_release);
    }
}

/// The fence after a get that the CPU has copied, so that a later get sees nothing older.
inline void complete_loads() { std::atomic_thread_fence(std::memory_order_acquire); }

}  // namespace ferry::kit
