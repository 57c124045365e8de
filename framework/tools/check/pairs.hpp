// Which ranks are checked with each other.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace ferry::check {

struct Node {
    std::string name;
    std::vector<std::uint32_t> ranks;
};

struct Pair {
    std::uint32_t first;
    std::uint32_t second;
    bool shares_node;
};

/// Pairs that run at the same time. No rank is in two.
using Round = std::vector<Pair>;

/// Every node is checked within itself, if it has two ranks, and with another node. The ranks of a node may each use
/// another adapter, so several of them take part.
std::vector<Round> plan_rounds(const std::vector<Node>& nodes);

}  // namespace ferry::check
