#include "base/capabilities.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "support/error.hpp"

namespace ferry::base {
namespace {

using support::error;

// The last seven mean nothing to ferry, but stand in files that were written for Open MPI.
constexpr auto flags = std::to_array<ferry_enumerator>({
    {"send", FERRY_BTL_SEND},
    {"put", FERRY_BTL_PUT},
    {"get", FERRY_BTL_GET},
    {"atomics", FERRY_BTL_ATOMICS},
    {"fetching-atomics", FERRY_BTL_FETCHING_ATOMICS},

    {"rdma-remote-completion", FERRY_BTL_RDMA_REMOTE_COMPLETION},
    {"inplace", 0x8},
    {"need-ack", 0x10},
    {"need-csum", 0x20},
    {"hetero-rdma", 0x100},
    {"signaled", 0x4000},
    {"static", 0x20000},
    {"rdma-flush", 0x80000},
});

constexpr auto atomic_flags = std::to_array<ferry_enumerator>({
    {"add", FERRY_BTL_ATOMIC_ADD},
    {"and", FERRY_BTL_ATOMIC_AND},
    {"or", FERRY_BTL_ATOMIC_OR},
    {"xor", FERRY_BTL_ATOMIC_XOR},
    {"land", FERRY_BTL_ATOMIC_LAND},
    {"lor", FERRY_BTL_ATOMIC_LOR},
    {"lxor", FERRY_BTL_ATOMIC_LXOR},
    {"swap", FERRY_BTL_ATOMIC_SWAP},
    {"min", FERRY_BTL_ATOMIC_MIN},
    {"max", FERRY_BTL_ATOMIC_MAX},
    {"32bit", FERRY_BTL_ATOMIC_32BIT},
    {"float", FERRY_BTL_ATOMIC_FLOAT},
    {"compare-and-swap", FERRY_BTL_ATOMIC_CSWAP},
    {"global", FERRY_BTL_ATOMIC_GLOBAL},
});

constexpr auto orderings = std::to_array<ferry_enumerator>({
    {"put-after-put", FERRY_BTL_PUT_AFTER_PUT},
    {"get-after-put", FERRY_BTL_GET_AFTER_PUT},
    {"send-after-put", FERRY_BTL_SEND_AFTER_PUT},
    {"flush-after-put", FERRY_BTL_FLUSH_AFTER_PUT},
});

constexpr std::int64_t largest_size = std::int64_t{1} << 40U;

void require(bool holds, const char* problem) {
    if (!holds) {
        throw Error{FERRY_ERR_CONFIGURATION, problem};
    }
}

void validate(const mca::Plugin& plugin) {
    const ferry_btl_operations table = operations_of(plugin);
    require(table.capabilities != nullptr && table.reach <= FERRY_BTL_NETWORK,
            "its table lacks capabilities or a valid reach");
    require(table.open && table.close && table.address && table.attach && table.detach && table.open_port &&
                table.close_port && table.connect && table.progress,
            "its table lacks a function that every component needs");
    require((table.arm == nullptr) == (table.descriptor == nullptr), "it has only one of arm and descriptor");
    require((table.register_memory == nullptr) == (table.deregister_memory == nullptr),
            "it has only one of register_memory and deregister_memory");
    check_promises(table, capabilities_of(plugin));
}

std::uint64_t tighter(std::uint64_t a, std::uint64_t b) { return a == 0 || b == 0 ? a + b : std::min(a, b); }

}  // namespace

std::span<const ferry_enumerator> flag_names() { return flags; }
std::span<const ferry_enumerator> atomic_flag_names() { return atomic_flags; }

const mca::PluginKind& btl_kind() {
    static constexpr auto aliases = std::to_array<mca::Alias>({{"ugni-emulated", "ugni"}});
    static constexpr mca::PluginKind kind{"btl", validate, aliases};
    return kind;
}

ferry_btl_operations operations_of(const mca::Plugin& plugin) {
    return *static_cast<const ferry_btl_operations*>(plugin.table.operations);
}

Capabilities capabilities_of(const mca::Plugin& plugin) { return *operations_of(plugin).capabilities; }

void check_promises(const ferry_btl_operations& operations, const Capabilities& capabilities) {
    const auto promise = [&](ferry_btl_flag flag, bool kept, const char* functions) {
        if (kit::flags_of(capabilities).has(flag) && !kept) {
            throw error(FERRY_ERR_CONFIGURATION, "it claims the flag {} but lacks {}", mca::format_flags(flags, flag),
                        functions);
        }
    };
    promise(FERRY_BTL_SEND, operations.send && operations.sendv && operations.reserve && operations.commit,
            "one of the functions send, sendv, reserve and commit");
    promise(FERRY_BTL_PUT, operations.put != nullptr, "the function put");
    promise(FERRY_BTL_GET, operations.get != nullptr, "the function get");
    promise(FERRY_BTL_ATOMICS, operations.atomic != nullptr, "the function atomic");
    promise(FERRY_BTL_FETCHING_ATOMICS, operations.atomic != nullptr, "the function atomic");
    require((capabilities.orderings & FERRY_BTL_FLUSH_AFTER_PUT) == 0 || operations.flush != nullptr,
            "it claims flush-after-put but lacks the function flush");
    promise(FERRY_BTL_SEND, capabilities.max_send_size >= FERRY_BTL_MIN_SEND_SIZE, "room for messages of 64 bytes");
    require(std::popcount(capabilities.put_alignment) <= 1 && std::popcount(capabilities.get_alignment) <= 1,
            "its alignments are not powers of two");
    require(capabilities.key_size <= FERRY_BTL_KEY_DATA, "its key_size exceeds FERRY_BTL_KEY_DATA");
}

Capabilities declare_capabilities(mca::Registry& registry, const mca::Plugin& plugin) {
    const Capabilities declared = capabilities_of(plugin);
    Capabilities capabilities = declared;
    capabilities.max_send_size =
        std::clamp<std::uint64_t>(capabilities.max_send_size, FERRY_BTL_MIN_SEND_SIZE, largest_size);

    const auto declare = [&]<class Number>(Number& field, const kit::Parameter& row) {
        const bool is_set = row.type == FERRY_PARAMETER_FLAGS;
        const std::string text =
            is_set ? mca::format_flags(row.enumerators, static_cast<std::int64_t>(field)) : std::to_string(field);
        const std::string name = registry.declare(plugin.owner, row, text);
        if (is_set) {
            registry.restrict_to_default(name);
        }
        field = static_cast<Number>(registry.at(name).value.integer);
    };
    declare(capabilities.flags,
            {.name = "flags",
             .type = FERRY_PARAMETER_FLAGS,
             .level = 5,
             .enumerators = flags,
             .help = "What the component does natively. A setting can only remove flags, and ferry emulates those"});
    declare(
        capabilities.atomic_flags,
        {.name = "atomic_flags",
         .type = FERRY_PARAMETER_FLAGS,
         .level = 5,
         .enumerators = atomic_flags,
         .help =
             "The component's native atomics; global means coherent with the CPU's. A setting can only remove some"});
    declare(capabilities.orderings,
            {.name = "orderings",
             .type = FERRY_PARAMETER_FLAGS,
             .level = 8,
             .enumerators = orderings,
             .help = "The operations that the component orders behind earlier puts. A setting can only remove some"});
    declare(capabilities.exclusivity,
            {.name = "exclusivity",
             .type = FERRY_PARAMETER_INT,
             .level = 7,
             .maximum = UINT32_MAX,
             .help = "The component's priority. Of those that reach a peer, the highest is chosen"});
    declare(capabilities.eager_limit,
            {.name = "eager_limit",
             .type = FERRY_PARAMETER_SIZE,
             .level = 4,
             .help = "A longer active message is fragmented, and a longer tagged one goes by rendezvous"});
    declare(capabilities.max_send_size,
            {.name = "max_send_size",
             .type = FERRY_PARAMETER_SIZE,
             .level = 4,
             .minimum = FERRY_BTL_MIN_SEND_SIZE,
             .maximum = largest_size,
             .help = "The largest piece of a message, if the component's buffers allow that much"});
    declare(capabilities.put_limit, {.name = "put_limit",
                                     .type = FERRY_PARAMETER_SIZE,
                                     .level = 4,
                                     .help = "A longer put is split; 0 leaves that to the component"});
    declare(capabilities.get_limit, {.name = "get_limit",
                                     .type = FERRY_PARAMETER_SIZE,
                                     .level = 4,
                                     .help = "A longer get is split; 0 leaves that to the component"});
    declare(capabilities.latency,
            {.name = "latency",
             .type = FERRY_PARAMETER_INT,
             .level = 5,
             .maximum = UINT32_MAX,
             .help = "Latency in microseconds. Between equal exclusivities, the lower is chosen"});
    declare(capabilities.bandwidth,
            {.name = "bandwidth",
             .type = FERRY_PARAMETER_INT,
             .level = 5,
             .maximum = UINT32_MAX,
             .help = "Bandwidth in Mbit/s. Between equal exclusivities and latencies, the higher is chosen"});
    capabilities.put_limit = tighter(capabilities.put_limit, declared.put_limit);
    capabilities.get_limit = tighter(capabilities.get_limit, declared.get_limit);
    return capabilities;
}

Capabilities normalized(Capabilities capabilities) {
    capabilities.max_send_size = std::max<std::uint64_t>(capabilities.max_send_size, FERRY_BTL_MIN_SEND_SIZE);
    capabilities.eager_limit = std::min(capabilities.eager_limit, capabilities.max_send_size);
    return capabilities;
}

Capabilities shared_by(Capabilities own, const Capabilities& other) {
    own.flags &= other.flags | FERRY_BTL_RDMA_REMOTE_COMPLETION;
    own.atomic_flags &= other.atomic_flags;
    for (std::size_t type = 0; type < FERRY_ATOMIC_TYPES; ++type) {
        own.atomic_gaps[type] |= other.atomic_gaps[type];
    }
    own.put_memory &= other.put_memory;
    own.get_memory &= other.get_memory;
    own.atomic_memory &= other.atomic_memory;
    own.max_send_size = std::min(own.max_send_size, other.max_send_size);
    own.eager_limit = std::min(own.eager_limit, other.eager_limit);
    own.put_limit = tighter(own.put_limit, other.put_limit);
    own.get_limit = tighter(own.get_limit, other.get_limit);
    own.bandwidth = static_cast<std::uint32_t>(tighter(own.bandwidth, other.bandwidth));
    return normalized(own);
}

}  // namespace ferry::base
