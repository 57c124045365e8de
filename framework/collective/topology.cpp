#include "collective/topology.hpp"

#include <algorithm>
#include <bit>

namespace ferry::collective {

Topology::Topology(std::uint32_t size, std::uint32_t own_position, std::span<const std::uint32_t> nodes)
    : subtree{own_position, own_position + 1} {
    const auto count = nodes.empty() ? size : static_cast<std::uint32_t>(nodes.size());
    const auto start_of = [&](std::uint32_t node) { return node >= count ? size : nodes.empty() ? node : nodes[node]; };
    const auto node =
        nodes.empty() ? own_position
                      : static_cast<std::uint32_t>(std::ranges::upper_bound(nodes, own_position) - nodes.begin() - 1);

    const std::uint32_t index = own_position - start_of(node);
    for (std::uint32_t step = 1; (index & step) == 0 && own_position + step < start_of(node + 1); step *= 2) {
        children.push_back({own_position + step, std::min(own_position + 2 * step, start_of(node + 1))});
    }

    // The first nodes pair up, until a power of two is left.
    const std::uint32_t leaders = std::bit_floor(count);
    const std::uint32_t pairs = count - leaders;
    if (index != 0) {
        parent = start_of(node) + (index & (index - 1));
    } else if (node < 2 * pairs && node % 2 != 0) {
        parent = start_of(node - 1);
    } else if (node < 2 * pairs) {
        children.push_back({start_of(node + 1), start_of(node + 2)});
    }
    subtree.end = children.empty() ? subtree.end : children.back().end;

    const auto position_of = [&](std::uint32_t leader) { return start_of(leader + std::min(leader, pairs)); };
    const std::uint32_t leader = node < 2 * pairs ? node / 2 : node - pairs;
    for (std::uint32_t step = 1; !parent && step < leaders; step *= 2) {
        const auto covered_by = [&](std::uint32_t one) {
            return Span{position_of(one & ~(step - 1)), position_of((one & ~(step - 1)) + step)};
        };
        exchanges.push_back({position_of(leader ^ step), covered_by(leader), covered_by(leader ^ step)});
    }
}

std::vector<std::uint32_t> Topology::neighbours() const {
    std::vector<std::uint32_t> all;
    std::ranges::transform(children, std::back_inserter(all), &Span::begin);
    std::ranges::transform(exchanges, std::back_inserter(all), &Exchange::partner);
    if (parent) {
        all.push_back(*parent);
    }
    return all;
}

}  // namespace ferry::collective
