#pragma once

#include <list>
#include <unordered_map>

#include "core/endpoint.hpp"

namespace ferry::core {

/// A worker's endpoints, by peer and by key. One that is retired is no longer found, but stays in all() until erased.
class EndpointTable {
public:
    explicit EndpointTable(Worker& worker) : worker_{worker} {}

    /// Null if there has been no contact.
    [[nodiscard, gnu::always_inline]] Endpoint* find(ferry_peer peer) const {
        Endpoint* endpoint = lookup_[peer.rank & lookup_mask_];
        while (endpoint != nullptr &&
               std::bit_cast<std::uint64_t>(endpoint->peer) != std::bit_cast<std::uint64_t>(peer)) [[unlikely]] {
            endpoint = endpoint->next_in_bucket_;
        }
        return endpoint;
    }

    /// Null also if the key's owner is known here by another rank than the key's.
    [[nodiscard, gnu::always_inline]] Endpoint* find(const ferry_btl_key& key) const {
        Endpoint* const endpoint = find(ferry_peer{key.rank, key.worker});
        return endpoint != nullptr && endpoint->context_id == key.owner ? endpoint : nullptr;
    }

    /// Connects if need be, and throws if that fails. An endpoint that has failed since is returned as it is, unless
    /// the program has added the peer again.
    template <class PeerOrKey>
    Endpoint& get(const PeerOrKey& to) {
        Endpoint* const endpoint = find(to);
        return endpoint != nullptr && !endpoint->has_failed() ? *endpoint : get_slowly(to);
    }

    /// For a receiver. A peer that is gone may still have left messages, so it gets a failed endpoint, not an
    /// exception.
    Endpoint& listen_to(ferry_peer peer);
    /// For a worker that has contacted us through `interface`. If it is gone already, the endpoint has failed. Null if
    /// the connection that it names has ended here.
    Endpoint* accept(std::string_view introduction, std::uint32_t worker, Interface& interface);

    /// Visits the endpoints to one rank's workers, or with no rank all.
    void for_each(std::optional<std::uint32_t> rank, const std::function<void(Endpoint&)>& visit);
    [[nodiscard]] std::list<Endpoint>& all() { return endpoints_; }

    void unlink(Endpoint& endpoint) noexcept;
    /// For one that has been unlinked.
    void erase(Endpoint& endpoint) noexcept { endpoints_.erase(endpoint.place_); }

    /// While a worker's last callbacks run, no endpoint is found or made, since what they posted would outlive it.
    void set_closed(bool closed);

    void check_open() const {
        if (closed_) {
            throw Error{FERRY_ERR_CANCELLED, "the worker is being destroyed"};
        }
    }

private:
    /// How the connection that a peer introduces stands to an endpoint's.
    enum class Age : std::uint8_t { older, same, newer };
    using SharedProcess = std::shared_ptr<wireup::Process>;

    Endpoint*& bucket_of(std::uint32_t rank) { return buckets_[rank & (buckets_.size() - 1)]; }
    void make_room();
    Endpoint& get_slowly(ferry_peer peer);
    Endpoint& get_slowly(const ferry_btl_key& key);
    Endpoint& connect(const SharedProcess& process, std::uint32_t worker, std::uint64_t peer_connection);
    Endpoint& add(const SharedProcess& process, std::uint32_t worker, std::uint64_t peer_connection,
                  const wireup::Route* route);
    static Age age_of(ferry_btl_connection theirs, const Endpoint& endpoint);
    Endpoint& admit(const SharedProcess& process, std::uint32_t worker, std::uint64_t peer_connection);

    static constexpr Endpoint* no_endpoint = nullptr;
    Endpoint* const* lookup_ = &no_endpoint;  // the buckets, unless it is closed
    std::uint32_t lookup_mask_ = 0;
    bool closed_ = false;
    std::vector<Endpoint*> buckets_{nullptr};
    Worker& worker_;
    std::list<Endpoint> endpoints_;
    std::unordered_map<std::uint64_t, std::uint32_t> ranks_by_owner_;
    std::uint64_t last_connection_ = 0;
};

}  // namespace ferry::core
