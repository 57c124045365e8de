#include "tools/check/pairs.hpp"

#include <algorithm>

namespace ferry::check {
namespace {

constexpr std::size_t most_pairs_between_nodes = 8;

void pair_nodes(const Node& one, const Node& other, Round& round) {
    const std::size_t count = std::min({one.ranks.size(), other.ranks.size(), most_pairs_between_nodes});
    for (std::size_t index = 0; index < count; ++index) {
        round.push_back({one.ranks[index], other.ranks[index], false});
    }
}

}  // namespace

std::vector<Round> plan_rounds(const std::vector<Node>& nodes) {
    Round within;
    Round between;
    Round odd_node;
    for (std::size_t index = 0; index < nodes.size(); ++index) {
        const Node& node = nodes[index];
        if (node.ranks.size() > 1) {
            within.push_back({node.ranks[0], node.ranks[1], true});
        }
        if (index % 2 == 1) {
            pair_nodes(nodes[index - 1], node, between);
        } else if (index != 0 && index + 1 == nodes.size()) {
            pair_nodes(nodes.front(), node, odd_node);
        }
    }
    std::vector<Round> rounds{within, between, odd_node};
    std::erase_if(rounds, [](const Round& round) { return round.empty(); });
    return rounds;
}

}  // namespace ferry::check
