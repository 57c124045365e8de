#pragma once

#include <span>
#include <vector>

#include <ferry/btl.h>

#include "support/topology.hpp"

namespace ferry::base {

/// The indices of the network devices, the fastest first, then the nearest to the GPU with that PCI address, if there
/// is one, and then the nearest to `processors`. Equal devices are rotated, so that the processes of a node spread over
/// them.
std::vector<std::size_t> order_devices(const support::Topology& topology, std::span<const ferry_btl_device> devices,
                                       const support::Processors& processors, std::uint32_t local_rank,
                                       const char* gpu = "");

}  // namespace ferry::base
