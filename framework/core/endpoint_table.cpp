#include <ferry/kit/btl.hpp>

#include "core/worker.hpp"

namespace ferry::core {
namespace {

// Up to this size each rank of the job has a bucket of its own, so that strides of a power of two do not collide.
constexpr std::size_t most_buckets_for_job = 65536;

}  // namespace

void EndpointTable::set_closed(bool closed) {
    closed_ = closed;
    lookup_ = closed ? &no_endpoint : buckets_.data();
    lookup_mask_ = closed ? 0 : static_cast<std::uint32_t>(buckets_.size() - 1);
}

void EndpointTable::make_room() {
    worker_.scheduler_.reserve(endpoints_.size() + 1);
    const std::size_t wanted =
        std::max(2 * (endpoints_.size() + 1), std::min<std::size_t>(worker_.resources.job.size, most_buckets_for_job));
    if (wanted > buckets_.size()) {
        buckets_ = std::vector<Endpoint*>(std::bit_ceil(wanted));
        for (Endpoint& endpoint : endpoints_) {
            if (!endpoint.retired_) {
                endpoint.next_in_bucket_ = std::exchange(bucket_of(endpoint.peer.rank), &endpoint);
            }
        }
        set_closed(false);
    }
}

// With no route, the endpoint has no lane, and the caller gives it its failure.
Endpoint& EndpointTable::add(const SharedProcess& process, std::uint32_t worker, std::uint64_t peer_connection,
                             const wireup::Route* route) {
    check_open();
    make_room();
    Endpoint& endpoint =
        endpoints_.emplace_back(worker_, process, worker, ferry_btl_connection{++last_connection_, peer_connection});
    endpoint.place_ = std::prev(endpoints_.end());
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
    ++process->connections;
    endpoint.next_in_bucket_ = nullptr;
    Endpoint** last = &bucket_of(process->rank);
    while (*last != nullptr) {
        last = &(*last)->next_in_bucket_;
    }
    return *(*last = &endpoint);
}

void EndpointTable::unlink(Endpoint& endpoint) noexcept {
    Endpoint** link = &bucket_of(endpoint.peer.rank);
    while (*link != &endpoint) {
        link = &(*link)->next_in_bucket_;
    }
    *link = endpoint.next_in_bucket_;
    --endpoint.process->connections;
    ranks_by_owner_.erase(endpoint.context_id);
}

Endpoint& EndpointTable::connect(const SharedProcess& process, std::uint32_t worker, std::uint64_t peer_connection) {
    const wireup::Route& route = worker_.resources.directory.route(*process);
    if (worker >= route.address.workers + (worker_.is_internal() ? 1 : 0)) {
        throw support::error(FERRY_ERR_ARGUMENT, "rank {} has no worker {}: its context's number of workers is {}",
                             process->rank, worker, route.address.workers);
    }
    Endpoint& endpoint = add(process, worker, peer_connection, &route);
    const ferry_status status = support::guard([&] {
        endpoint.choose_main_lane();
        worker_.departures_.discard_earlier(endpoint.peer);
    });
    if (status < 0) {
        endpoint.set_failed(status);
    }
    return endpoint;
}

Endpoint& EndpointTable::get_slowly(ferry_peer peer) {
    check_open();
    if (Endpoint* const endpoint = find(peer)) {
        if (!endpoint->has_failed() || !endpoint->is_added_again()) {
            return *endpoint;
        }
        worker_.departures_.retire(*endpoint);
    }
    return connect(worker_.resources.directory.process(peer.rank, worker_.is_internal()), peer.worker, 0);
}

Endpoint& EndpointTable::get_slowly(const ferry_btl_key& key) {
    if (const auto known = ranks_by_owner_.find(key.owner); known != ranks_by_owner_.end()) {
        return get(ferry_peer{known->second, key.worker});
    }
    Endpoint& endpoint = get(ferry_peer{worker_.resources.directory.rank_of(key), key.worker});
    ranks_by_owner_.emplace(key.owner, endpoint.peer.rank);
    return endpoint;
}

Endpoint& EndpointTable::listen_to(ferry_peer peer) {
    try {
        return get(peer);
    } catch (const Error& problem) {
        if (problem.status() != FERRY_ERR_PEER_FAILED) {
            throw;
        }
        Endpoint& endpoint =
            add(worker_.resources.directory.process(peer.rank, worker_.is_internal()), peer.worker, 0, nullptr);
        endpoint.set_failed(problem, false);
        return endpoint;
    }
}

// ---- Accepting ----

EndpointTable::Age EndpointTable::age_of(ferry_btl_connection theirs, const Endpoint& endpoint) {
    const ferry_btl_connection ours = endpoint.connection_;
    if (theirs.own == 0 || theirs.own == ours.peer || !endpoint.is_replaceable()) {
        return Age::same;
    }
    if (theirs.own < ours.peer || (theirs.peer != 0 && theirs.peer != ours.own)) {
        return Age::older;
    }
    // The last messages of a peer that is gone may arrive after its failure, on another rail say.
    const bool awaits_last_messages = endpoint.route == nullptr ||
                                      (endpoint.peer_finished_ && !endpoint.heard_goodbye_) ||
                                      (!endpoint.purged_ && !endpoint.other_lanes_.empty());
    return ours.peer == 0 && (!endpoint.has_failed() || theirs.peer != 0 || awaits_last_messages) ? Age::same
                                                                                                  : Age::newer;
}

Endpoint& EndpointTable::admit(const SharedProcess& process, std::uint32_t worker, std::uint64_t peer_connection) {
    if (!worker_.is_internal()) {
        worker_.resources.directory.readmit(*process);
    }
    try {
        return connect(process, worker, peer_connection);
    } catch (const Error& problem) {
        if (problem.status() != FERRY_ERR_PEER_FAILED) {
            throw;
        }
        // Its purge follows the module's `failed` upcall, after the peer's messages.
        Endpoint& endpoint = add(process, worker, peer_connection, nullptr);
        endpoint.failure_ = problem;
        endpoint.additions_at_failure_ = process->additions();
        return endpoint;
    }
}

Endpoint* EndpointTable::accept(std::string_view introduction, std::uint32_t worker, Interface& interface) {
    const std::string_view address = introduction.substr(0, wireup::Address::size_in(introduction));
    const ferry_btl_connection theirs =
        kit::connection_in(std::as_bytes(std::span{introduction}.subspan(address.size())));
    const SharedProcess process = worker_.resources.directory.meet(address);
    const ferry_peer peer{process->rank, worker};
    // In a loop, since the handlers that hear of the old connection's end may connect.
    Endpoint* endpoint = find(peer);
    for (; endpoint != nullptr && age_of(theirs, *endpoint) == Age::newer; endpoint = find(peer)) {
        worker_.departures_.supersede(*endpoint);
    }
    const bool is_new = endpoint == nullptr;
    if (is_new ? theirs.peer != 0 : age_of(theirs, *endpoint) == Age::older) {
        return nullptr;
    }
    endpoint = is_new ? &admit(process, worker, theirs.own) : endpoint;
    endpoint->connection_.peer = std::max(endpoint->connection_.peer, theirs.own);
    endpoint->link_to(interface);
    try {
        if (!endpoint->has_failed()) {
            endpoint->add_lane_through(interface);
        }
    } catch (const Error& problem) {
        if (problem.status() != FERRY_ERR_PEER_FAILED) {
            throw;
        }
        endpoint->set_failed(problem, false);
    }
    if (endpoint->route == nullptr) {
        endpoint->lane.counters = &interface.counters;
    }
    if (is_new && peer.rank != worker_.resources.job.rank) {
        worker_.run_or_defer(
            [this, peer] { worker_.completions_.announce(peer, FERRY_PEER_CONNECTED, "it has connected"); });
    }
    return endpoint;
}

void EndpointTable::for_each(std::optional<std::uint32_t> rank, const std::function<void(Endpoint&)>& visit) {
    check_open();
    if (!rank) {
        std::ranges::for_each(endpoints_, visit);
        return;
    }
    for (Endpoint* endpoint = bucket_of(*rank); endpoint != nullptr; endpoint = endpoint->next_in_bucket_) {
        if (endpoint->peer.rank == *rank) {
            visit(*endpoint);
        }
    }
}

}  // namespace ferry::core
