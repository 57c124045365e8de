#include "core/worker.hpp"

namespace ferry::core {

// With no route, the endpoint has no lane, and the caller gives it its failure.
Endpoint& EndpointTable::add(ferry_peer peer, std::uint64_t context_id, const wireup::Route* route) {
    by_rank_.resize(std::max<std::size_t>(ranks_, peer.rank + 1));
    ranks_ = by_rank_.size();
    worker_.scheduler_.reserve(endpoints_.size() + 1);
    Endpoint& endpoint = endpoints_.emplace_back(worker_, peer, context_id);
    endpoint.route = route;
    try {
        for (Layer* layer : worker_.layers_) {
            layer->add_endpoint(endpoint);
        }
        if (route != nullptr) {
            endpoint.connect(*route);
        }
    } catch (const std::exception&) {
        endpoints_.pop_back();
        throw;
    }
    Endpoint** last = &by_rank_[peer.rank];
    while (*last != nullptr) {
        last = &(*last)->sibling_;
    }
    *last = &endpoint;
    return endpoint;
}

Endpoint& EndpointTable::connect(ferry_peer peer) {
    check_open();
    const wireup::Route& route = worker_.resources.directory.route(peer.rank);
    if (peer.worker >= route.address.workers) {
        throw support::error(FERRY_ERR_ARGUMENT, "rank {} has no worker {}: its context was made for {}", peer.rank,
                             peer.worker, route.address.workers);
    }
    Endpoint& endpoint = add(peer, route.address.id, &route);
    if (const ferry_status status = support::guard([&] { endpoint.choose_main_lane(); }); status < 0) {
        endpoint.set_failed(status);
    }
    return endpoint;
}

Endpoint& EndpointTable::get_by_owner(const ferry_btl_key& key) {
    auto known = ranks_by_owner_.find(key.owner);
    if (known == ranks_by_owner_.end()) {
        known = ranks_by_owner_.emplace(key.owner, worker_.resources.directory.rank_of(key)).first;
    }
    return get(ferry_peer{known->second, key.worker});
}

Endpoint& EndpointTable::accept(std::string_view address, std::uint32_t worker, Interface& interface) {
    const ferry_peer peer{worker_.resources.directory.add(address), worker};
    Endpoint* endpoint = nullptr;
    try {
        endpoint = &get(peer);
        if (!endpoint->has_failed()) {
            endpoint->add_lane_through(interface);
        }
    } catch (const Error& problem) {
        if (problem.status() != FERRY_ERR_PEER_FAILED) {
            throw;
        }
        if (endpoint != nullptr) {
            endpoint->set_failed(problem, false);
        } else {
            // Its purge follows the module's `failed` upcall, after the peer's messages.
            endpoint = &add(peer, wireup::Address::decode(address).id, nullptr);
            endpoint->failure_ = problem;
        }
    }
    if (endpoint->route == nullptr) {
        endpoint->lane.counters = &interface.counters;
    }
    return *endpoint;
}

Endpoint& EndpointTable::listen_to(ferry_peer peer) {
    try {
        return get(peer);
    } catch (const Error& problem) {
        if (problem.status() != FERRY_ERR_PEER_FAILED) {
            throw;
        }
        Endpoint& endpoint = add(peer, worker_.resources.directory.address_of(peer.rank).id, nullptr);
        endpoint.set_failed(problem, false);
        return endpoint;
    }
}

void EndpointTable::for_each(std::optional<std::uint32_t> rank, const std::function<void(Endpoint&)>& visit) {
    check_open();
    if (!rank) {
        std::ranges::for_each(endpoints_, visit);
    } else if (*rank < ranks_ && by_rank_[*rank] != nullptr) {
        for (Endpoint* endpoint = by_rank_[*rank]; endpoint != nullptr; endpoint = endpoint->sibling_) {
            visit(*endpoint);
        }
    } else {
        static_cast<void>(worker_.resources.directory.address_of(*rank));
    }
}

}  // namespace ferry::core
