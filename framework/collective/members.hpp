#pragma once

#include <map>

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
    /// The worker's like on each rank of the job. Where addresses are fetched, it needs only those of its neighbours.
    static Members all_ranks(const core::Worker& worker);

    [[nodiscard]] ferry_peer at(std::uint32_t place) { return peers_.empty() ? like_on(place) : peers_[place]; }

    std::uint32_t size = 0;
    std::uint32_t own_place = 0;
    /// Of the list. It does not depend on the ranks by which this process knows the members.
    std::uint64_t digest = 0;
    Order as_listed{{1, 0}};
    Order by_node{{1, 0}};

private:
    explicit Members(const core::Worker& worker) : worker_{&worker} {}

    ferry_peer like_on(std::uint32_t rank);

    const core::Worker* worker_;
    std::vector<ferry_peer> peers_;                       // by place; empty for all ranks, if addresses are fetched
    std::map<std::uint32_t, std::uint32_t> own_workers_;  // by rank: the index of that context's own worker
};

}  // namespace ferry::collective
