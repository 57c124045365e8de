#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace ferry::collective {

/// Consecutive positions. Each part of a Topology's tree is one, and is led by its first.
struct Span {
    [[nodiscard]] bool holds(std::uint32_t position) const { return begin <= position && position < end; }

    std::uint32_t begin;
    std::uint32_t end;
};

/// One member's place in a collective. Data goes up a binomial tree to a leader, the leaders exchange it by recursive
/// doubling, and the result comes down again. Their number is a power of two, so a few lead two nodes.
struct Topology {
    struct Exchange {
        std::uint32_t partner;
        Span ours;  // whose data this member has before it
        Span theirs;
    };

    /// `nodes` has the first position of each node, in ascending order. Without it, each member counts as a node.
    Topology(std::uint32_t size, std::uint32_t own_position, std::span<const std::uint32_t> nodes = {});

    [[nodiscard]] std::vector<std::uint32_t> neighbours() const;

    Span subtree;
    std::vector<Span> children;  // in ascending order
    std::optional<std::uint32_t> parent;
    std::vector<Exchange> exchanges;  // only for a leader
};

}  // namespace ferry::collective
