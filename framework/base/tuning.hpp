#pragma once

#include "base/capabilities.hpp"
#include "base/settings.hpp"

namespace ferry::base {

/// The protocol thresholds for one component. The component itself never sees these.
struct Tuning {
    std::uint64_t rdma_from = 0;
    std::uint64_t buffered_limit = 0;
    std::uint64_t stream_wait_ns = 0;
    // A bound besides max_send_size. With its headers, this much is one offloaded segment of TCP.
    std::uint64_t fragment_size = (64U << 10U) - 512;
    std::uint64_t runt_size = 0;
    bool in_order_128 = false;
    std::uint64_t packed_long = 0;
    std::uint64_t packed_supplied_long = 0;
    std::uint64_t device_eager_limit = 0;
};

/// Declares btl_<name>_runt_size and the other threshold parameters, and gives their values.
Tuning declare_tuning(mca::Registry& registry, const mca::Plugin& plugin, const Settings& settings);

/// Whether its puts and gets are copies by the caller's own processor, so that memory needs no pinning for it.
constexpr bool copies_by_processor(const Capabilities& capabilities) { return capabilities.key_size == 0; }

}  // namespace ferry::base
