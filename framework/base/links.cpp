#include "base/links.hpp"

#include <algorithm>

#include "base/checksum.hpp"

namespace ferry::base {
namespace {

using support::error;

constexpr Shortcuts no_shortcuts{};

}  // namespace

std::string describe(ferry_peer peer) {
    return peer.worker == 0 ? fmt::format("rank {}", peer.rank)
                            : fmt::format("worker {} of rank {}", peer.worker, peer.rank);
}

ferry_status Link::name_peer(ferry_status status) const noexcept {
    support::guard(
        [&] { support::fail(status, "cannot send to {}: {}", describe(peer), std::string{support::last_error()}); });
    return status;
}

Link& Links::connect(ferry_peer peer) {
    check_open();
    const Route& route = directory_.route(peer.rank);
    if (peer.worker >= route.address.workers) {
        throw error(FERRY_ERR_ARGUMENT, "rank {} has no worker {}: its context was made for {}", peer.rank, peer.worker,
                    route.address.workers);
    }
    Link& link = add(peer, route.address.id);
    try {
        open_rails(link, route);
    } catch (const std::exception&) {
        links_.pop_back();
        throw;
    }
    link.route = &route;
    link.connecting = true;
    choose_main_lane(link);
    publish(link);
    return link;
}

void Links::open_rails(Link& link, const Route& route) {
    link.lane = open_lane(link, route.main);
    link.lane.is_rail = true;
    for (const Contact* rail : route.rails) {
        support::guard([&] { add_lane(link, *rail).is_rail = true; });
    }
}

// The first rail that has answered, once none before it can be expected to.
void Links::choose_main_lane(Link& link) {
    std::vector<Lane*> rails{&link.lane};
    for (Lane& lane : link.other_lanes) {
        if (lane.is_rail) {
            rails.push_back(&lane);
        }
    }
    if (link.connecting) {
        const auto first = std::ranges::find_if(rails, [](const Lane* lane) {
            return lane->state == Lane::State::ready || lane->state == Lane::State::connecting;
        });
        if (first != rails.end() && (*first)->state == Lane::State::ready) {
            std::swap(link.lane, **first);
            link.connecting = false;
            const ferry_btl_operations& module = *link.lane.operations;
            link.wire = directory_.checksums() ? checked_wire(link)
                                               : Wire{link.lane.endpoint, module.send, module.reserve, module.commit};
            link.shortcuts = &link.lane.plan().shortcuts;
        } else if (std::ranges::count(rails, Lane::State::lost, &Lane::state) == std::ssize(rails)) {
            condemn(link,
                    error(FERRY_ERR_PEER_FAILED, "{} on {} cannot be reached:{}", describe(link.peer),
                          link.route->address.host, link.lost_attempts),
                    true);
        }
        link.update_clearance();
    }
    // Only added to, since a transfer under way remembers them by index.
    for (const Lane* rail : std::span{rails}.subspan(link.connecting ? rails.size() : 1)) {
        if (rail->state == Lane::State::ready && std::ranges::count(link.stripes, rail) == 0 &&
            rail->plan().capabilities.latency <= link.lane.plan().capabilities.latency) {
            link.stripes.push_back(rail);
        }
    }
}

void Links::reached(Link& link, const void* endpoint, ferry_status status) {
    const auto other = std::ranges::find(link.other_lanes, endpoint, &Lane::endpoint);
    Lane& lane = other != link.other_lanes.end() ? *other : link.lane;
    if (link.failure || lane.endpoint != endpoint) {
        return;
    }
    lane.state = status == FERRY_DONE ? Lane::State::ready : status < 0 ? Lane::State::lost : Lane::State::late;
    if (status < 0) {
        link.lost_attempts += fmt::format("\n  {}: {}", lane.contact->module->name(), support::last_error());
    }
    choose_main_lane(link);
}

Link& Links::add(ferry_peer peer, std::uint64_t owner) {
    by_rank_.resize(std::max<std::size_t>(ranks_, peer.rank + 1));
    ranks_ = by_rank_.size();
    condemned_.reserve(std::bit_ceil(links_.size() + 1));
    Link& link = links_.emplace_back();
    link.peer = peer;
    link.owner = owner;
    link.worker = &worker_;
    link.shortcuts = &no_shortcuts;
    return link;
}

void Links::publish(Link& link) {
    Link** end = &by_rank_[link.peer.rank];
    while (*end != nullptr) {
        end = &(*end)->sibling;
    }
    *end = &link;
}

Lane Links::open_lane(Link& link, const Contact& contact) {
    Port& port = ports_.all()[contact.module->index];
    Lane lane{nullptr, &contact.module->operations, &port.tallies, contact.key_offset, &contact};
    const ferry_status status =
        lane.operations->connect(port.handle, contact.remote, link.peer.worker, &link, &lane.endpoint);
    if (status < 0) {
        throw error(status, "cannot connect to {} through {}: {}", describe(link.peer), contact.module->name(),
                    support::last_error());
    }
    lane.state = status == FERRY_POSTED ? Lane::State::connecting : Lane::State::ready;
    return lane;
}

Link& Links::get_by_owner(const ferry_btl_key& key) {
    auto known = ranks_by_owner_.find(key.owner);
    if (known == ranks_by_owner_.end()) {
        known = ranks_by_owner_.emplace(key.owner, directory_.rank_of(key)).first;
    }
    return get(ferry_peer{known->second, key.worker});
}

Link& Links::accept(std::string_view address, std::uint32_t worker, Port& port) {
    const ferry_peer peer{directory_.add(address), worker};
    try {
        Link& link = get(peer);
        if (link.route == nullptr) {
            link.lane.tallies = &port.tallies;
        }
        const auto through_port = [&](const Lane& lane) { return lane.contact->module == port.module; };
        if (!link.failure && !through_port(link.lane) && std::ranges::none_of(link.other_lanes, through_port)) {
            add_lane(link, directory_.contact_through(peer.rank, *port.module));
        }
        return link;
    } catch (const Error& problem) {
        if (problem.status() != FERRY_ERR_PEER_FAILED) {
            throw;
        }
        if (Link* known = find(peer)) {
            condemn(*known, problem, false);
            return *known;
        }
        Link& link = add_failed(peer, Address::decode(address).id, problem);
        link.lane.tallies = &port.tallies;
        return link;
    }
}

Link& Links::listen_to(ferry_peer peer) {
    try {
        return get(peer);
    } catch (const Error& problem) {
        if (problem.status() != FERRY_ERR_PEER_FAILED) {
            throw;
        }
        Link& link = add_failed(peer, directory_.address_of(peer.rank).id, problem);
        condemn(link, problem, false);
        return link;
    }
}

Link& Links::add_failed(ferry_peer peer, std::uint64_t owner, const Error& failure) {
    Link& link = add(peer, owner);
    link.failure = failure;
    publish(link);
    return link;
}

Lane* Links::atomic_lane(Link& link, const ferry_btl_key& key) {
    const auto leads_there = [&](const Lane& lane) { return lane.contact->peer_module + 1 == key.atomic_domain; };
    if (leads_there(link.lane)) {
        return &link.lane;
    }
    if (const auto known = std::ranges::find_if(link.other_lanes, leads_there); known != link.other_lanes.end()) {
        return known->state == Lane::State::ready || known->state == Lane::State::connecting ? &*known : nullptr;
    }
    const Contact* contact = directory_.atomic_contact(link.peer.rank, key);
    return contact != nullptr ? &add_lane(link, *contact) : nullptr;
}

Lane& Links::add_lane(Link& link, const Contact& contact) {
    std::list<Lane> added(1);
    added.front() = open_lane(link, contact);
    link.other_lanes.splice(link.other_lanes.end(), added);
    return link.other_lanes.back();
}

void Links::condemn(Link& link, Error failure, bool raise) noexcept {
    if (!link.failure) {
        link.failure = std::move(failure);
    }
    link.shortcuts = &no_shortcuts;
    link.update_clearance();
    pause(link, false);
    put_back(link);
    link.raise_due = link.raise_due || (raise && !link.failure_raised);
    link.failure_raised = link.failure_raised || raise;
}

void Links::put_back(Link& link) noexcept {
    if (std::ranges::count(condemned_, &link) == 0) {
        condemned_.push_back(&link);
        chores_.due = true;
    }
}

Link& Links::take_condemned() noexcept {
    Link& oldest = *condemned_.front();
    condemned_.erase(condemned_.begin());
    return oldest;
}

// Pausing is repeated, since the peer may have taken up another lane.
void Links::pause(Link& link, bool paused) {
    const auto tell = [&](const Lane& lane) {
        if (lane.state != Lane::State::lost && lane.operations->pause != nullptr) {
            lane.operations->pause(lane.endpoint, paused ? 1 : 0);
        }
    };
    if (std::exchange(link.paused, paused) || paused) {
        tell(link.lane);
        std::ranges::for_each(link.other_lanes, tell);
    }
}

void Links::disconnect(Link& link) {
    const auto give_up = [](Lane& lane) {
        if (std::exchange(lane.state, Lane::State::lost) != Lane::State::lost && lane.operations != nullptr &&
            lane.operations->disconnect != nullptr) {
            lane.operations->disconnect(lane.endpoint);
        }
    };
    give_up(link.lane);
    std::ranges::for_each(link.other_lanes, give_up);
}

void Links::condemn(Link& link, ferry_status status) noexcept {
    const bool was_alive = !link.failure;
    Error failure = out_of_memory_;
    support::guard([&] {
        failure = error(status, "the connection to {} is broken: {}", describe(link.peer), support::last_error());
    });
    condemn(link, failure, true);
    if (was_alive) {
        disconnect(link);
    }
}

}  // namespace ferry::base
