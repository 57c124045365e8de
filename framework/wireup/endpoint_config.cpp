#include "wireup/endpoint_config.hpp"

#include <algorithm>

#include "memory/regions.hpp"

namespace ferry::wireup {
namespace {

constexpr std::array<ferry_btl_atomic_flag, FERRY_ATOMIC_OPS> flag_of_op{
    FERRY_BTL_ATOMIC_ADD,  FERRY_BTL_ATOMIC_AND, FERRY_BTL_ATOMIC_OR,   FERRY_BTL_ATOMIC_XOR,
    FERRY_BTL_ATOMIC_LAND, FERRY_BTL_ATOMIC_LOR, FERRY_BTL_ATOMIC_LXOR, FERRY_BTL_ATOMIC_SWAP,
    FERRY_BTL_ATOMIC_MIN,  FERRY_BTL_ATOMIC_MAX, FERRY_BTL_ATOMIC_CSWAP};

// So much data fits any module's packet, beside the request that carries it.
constexpr std::uint64_t bytes_that_always_fit = FERRY_BTL_MIN_SEND_SIZE / 2;

AtomicSet atomics_of(const Capabilities& capabilities) {
    const kit::AtomicFlags flags = kit::atomic_flags_of(capabilities);
    unsigned ops = 0;
    for (std::size_t op = 0; op < flag_of_op.size(); ++op) {
        ops |= flags.has(flag_of_op.at(op)) ? 1U << op : 0U;
    }
    AtomicSet set{};
    for (std::uint32_t type = 0; type < set.size(); ++type) {
        if ((kit::atomic_width(type) == 8 || flags.has(FERRY_BTL_ATOMIC_32BIT)) &&
            (type < FERRY_FLOAT || flags.has(FERRY_BTL_ATOMIC_FLOAT))) {
            set.at(type) =
                static_cast<std::uint16_t>(ops & valid_atomics.at(type) & ~unsigned{capabilities.atomic_gaps[type]});
        }
    }
    return set;
}

bool orders_messages_after_puts(const Capabilities& capabilities) {
    // Without send, a message is itself a put.
    return (capabilities.orderings & (kit::flags_of(capabilities).has(FERRY_BTL_SEND) ? FERRY_BTL_SEND_AFTER_PUT
                                                                                      : FERRY_BTL_PUT_AFTER_PUT)) != 0;
}

// The first way that applies, in the order of the table in ferry_completion(7).
ferry_remote_completion remote_completion_of(const Capabilities& capabilities, bool has_flush_target) {
    const kit::BtlFlags flags = kit::flags_of(capabilities);
    if (!flags.has(FERRY_BTL_PUT) && !flags.has(FERRY_BTL_ATOMICS)) {
        return flags.has(FERRY_BTL_GET) ? FERRY_REMOTE_BY_MESSAGES : FERRY_REMOTE_BY_CONSTRUCTION;
    }
    if (flags.has(FERRY_BTL_RDMA_REMOTE_COMPLETION)) {
        return FERRY_REMOTE_NATIVE;
    }
    if ((capabilities.orderings & FERRY_BTL_FLUSH_AFTER_PUT) != 0) {
        return FERRY_REMOTE_BY_FLUSH;
    }
    const bool gets_flush_target = flags.has(FERRY_BTL_GET) &&
                                   (capabilities.get_memory & kit::memory_bit(FERRY_MEMORY_HEAP)) != 0 &&
                                   capabilities.get_alignment <= 64;
    if (gets_flush_target && has_flush_target && (capabilities.orderings & FERRY_BTL_GET_AFTER_PUT) != 0) {
        return FERRY_REMOTE_BY_GET;
    }
    return orders_messages_after_puts(capabilities) ? FERRY_REMOTE_BY_ACKNOWLEDGEMENT : FERRY_REMOTE_BY_MESSAGES;
}

TransferLimits limits_of(bool native, std::uint32_t memory, std::uint64_t limit, std::uint32_t given_alignment,
                         std::uint64_t registers_from) {
    const std::uint64_t alignment = std::max(given_alignment, 1U);
    limit = (limit != 0 ? limit : UINT64_MAX) & ~(alignment - 1);
    return {native && limit != 0 ? memory : 0, limit, alignment, registers_from != 0 ? registers_from : UINT64_MAX};
}

std::uint64_t fast_path_limit(const TransferLimits& limits, std::uint32_t kind) {
    return limits.reaches(kind) && limits.alignment == 1 ? std::min(limits.limit, limits.registers_from - 1) : 0;
}

}  // namespace

TransferLimits::Piece TransferLimits::first_piece(std::uint64_t remote, const void* local, std::uint64_t size) const {
    const std::uint64_t mask = alignment - 1;
    if (((remote ^ reinterpret_cast<std::uintptr_t>(local)) & mask) != 0 || size < alignment) {
        return {false, size};
    }
    if (const std::uint64_t head = -remote & mask; head != 0) {
        return {false, head};
    }
    return {true, size & ~mask};
}

EndpointConfig::EndpointConfig(const Capabilities& given, bool has_flush_target, bool is_late)
    : capabilities{given},
      remote{remote_completion_of(given, has_flush_target)},
      unusable_keys{static_cast<std::uint8_t>((given.key_size != 0 ? FERRY_BTL_ACCESS_UNPINNED : 0) |
                                              (is_late ? FERRY_BTL_ACCESS_EARLY : 0))},
      // Puts that no flush could complete remotely are emulated, even for a caller who asks only for local completion.
      put{limits_of(has(FERRY_BTL_PUT) && can_complete_remotely(), given.put_memory, given.put_limit,
                    given.put_alignment, given.put_registers_from)},
      get{limits_of(has(FERRY_BTL_GET), given.get_memory, given.get_limit, given.get_alignment,
                    given.get_registers_from)},
      atomics{atomics_of(given)} {
    fast_paths.slow_keys |= unusable_keys;
    const bool both_levels = has(FERRY_BTL_RDMA_REMOTE_COMPLETION) && has_flush();
    for (std::uint32_t kind = 0; kind < FERRY_MEMORY_DEVICE; ++kind) {
        FastPaths::ForMemory& fast = fast_paths.by_kind.at(kind);
        fast.put = {both_levels ? fast_path_limit(put, kind) : 0, put.reaches(kind) ? 0 : bytes_that_always_fit};
        fast.emulates_all_atomics = path(FERRY_OP_ATOMIC, kind) == FERRY_PATH_EMULATED;
        fast.get = {fast_path_limit(get, kind), get.reaches(kind) ? 0 : bytes_that_always_fit};
        if (both_levels && has(FERRY_BTL_ATOMICS) && has_atomics(kind, true) && atomics_coherent_with_cpu()) {
            fast.native_atomics = atomics;
        }
    }
    fast_paths.by_kind.at(memory::named_kind) = {{0, bytes_that_always_fit}, {0, bytes_that_always_fit}, {}, true};
}

bool EndpointConfig::messages_follow_puts() const { return orders_messages_after_puts(capabilities); }

bool EndpointConfig::has_atomics(std::uint32_t kind, bool fetching) const {
    return kind < FERRY_MEMORY_KINDS && (capabilities.atomic_memory & kit::memory_bit(kind)) != 0 &&
           atomics != AtomicSet{} &&
           (has(FERRY_BTL_FETCHING_ATOMICS) || (!fetching && has(FERRY_BTL_ATOMICS) && can_complete_remotely()));
}

bool EndpointConfig::covers(const ferry_btl_key& key) const {
    for (std::size_t type = 0; type < atomics.size(); ++type) {
        if ((key.atomic_types >> type & 1U) != 0 &&
            (key.atomic_ops & valid_atomics.at(type) & ~atomics.at(type)) != 0) {
            return false;
        }
    }
    return has_atomics(key.memory_kind, true);
}

bool EndpointConfig::interchangeable_with(const EndpointConfig& other) const {
    const auto semantics = [](const EndpointConfig& config) {
        const Capabilities& own = config.capabilities;
        return std::tuple{own.flags,         own.orderings,        own.max_send_size,
                          own.eager_limit,   config.remote,        config.put.memory,
                          config.get.memory, config.put.alignment, config.get.alignment};
    };
    return semantics(*this) == semantics(other);
}

ferry_path EndpointConfig::path(std::uint32_t operation, std::uint32_t kind) const {
    if (kind == FERRY_MEMORY_DEVICE && operation >= FERRY_OP_ATOMIC) {
        return FERRY_PATH_UNAVAILABLE;
    }
    const auto native_if = [](bool native) { return native ? FERRY_PATH_NATIVE : FERRY_PATH_EMULATED; };
    switch (operation) {
        case FERRY_OP_SEND: return native_if(kind == FERRY_MEMORY_DEVICE ? shares_devices() : has(FERRY_BTL_SEND));
        case FERRY_OP_PUT: return native_if(put.reaches(kind));
        case FERRY_OP_GET: return native_if(get.reaches(kind));
        default:
            return native_if(atomics_coherent_with_cpu() && has_atomics(kind, operation == FERRY_OP_FETCHING_ATOMIC));
    }
}

const char* describe(ferry_remote_completion remote) {
    constexpr std::array words{"native",
                               "by construction",
                               "on request, by a flush",
                               "on request, by a get behind the put",
                               "on request, by an acknowledgement behind the put",
                               "on request, by sending the data as messages"};
    return words.at(remote);
}

std::string describe_device_path(const base::Module& module, const EndpointConfig& config) {
    if (config.shares_devices()) {
        return config.has_ipc() ? "CUDA IPC" : "GPUDirect RDMA";
    }
    return "staged through the host, because " + (!module.why_staged.empty() ? module.why_staged
                                                  : EndpointConfig{module.capabilities}.shares_devices()
                                                      ? "the peer's " + module.component + " reaches only host memory"
                                                      : module.component + " reaches only host memory");
}

const char* describe(ferry_path path) {
    constexpr std::array words{"unavailable", "native", "emulated"};
    return words.at(path);
}

}  // namespace ferry::wireup
