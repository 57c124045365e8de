#include "connection_cache.hpp"

#include "endpoint.hpp"

namespace ferry::verbs {

std::uint64_t ConnectionCache::request(Endpoint& endpoint) {
    return waiting_.emplace(++last_place_, &endpoint).first->first;
}

void ConnectionCache::release(Endpoint& endpoint, std::uint64_t place) noexcept {
    waiting_.erase(place);
    if (holders_.erase(&endpoint) != 0) {
        limit_.on_closed(holders_.size());
    }
}

void ConnectionCache::open_waiting(Clock::time_point now) {
    while (!waiting_.empty() && limit_.has_room(holders_.size(), now)) {
        Endpoint& endpoint = *waiting_.begin()->second;
        endpoint.attempt([&] {
            if (Owned<ibv_qp> qp = limit_.try_to_make(holders_.size(), now)) {
                waiting_.erase(waiting_.begin());
                holders_.insert(&endpoint);
                endpoint.connect(std::move(qp), now);
            }
        });
    }
}

bool ConnectionCache::make_room(Clock::time_point now) {
    std::vector<Endpoint*> victims;
    std::size_t closing = 0;
    bool needs_polling = false;
    for (Endpoint* const endpoint : holders_) {
        // One whose peer is dead takes seconds to close, and is not waited for.
        closing += endpoint->has_begun_closing_since(now - shortest_turn) ? 1 : 0;
        needs_polling = needs_polling || endpoint->needs_polling();
        if (!waiting_.empty() && endpoint->may_close(now)) {
            victims.push_back(endpoint);
        }
    }
    keep_least_recent(victims, waiting_.size() - std::min(closing, waiting_.size()), &Endpoint::last_use);
    for (Endpoint* const endpoint : victims) {
        endpoint->attempt([&] { endpoint->close(now); });
    }
    return needs_polling || !victims.empty() || !waiting_.empty();
}

}  // namespace ferry::verbs
