#include "collective/members.hpp"

#include <numeric>
#include <set>

#include "support/packing.hpp"
#include "support/text.hpp"

namespace ferry::collective {

using support::error;

std::uint32_t Members::Order::position_of(std::uint32_t place) const {
    return places.empty() ? place : static_cast<std::uint32_t>(std::ranges::find(places, place) - places.begin());
}

ferry_peer Members::like_on(std::uint32_t rank) {
    if (!worker_->is_internal()) {
        return {rank, worker_->index};
    }
    if (!own_workers_.contains(rank)) {
        own_workers_.emplace(rank, worker_->resources.directory.address_of(rank).workers);
    }
    return {rank, own_workers_.at(rank)};
}

Members Members::all_ranks(const core::Worker& worker) {
    const bootstrap::Job& job = worker.resources.job;
    wireup::Directory& directory = worker.resources.directory;
    Members all{worker};
    if (!directory.fetches_addresses()) {
        std::vector<ferry_peer> list(job.size);
        std::ranges::generate(list, [&, rank = 0U]() mutable { return all.like_on(rank++); });
        return {worker, std::move(list)};
    }
    all.size = job.size;
    all.own_place = job.rank;
    all.digest = job.id ^ job.size;
    // All must assume the same nodes: consecutive ranks, as many as on the first. A wrong guess costs only speed.
    const std::uint32_t per_node = directory.whole_address_of(*directory.process(0, true)).local_size;
    std::vector<std::uint32_t> starts;
    for (std::uint32_t start = 0; per_node > 1 && per_node < job.size && start < job.size; start += per_node) {
        starts.push_back(start);
    }
    all.as_listed = {{job.size, job.rank}};
    all.by_node = {{job.size, job.rank, starts}};
    return all;
}

Members::Members(const core::Worker& worker, std::vector<ferry_peer> list)
    : size{static_cast<std::uint32_t>(list.size())}, worker_{&worker}, peers_{std::move(list)} {
    wireup::Directory& directory = worker.resources.directory;
    std::set<std::pair<std::uint32_t, std::uint32_t>> seen;
    std::map<std::uint64_t, std::uint32_t> node_numbers;
    std::vector<std::uint32_t> node_of;
    support::Packer identities;
    for (const ferry_peer peer : peers_) {
        const auto process = directory.process(peer.rank, worker.is_internal());
        const wireup::Address address = directory.whole_address_of(*process);
        if (!seen.emplace(peer.rank, peer.worker).second) {
            throw error(FERRY_ERR_ARGUMENT, "{} is in the list of members twice", core::describe(peer));
        }
        if (peer.worker >= address.workers && !worker.is_internal()) {
            throw error(FERRY_ERR_ARGUMENT, "rank {} has no worker {}: its context's number of workers is {}",
                        peer.rank, peer.worker, address.workers);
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
