// What follows from a set of capabilities: which operations are native, and how puts become remotely complete.
#pragma once

#include <array>

#include <ferry/ferry.h>

#include "base/base.hpp"

namespace ferry::wireup {

using base::Capabilities;

/// For each ferry_atomic_type, 1 << op for each operation.
using AtomicSet = std::array<std::uint16_t, FERRY_ATOMIC_TYPES>;

inline constexpr std::uint16_t integer_atomics = (1U << FERRY_ATOMIC_OPS) - 1;
inline constexpr std::uint16_t float_atomics =
    1U << FERRY_ATOMIC_ADD | 1U << FERRY_ATOMIC_SWAP | 1U << FERRY_ATOMIC_MIN | 1U << FERRY_ATOMIC_MAX;
inline constexpr AtomicSet valid_atomics{integer_atomics, integer_atomics, integer_atomics,
                                         integer_atomics, float_atomics,   float_atomics};

constexpr bool has(const AtomicSet& set, const ferry_atomic_args& atomic) {
    return atomic.type < FERRY_ATOMIC_TYPES && atomic.op < FERRY_ATOMIC_OPS &&
           (set[atomic.type] >> atomic.op & 1U) != 0;
}

/// The operations that take one module call or one request, with no splitting or registration. By default, none.
struct FastPaths {
    struct Sizes {
        std::uint64_t native_up_to = 0;
        std::uint64_t emulated_up_to = 0;
    };

    struct ForMemory {
        Sizes put;
        Sizes get;
        AtomicSet native_atomics{};
        bool emulates_all_atomics = false;  // in the CPU's domain
    };

    [[nodiscard]] const ForMemory& of(const ferry_btl_key& key) const {
        return by_kind[key.memory_kind % by_kind.size()];
    }

    std::array<ForMemory, 4> by_kind{};
    std::uint8_t slow_keys = FERRY_BTL_ACCESS_UNPINNED;  // bits of `access`
};

/// The limits of a module's puts, or of its gets.
struct TransferLimits {
    std::uint32_t memory = 0;  // the kinds for which it is native
    std::uint64_t limit = 0;
    std::uint64_t alignment = 1;
    std::uint64_t registers_from = 0;

    struct Piece {
        bool native;
        std::uint64_t length;
    };

    [[nodiscard]] bool reaches(std::uint32_t kind) const {
        return kind < FERRY_MEMORY_KINDS && (memory & kit::memory_bit(kind)) != 0;
    }

    /// The first piece of a transfer, and whether alignment lets it go natively. The caller applies `limit`.
    [[nodiscard]] Piece first_piece(std::uint64_t remote, const void* local, std::uint64_t size) const;
};

struct EndpointConfig {
    /// `is_late` says that the peer's module lacks the regions that were registered before it was opened.
    explicit EndpointConfig(const Capabilities& given, bool has_flush_target = true, bool is_late = false);

    [[nodiscard]] bool has(kit::BtlFlags flags) const { return kit::flags_of(capabilities).has(flags); }
    [[nodiscard]] bool has_flush() const { return (capabilities.orderings & FERRY_BTL_FLUSH_AFTER_PUT) != 0; }
    [[nodiscard]] bool messages_follow_puts() const;
    [[nodiscard]] bool can_use(const ferry_btl_key& key) const { return (key.access & unusable_keys) == 0; }
    /// Whether it copies from device to device.
    [[nodiscard]] bool shares_devices() const {
        return put.reaches(FERRY_MEMORY_DEVICE) || get.reaches(FERRY_MEMORY_DEVICE);
    }
    /// Whether it does so through a NIC, with which both ends must be registered.
    [[nodiscard]] bool has_gpudirect() const { return shares_devices() && capabilities.key_size != 0; }
    [[nodiscard]] bool has_ipc() const { return shares_devices() && capabilities.key_size == 0; }
    [[nodiscard]] bool atomics_coherent_with_cpu() const {
        return kit::atomic_flags_of(capabilities).has(FERRY_BTL_ATOMIC_GLOBAL);
    }
    /// Whether a native put or non-fetching atomic can be made remotely complete at all.
    [[nodiscard]] bool can_complete_remotely() const {
        return remote != FERRY_REMOTE_BY_MESSAGES && remote != FERRY_REMOTE_BY_CONSTRUCTION;
    }
    /// Whether it has atomics for that memory, leaving aside their domain.
    [[nodiscard]] bool has_atomics(std::uint32_t kind, bool fetching) const;
    /// Whether it has the fetching form of every atomic that the region declares.
    [[nodiscard]] bool covers(const ferry_btl_key& key) const;

    /// Whether the two differ at most in speed, and in the size of their pieces of a transfer.
    [[nodiscard]] bool interchangeable_with(const EndpointConfig& other) const;

    /// For a region in the CPU's atomic domain.
    [[nodiscard]] ferry_path path(std::uint32_t operation, std::uint32_t kind) const;

    Capabilities capabilities;
    ferry_remote_completion remote;
    std::uint8_t unusable_keys;  // bits of `access`
    TransferLimits put;
    TransferLimits get;
    AtomicSet atomics{};
    FastPaths fast_paths{};
};

const char* describe(ferry_remote_completion remote);
const char* describe(ferry_path path);
/// How the module moves data between devices, with the capabilities that it has in common with a peer, or why not.
std::string describe_device_path(const base::Module& module, const EndpointConfig& config);

}  // namespace ferry::wireup
