#include "base/tuning.hpp"

namespace ferry::base {
namespace {

// ferry_performance(7) has the measurements behind these.
constexpr std::uint64_t usual_runt_size = 64 << 10;
constexpr std::uint64_t usual_buffered_limit = 256 << 10;
constexpr std::uint64_t usual_stream_wait_ns = 4000;
constexpr std::uint64_t usual_packed_long = 4012;  // GASNet's: what 4 KiB holds beside its largest header

Tuning default_tuning(const Capabilities& capabilities, const Settings& settings) {
    // Where software moves the data, the packets of a runt cost more than the round trip that they hide.
    const bool runts = (!copies_by_processor(capabilities) && capabilities.needs_target == 0) ||
                       settings.protocol == Protocol::runting_read;
    return {.rdma_from = copies_by_processor(capabilities) ? 64U << 10U : 0,
            .runt_size = runts ? usual_runt_size : 0,
            .packed_long = usual_packed_long};
}

}  // namespace

Tuning declare_tuning(mca::Registry& registry, const mca::Plugin& plugin, const Settings& settings) {
    const Capabilities capabilities = capabilities_of(plugin);
    Tuning tuning = default_tuning(capabilities, settings);
    const auto declare = [&]<class Number>(Number& field, const kit::Parameter& row, const char* variable = nullptr) {
        const std::string name = registry.declare(plugin.owner, row, std::to_string(field));
        if (variable != nullptr) {
            registry.fall_back_on(name, variable);
        }
        field = static_cast<Number>(registry.at(name).value.integer);
    };
    declare(tuning.rdma_from, {.name = "rdma_from",
                               .type = FERRY_PARAMETER_SIZE,
                               .level = 4,
                               .help = "A tagged message that is not eager is read or written from this size on, and "
                                       "streamed below it"});
    // A forced protocol applies wherever it can, so it turns these two off.
    const ferry_btl_operations& operations = operations_of(plugin);
    if (operations.room != nullptr) {
        tuning.buffered_limit = settings.protocol ? 0 : usual_buffered_limit;
        declare(tuning.buffered_limit,
                {.name = "buffered_limit",
                 .type = FERRY_PARAMETER_SIZE,
                 .level = 4,
                 .help = "Up to this size, a tagged message is eager too if there is room to send all of it at once"});
    }
    if (operations.room != nullptr && operations.copies_at_once != 0) {
        tuning.stream_wait_ns = settings.protocol ? 0 : usual_stream_wait_ns;
        tuning.fragment_size = FERRY_BTL_FRAGMENT_SIZE;
        declare(tuning.stream_wait_ns, {.name = "stream_wait_ns",
                                        .type = FERRY_PARAMETER_INT,
                                        .level = 5,
                                        .help = "How long a receiver waits for a sender to stream a large message, "
                                                "before it reads the message itself; 0 always reads"});
    }
    declare(tuning.runt_size, {.name = "runt_size",
                               .type = FERRY_PARAMETER_SIZE,
                               .level = 4,
                               .help = "Bytes per peer that may be sent eagerly while the receiver reads the rest of "
                                       "their messages; 0 turns runting off"});
    declare(tuning.in_order_128, {.name = "in_order_128",
                                  .type = FERRY_PARAMETER_BOOL,
                                  .level = 5,
                                  .help = "Split tagged messages only at multiples of 128 bytes, as LL128 needs"});
    declare(tuning.packed_long,
            {.name = "packedlong_limit",
             .type = FERRY_PARAMETER_SIZE,
             .level = 4,
             .help = "The largest Long that is packed with its header, up to 1M; a longer one goes by RDMA. 0 turns "
                     "packing off"},
            "GASNET_PACKEDLONG_LIMIT");
    tuning.packed_supplied_long = tuning.packed_long;
    declare(
        tuning.packed_supplied_long,
        {.name = "packedlong_alloc_limit",
         .type = FERRY_PARAMETER_SIZE,
         .level = 4,
         .help =
             "The largest negotiated Long that is packed in a buffer that ferry supplies. Its default is the value of "
             "packedlong_limit"},
        "GASNET_PACKEDLONG_ALLOC_LIMIT");
    if (((capabilities.put_memory | capabilities.get_memory) & kit::memory_bit(FERRY_MEMORY_DEVICE)) != 0) {
        declare(
            tuning.device_eager_limit,
            {.name = "cuda_eager_limit",
             .type = FERRY_PARAMETER_SIZE,
             .level = 4,
             .help =
                 "Up to this size, device memory is staged through the host, and tagged messages from it are eager; "
                 "0 means IPC or GPUDirect RDMA at every size"});
    }
    tuning.packed_long = std::min<std::uint64_t>(tuning.packed_long, FERRY_MAX_MESSAGE);
    tuning.packed_supplied_long = std::min<std::uint64_t>(tuning.packed_supplied_long, FERRY_MAX_MESSAGE);
    return tuning;
}

}  // namespace ferry::base
