#include "core/endpoint_table.hpp"

#include <algorithm>

#include "core/checksum.hpp"

namespace ferry::base {
namespace {

using support::error;

constexpr Shortcuts no_shortcuts{};

}  // namespace

std::string describe(ferry_peer peer) {
    return peer.worker == 0 ? fmt::format("rank {}", peer.rank)
                            : fmt::format("worker {} of rank {}", peer.worker, peer.rank);
}

ferry_status Endpoint::name_peer(ferry_status status) const noexcept {
    support::guard(
        [&] { support::fail(status, "cannot send to {}: {}", describe(peer), std::string{support::last_error()}); });
    return status;
}

Endpoint& EndpointTable::connect(ferry_peer peer) {
    check_open();
    const Route& route = directory_.route(peer.rank);
    if (peer.worker >= route.address.workers) {
        throw error(FERRY_ERR_ARGUMENT, "rank {} has no worker {}: its context was made for {}", peer.rank, peer.worker,
                    route.address.workers);
    }
    Endpoint& endpoint = add(peer, route.address.id);
    try {
        open_rails(endpoint, route);
    } catch (const std::exception&) {
        endpoints_.pop_back();
        throw;
    }
    endpoint.route = &route;
    endpoint.connecting = true;
    choose_main_lane(endpoint);
    publish(endpoint);
    return endpoint;
}

void EndpointTable::open_rails(Endpoint& endpoint, const Route& route) {
    endpoint.lane = open_lane(endpoint, route.main);
    endpoint.lane.is_rail = true;
    for (const Attachment* rail : route.rails) {
        support::guard([&] { add_lane(endpoint, *rail).is_rail = true; });
    }
}

// The first rail that has answered, once none before it can be expected to.
void EndpointTable::choose_main_lane(Endpoint& endpoint) {
    std::vector<Lane*> rails{&endpoint.lane};
    for (Lane& lane : endpoint.other_lanes) {
        if (lane.is_rail) {
            rails.push_back(&lane);
        }
    }
    if (endpoint.connecting) {
        const auto first = std::ranges::find_if(rails, [](const Lane* lane) {
            return lane->state == Lane::State::ready || lane->state == Lane::State::connecting;
        });
        if (first != rails.end() && (*first)->state == Lane::State::ready) {
            std::swap(endpoint.lane, **first);
            endpoint.connecting = false;
            const ferry_btl_operations& module = *endpoint.lane.operations;
            endpoint.wire = directory_.checksums()
                                ? checked_wire(endpoint)
                                : Wire{endpoint.lane.btl_endpoint, module.send, module.reserve, module.commit};
            endpoint.shortcuts = &endpoint.lane.config().shortcuts;
        } else if (std::ranges::count(rails, Lane::State::lost, &Lane::state) == std::ssize(rails)) {
            set_failed(endpoint,
                       error(FERRY_ERR_PEER_FAILED, "{} on {} cannot be reached:{}", describe(endpoint.peer),
                             endpoint.route->address.host, endpoint.lost_attempts),
                       true);
        }
        endpoint.update_clearance();
    }
    // Only added to, since a transfer under way remembers them by index.
    for (const Lane* rail : std::span{rails}.subspan(endpoint.connecting ? rails.size() : 1)) {
        if (rail->state == Lane::State::ready && std::ranges::count(endpoint.stripes, rail) == 0 &&
            rail->config().capabilities.latency <= endpoint.lane.config().capabilities.latency) {
            endpoint.stripes.push_back(rail);
        }
    }
}

void EndpointTable::reached(Endpoint& endpoint, const void* btl_endpoint, ferry_status status) {
    const auto other = std::ranges::find(endpoint.other_lanes, btl_endpoint, &Lane::btl_endpoint);
    Lane& lane = other != endpoint.other_lanes.end() ? *other : endpoint.lane;
    if (endpoint.failure || lane.btl_endpoint != btl_endpoint) {
        return;
    }
    lane.state = status == FERRY_DONE ? Lane::State::ready : status < 0 ? Lane::State::lost : Lane::State::late;
    if (status < 0) {
        endpoint.lost_attempts += fmt::format("\n  {}: {}", lane.contact->module->name(), support::last_error());
    }
    choose_main_lane(endpoint);
}

Endpoint& EndpointTable::add(ferry_peer peer, std::uint64_t owner) {
    by_rank_.resize(std::max<std::size_t>(ranks_, peer.rank + 1));
    ranks_ = by_rank_.size();
    condemned_.reserve(std::bit_ceil(endpoints_.size() + 1));
    Endpoint& endpoint = endpoints_.emplace_back();
    endpoint.peer = peer;
    endpoint.owner = owner;
    endpoint.worker = &worker_;
    endpoint.shortcuts = &no_shortcuts;
    return endpoint;
}

void EndpointTable::publish(Endpoint& endpoint) {
    Endpoint** end = &by_rank_[endpoint.peer.rank];
    while (*end != nullptr) {
        end = &(*end)->sibling;
    }
    *end = &endpoint;
}

Lane EndpointTable::open_lane(Endpoint& endpoint, const Attachment& contact) {
    Interface& port = interfaces_.all()[contact.module->index];
    Lane lane{nullptr, &contact.module->operations, &port.counters, contact.key_offset, &contact};
    const ferry_status status =
        lane.operations->connect(port.handle, contact.remote, endpoint.peer.worker, &endpoint, &lane.btl_endpoint);
    if (status < 0) {
        throw error(status, "cannot connect to {} through {}: {}", describe(endpoint.peer), contact.module->name(),
                    support::last_error());
    }
    lane.state = status == FERRY_POSTED ? Lane::State::connecting : Lane::State::ready;
    return lane;
}

Endpoint& EndpointTable::get_by_owner(const ferry_btl_key& key) {
    auto known = ranks_by_owner_.find(key.owner);
    if (known == ranks_by_owner_.end()) {
        known = ranks_by_owner_.emplace(key.owner, directory_.rank_of(key)).first;
    }
    return get(ferry_peer{known->second, key.worker});
}

Endpoint& EndpointTable::accept(std::string_view address, std::uint32_t worker, Interface& port) {
    const ferry_peer peer{directory_.add(address), worker};
    try {
        Endpoint& endpoint = get(peer);
        if (endpoint.route == nullptr) {
            endpoint.lane.counters = &port.counters;
        }
        const auto through_port = [&](const Lane& lane) { return lane.contact->module == port.module; };
        if (!endpoint.failure && !through_port(endpoint.lane) &&
            std::ranges::none_of(endpoint.other_lanes, through_port)) {
            add_lane(endpoint, directory_.attachment_through(peer.rank, *port.module));
        }
        return endpoint;
    } catch (const Error& problem) {
        if (problem.status() != FERRY_ERR_PEER_FAILED) {
            throw;
        }
        if (Endpoint* known = find(peer)) {
            set_failed(*known, problem, false);
            return *known;
        }
        Endpoint& endpoint = add_failed(peer, Address::decode(address).id, problem);
        endpoint.lane.counters = &port.counters;
        return endpoint;
    }
}

Endpoint& EndpointTable::listen_to(ferry_peer peer) {
    try {
        return get(peer);
    } catch (const Error& problem) {
        if (problem.status() != FERRY_ERR_PEER_FAILED) {
            throw;
        }
        Endpoint& endpoint = add_failed(peer, directory_.address_of(peer.rank).id, problem);
        set_failed(endpoint, problem, false);
        return endpoint;
    }
}

Endpoint& EndpointTable::add_failed(ferry_peer peer, std::uint64_t owner, const Error& failure) {
    Endpoint& endpoint = add(peer, owner);
    endpoint.failure = failure;
    publish(endpoint);
    return endpoint;
}

Lane* EndpointTable::atomic_lane(Endpoint& endpoint, const ferry_btl_key& key) {
    const auto leads_there = [&](const Lane& lane) { return lane.contact->peer_module + 1 == key.atomic_domain; };
    if (leads_there(endpoint.lane)) {
        return &endpoint.lane;
    }
    if (const auto known = std::ranges::find_if(endpoint.other_lanes, leads_there);
        known != endpoint.other_lanes.end()) {
        return known->state == Lane::State::ready || known->state == Lane::State::connecting ? &*known : nullptr;
    }
    const Attachment* contact = directory_.atomic_attachment(endpoint.peer.rank, key);
    return contact != nullptr ? &add_lane(endpoint, *contact) : nullptr;
}

Lane& EndpointTable::add_lane(Endpoint& endpoint, const Attachment& contact) {
    std::list<Lane> added(1);
    added.front() = open_lane(endpoint, contact);
    endpoint.other_lanes.splice(endpoint.other_lanes.end(), added);
    return endpoint.other_lanes.back();
}

void EndpointTable::set_failed(Endpoint& endpoint, Error failure, bool raise) noexcept {
    if (!endpoint.failure) {
        endpoint.failure = std::move(failure);
    }
    endpoint.shortcuts = &no_shortcuts;
    endpoint.update_clearance();
    pause(endpoint, false);
    put_back(endpoint);
    endpoint.raise_due = endpoint.raise_due || (raise && !endpoint.failure_raised);
    endpoint.failure_raised = endpoint.failure_raised || raise;
}

void EndpointTable::put_back(Endpoint& endpoint) noexcept {
    if (std::ranges::count(condemned_, &endpoint) == 0) {
        condemned_.push_back(&endpoint);
        scheduler_.due = true;
    }
}

Endpoint& EndpointTable::take_condemned() noexcept {
    Endpoint& oldest = *condemned_.front();
    condemned_.erase(condemned_.begin());
    return oldest;
}

// Pausing is repeated, since the peer may have taken up another lane.
void EndpointTable::pause(Endpoint& endpoint, bool paused) {
    const auto tell = [&](const Lane& lane) {
        if (lane.state != Lane::State::lost && lane.operations->pause != nullptr) {
            lane.operations->pause(lane.btl_endpoint, paused ? 1 : 0);
        }
    };
    if (std::exchange(endpoint.paused, paused) || paused) {
        send_control(endpoint.lane);
        std::ranges::for_each(endpoint.other_lanes, tell);
    }
}

void EndpointTable::disconnect(Endpoint& endpoint) {
    const auto give_up = [](Lane& lane) {
        if (std::exchange(lane.state, Lane::State::lost) != Lane::State::lost && lane.operations != nullptr &&
            lane.operations->disconnect != nullptr) {
            lane.operations->disconnect(lane.btl_endpoint);
        }
    };
    give_up(endpoint.lane);
    std::ranges::for_each(endpoint.other_lanes, give_up);
}

void EndpointTable::set_failed(Endpoint& endpoint, ferry_status status) noexcept {
    const bool was_alive = !endpoint.failure;
    Error failure = out_of_memory_;
    support::guard([&] {
        failure = error(status, "the connection to {} is broken: {}", describe(endpoint.peer), support::last_error());
    });
    set_failed(endpoint, failure, true);
    if (was_alive) {
        disconnect(endpoint);
    }
}

}  // namespace ferry::base
