#pragma once

#include "collective/topology.hpp"
#include "core/core.hpp"

namespace ferry::collective {

/// A group's list of members, and this worker's neighbours among them.
class Members {
public:
    /// An order of the members. A member's place is its index in the list, and its position its index here.
    struct Order {
        [[nodiscard]] std::uint32_t place_at(std::uint32_t position) const {
            return places.empty() ? position : places[position];
        }
        [[nodiscard]] std::uint32_t position_of(std::uint32_t place) const;

        Topology topology;
        std::vector<std::uint32_t> places{};  // by position; empty if each is at its own
    };

    /// Throws unless they are known, distinct, and include this worker.
    Members(const core::Worker& worker, std::vector<ferry_peer> list);

    std::vector<ferry_peer> peers;  // by place
    std::uint32_t own_place = 0;
    /// Of the list. It does not depend on the ranks by which this process knows the members.
    std::uint64_t digest = 0;
    Order as_listed{{1, 0}};
    Order by_node{{1, 0}};
};

}  // namespace ferry::collective
