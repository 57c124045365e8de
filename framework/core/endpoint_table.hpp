#pragma once

#include <deque>
#include <unordered_map>

#include "core/endpoint.hpp"

namespace ferry::core {

/// A worker's endpoints, by peer and by key.
class EndpointTable {
public:
    explicit EndpointTable(Worker& worker) : worker_{worker} {}

    /// Null if there has been no contact.
    [[nodiscard, gnu::always_inline]] Endpoint* find(ferry_peer peer) const {
        Endpoint* endpoint = peer.rank < ranks_ ? by_rank_[peer.rank] : nullptr;
        while (endpoint != nullptr && endpoint->peer.worker != peer.worker) [[unlikely]] {
            endpoint = endpoint->sibling_;
        }
        return endpoint;
    }

    /// Null also if the key's owner is known here by another rank than the key's.
    [[nodiscard, gnu::always_inline]] Endpoint* find(const ferry_btl_key& key) const {
        Endpoint* const endpoint = find(ferry_peer{key.rank, key.worker});
        return endpoint != nullptr && endpoint->context_id == key.owner ? endpoint : nullptr;
    }

    /// Connects if need be, and throws if that fails. An endpoint that has failed since is returned as it is.
    Endpoint& get(ferry_peer peer) {
        Endpoint* const endpoint = find(peer);
        return endpoint != nullptr ? *endpoint : connect(peer);
    }

    Endpoint& get(const ferry_btl_key& key) {
        Endpoint* const endpoint = find(key);
        return endpoint != nullptr ? *endpoint : get_by_owner(key);
    }

    /// For a receiver. A peer that is gone may still have left messages, so it gets a failed endpoint, not an
    /// exception.
    Endpoint& listen_to(ferry_peer peer);
    /// For a worker that has contacted us through `interface`. If it is gone already, the endpoint has failed.
    Endpoint& accept(std::string_view address, std::uint32_t worker, Interface& interface);

    /// Visits the endpoints to one rank's workers, or with no rank all. Throws if the rank is unknown.
    void for_each(std::optional<std::uint32_t> rank, const std::function<void(Endpoint&)>& visit);
    [[nodiscard]] std::deque<Endpoint>& all() { return endpoints_; }

    /// While a worker's last callbacks run, no endpoint is found or made, since what they posted would outlive it.
    void set_closed(bool closed) {
        closed_ = closed;
        ranks_ = closed ? 0 : by_rank_.size();
    }

    void check_open() const {
        if (closed_) {
            throw Error{FERRY_ERR_CANCELLED, "the worker is being destroyed"};
        }
    }

private:
    Endpoint& connect(ferry_peer peer);
    Endpoint& get_by_owner(const ferry_btl_key& key);
    Endpoint& add(ferry_peer peer, std::uint64_t context_id, const wireup::Route* route);

    std::size_t ranks_ = 0;  // by_rank_.size(), which would cost a subtraction
    std::vector<Endpoint*> by_rank_;
    bool closed_ = false;
    Worker& worker_;
    std::deque<Endpoint> endpoints_;
    std::unordered_map<std::uint64_t, std::uint32_t> ranks_by_owner_;
};

}  // namespace ferry::core
