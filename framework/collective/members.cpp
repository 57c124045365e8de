#include "collective/members.hpp"

#include <map>
#include <numeric>
#include <set>

#include "support/packing.hpp"
#include "support/text.hpp"

namespace ferry::collective {

using support::error;

std::uint32_t Members::Order::position_of(std::uint32_t place) const {
    return places.empty() ? place : static_cast<std::uint32_t>(std::ranges::find(places, place) - places.begin());
}

Members::Members(const core::Worker& worker, std::vector<ferry_peer> list) : peers{std::move(list)} {
    const wireup::Directory& directory = worker.resources.directory;
    const auto size = static_cast<std::uint32_t>(peers.size());
    std::set<std::pair<std::uint32_t, std::uint32_t>> seen;
    std::map<std::uint64_t, std::uint32_t> node_numbers;
    std::vector<std::uint32_t> node_of;
    support::Packer identities;
    for (const ferry_peer peer : peers) {
        const auto process = directory.process(peer.rank, worker.is_internal());
        const wireup::Address address = directory.whole_address_of(*process);
        if (!seen.emplace(peer.rank, peer.worker).second) {
            throw error(FERRY_ERR_ARGUMENT, "{} is in the list of members twice", core::describe(peer));
        }
        if (peer.worker >= address.workers && !worker.is_internal()) {
            throw error(FERRY_ERR_ARGUMENT, "rank {} has no worker {}: its context was made for {}", peer.rank,
                        peer.worker, address.workers);
        }
        if (peer.rank == worker.resources.job.rank && peer.worker == worker.index) {
            own_place = static_cast<std::uint32_t>(node_of.size());
        }
        node_of.push_back(node_numbers.emplace(address.node, node_numbers.size()).first->second);
        identities.value(address.id);
        identities.value(peer.worker);
    }
    if (const ferry_peer self{worker.resources.job.rank, worker.index}; !seen.contains({self.rank, self.worker})) {
        throw error(FERRY_ERR_ARGUMENT, "the list of members lacks this worker, which is {}", core::describe(self));
    }
    digest = support::digest(identities.bytes());
    by_node = as_listed = {{size, own_place}};
    if (node_numbers.size() == 1 || node_numbers.size() == size) {
        return;
    }

    by_node.places.resize(size);
    std::iota(by_node.places.begin(), by_node.places.end(), 0U);
    std::ranges::sort(by_node.places, {}, [&](std::uint32_t place) { return std::pair{node_of[place], place}; });
    std::vector<std::uint32_t> starts;
    for (std::uint32_t position = 0; position < size; ++position) {
        if (node_of[by_node.places[position]] == starts.size()) {
            starts.push_back(position);
        }
    }
    by_node.topology = {size, by_node.position_of(own_place), starts};
    if (std::ranges::is_sorted(by_node.places)) {
        by_node.places.clear();
    }
}

}  // namespace ferry::collective
