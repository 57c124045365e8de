#pragma once

#include <span>
#include <vector>

#include <ferry/btl.h>

#include "support/topology.hpp"

namespace ferry::base {

/// The indices of the devices, the nearest to `processors` first and then the fastest. The processes of a node take
/// turns among equals.
std::vector<std::size_t> order_devices(const support::Topology& topology, std::span<const ferry_btl_device> devices,
                                       const support::Processors& processors, std::uint32_t local_rank);

}  // namespace ferry::base
