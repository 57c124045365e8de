#pragma once

#include <map>
#include <unordered_set>

#include "qp_limit.hpp"
#include "queues.hpp"

namespace ferry::verbs {

class Endpoint;

/// Shares a worker's sending queue pairs among its endpoints. Those that need one get it in turn, and the least
/// recently used make way.
class ConnectionCache {
public:
    explicit ConnectionCache(const Queues& queues)
        : limit_{queues.sizes().connections, [&queues] { return queues.make_sender(); }} {}

    /// Returns the endpoint's place in the line.
    std::uint64_t request(Endpoint& endpoint);
    /// Takes back its queue pair, or its place.
    void release(Endpoint& endpoint, std::uint64_t place) noexcept;

    /// Gives out the queue pairs for which there is room.
    void open_waiting(Clock::time_point now);
    /// Starts closing one for each endpoint that waits. Returns whether anything waits or needs polling.
    bool make_room(Clock::time_point now);

private:
    QpLimit limit_;
    std::map<std::uint64_t, Endpoint*> waiting_;  // by place
    std::uint64_t last_place_ = 0;
    std::unordered_set<Endpoint*> holders_;
};

}  // namespace ferry::verbs
