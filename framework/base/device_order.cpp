#include "base/device_order.hpp"

#include <algorithm>
#include <numeric>
#include <tuple>

namespace ferry::base {
namespace {

using support::Processors;

// Smaller is better.
auto distance_of(const std::optional<Processors>& near, const Processors& own, std::uint32_t bandwidth,
                 std::size_t from_gpu) {
    const std::size_t shared =
        near ? static_cast<std::size_t>(std::ranges::count_if(own, [&](unsigned each) { return near->contains(each); }))
             : 0;
    // Of two parts of the machine that both hold the process, the smaller is the nearer.
    const std::size_t extent = near && shared == own.size() ? near->size() : 0;
    return std::tuple{~bandwidth, from_gpu, !near, ~shared, extent};
}

// The rotation for this process. Launchers often place ranks on packages round-robin, so all ranks near a device may
// have even local ranks. A bound process therefore uses its position among the cores near the device.
std::size_t turn_of(const support::Topology& topology, const std::optional<Processors>& near, const Processors& own,
                    std::uint32_t local_rank) {
    if (!near || !std::ranges::includes(*near, own)) {
        return local_rank;
    }
    const std::vector<Processors> cores = topology.cores(*near);
    const std::size_t own_cores = topology.cores(own).size();
    if (own_cores == 0 || 2 * own_cores > cores.size()) {
        return local_rank;
    }
    const auto first = std::ranges::find_if(cores, [&](const Processors& core) { return core.contains(*own.begin()); });
    return static_cast<std::size_t>(first - cores.begin()) / own_cores;
}

}  // namespace

std::vector<std::size_t> order_devices(const support::Topology& topology, std::span<const ferry_btl_device> devices,
                                       const Processors& processors, std::uint32_t local_rank, const char* gpu) {
    std::vector<std::optional<Processors>> near;
    std::vector<std::size_t> from_gpu;
    for (const ferry_btl_device& device : devices) {
        near.push_back(topology.processors_near(device.pci, device.name));
        from_gpu.push_back(topology.pci_distance(gpu, device.pci, device.name));
    }
    const auto distance = [&](std::size_t index) {
        return distance_of(near[index], processors, devices[index].bandwidth, from_gpu[index]);
    };
    std::vector<std::size_t> order(devices.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](std::size_t index) { return std::pair{distance(index), index}; });
    for (auto first = order.begin(); first != order.end();) {
        const auto last = std::ranges::upper_bound(first, order.end(), distance(*first), {}, distance);
        const auto turn = static_cast<std::ptrdiff_t>(turn_of(topology, near[*first], processors, local_rank));
        std::rotate(first, first + turn % (last - first), last);
        first = last;
    }
    return order;
}

}  // namespace ferry::base
