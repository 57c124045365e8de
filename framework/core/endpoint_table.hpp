#pragma once

#include <deque>

#include "core/endpoint.hpp"
#include "core/interfaces.hpp"

namespace ferry::base {

/// A worker's endpoints. One is made at first contact and lasts as long as the context, even once it has failed.
class EndpointTable {
public:
    EndpointTable(Worker& worker, Directory& directory, Interfaces& interfaces, Scheduler& scheduler)
        : worker_{worker}, directory_{directory}, interfaces_{interfaces}, scheduler_{scheduler} {}

    /// Null if there has been no contact.
    [[nodiscard, gnu::always_inline]] Endpoint* find(ferry_peer peer) const {
        Endpoint* endpoint = first_to(peer.rank);
        while (endpoint != nullptr && endpoint->peer.worker != peer.worker) [[unlikely]] {
            endpoint = endpoint->sibling;
        }
        return endpoint;
    }

    /// Null also if the key's rank is not the one by which its owner is known here.
    [[nodiscard, gnu::always_inline]] Endpoint* find(const ferry_btl_key& key) const {
        Endpoint* endpoint = find(ferry_peer{key.rank, key.worker});
        return endpoint != nullptr && endpoint->owner == key.owner ? endpoint : nullptr;
    }

    [[nodiscard, gnu::always_inline]] Endpoint* first_to(std::uint32_t rank) const {
        return rank < ranks_ ? by_rank_[rank] : nullptr;
    }

    /// Connects if need be, and throws if that fails. An endpoint that has failed since is returned as it is.
    Endpoint& get(ferry_peer peer) {
        Endpoint* endpoint = find(peer);
        return endpoint != nullptr ? *endpoint : connect(peer);
    }
    Endpoint& get(const ferry_btl_key& key) {
        Endpoint* endpoint = find(key);
        return endpoint != nullptr ? *endpoint : get_by_owner(key);
    }

    /// For one who waits for a peer's messages. If the peer is gone already, they may be here all the same, so its
    /// endpoint is condemned in place of an exception.
    Endpoint& listen_to(ferry_peer peer);

    /// For a worker that has contacted us through `port`. If it is gone already, the endpoint has failed.
    Endpoint& accept(std::string_view address, std::uint32_t worker, Interface& port);

    /// While a worker's last callbacks run: what they posted would outlive it, so no endpoint is found and none is
    /// made.
    void set_closed(bool closed) {
        closed_ = closed;
        ranks_ = closed ? 0 : by_rank_.size();
    }
    void check_open() const {
        if (closed_) {
            throw Error{FERRY_ERR_CANCELLED, "the worker is being destroyed"};
        }
    }

    /// Takes note of how connecting one of its lanes has gone.
    void reached(Endpoint& endpoint, const void* btl_endpoint, ferry_status status);

    /// The endpoint's lane to the NIC that is the key's atomic domain; null if there is none from here.
    Lane* atomic_lane(Endpoint& endpoint, const ferry_btl_key& key);

    /// From now on the endpoint refuses everything. Progress then ends what is under way on it, and with `raise`
    /// tells the error handler.
    void set_failed(Endpoint& endpoint, Error failure, bool raise) noexcept;
    /// Condemns it with the error that a call on it has just returned, and disconnects.
    void set_failed(Endpoint& endpoint, ferry_status status) noexcept;

    /// Tells a peer that lives on that this side has given the endpoint up, so that it does not wait in vain.
    static void disconnect(Endpoint& endpoint);

    /// Stops or resumes the delivery of its peer's messages, in the modules that can.
    static void pause(Endpoint& endpoint, bool paused);
    [[nodiscard]] bool any_condemned() const { return !condemned_.empty(); }
    /// Whether one that is condemned may still have messages in a module.
    [[nodiscard]] bool any_condemned_with_news() const {
        return std::ranges::any_of(condemned_, [](const Endpoint* endpoint) {
            return !endpoint->heard_out || !endpoint->other_lanes.empty();
        });
    }
    [[nodiscard]] std::size_t condemned_count() const { return condemned_.size(); }
    /// The oldest; there must be one.
    Endpoint& take_condemned() noexcept;
    /// For one whose burial could not be finished.
    void put_back(Endpoint& endpoint) noexcept;

    [[nodiscard]] std::deque<Endpoint>& all() { return endpoints_; }
    [[nodiscard]] Directory& directory() const { return directory_; }

private:
    Endpoint& connect(ferry_peer peer);
    Endpoint& get_by_owner(const ferry_btl_key& key);
    Endpoint& add(ferry_peer peer, std::uint64_t owner);
    Endpoint& add_failed(ferry_peer peer, std::uint64_t owner, const Error& failure);
    void publish(Endpoint& endpoint);
    Lane& add_lane(Endpoint& endpoint, const Attachment& contact);
    void open_rails(Endpoint& endpoint, const Route& route);
    void choose_main_lane(Endpoint& endpoint);
    Lane open_lane(Endpoint& endpoint, const Attachment& contact);

    std::size_t ranks_ = 0;  // by_rank_.size(), without the subtraction
    std::vector<Endpoint*> by_rank_;
    // Failing an endpoint must not need memory, so this has room for all, and there is an error in reserve.
    std::vector<Endpoint*> condemned_;
    Error out_of_memory_{FERRY_ERR_RESOURCE, "the connection is broken: out of memory"};
    bool closed_ = false;
    Worker& worker_;
    Directory& directory_;
    Interfaces& interfaces_;
    Scheduler& scheduler_;
    std::deque<Endpoint> endpoints_;
    std::unordered_map<std::uint64_t, std::uint32_t> ranks_by_owner_;
};

/// "rank 3", or "worker 1 of rank 3".
std::string describe(ferry_peer peer);

}  // namespace ferry::base
