#pragma once

#include <algorithm>
#include <bit>
#include <vector>

namespace ferry::core {

class Endpoint;

/// The work that a worker's next poll must do besides polling the interfaces. A poll tests only `due`.
struct Scheduler {
    /// Makes room for so many endpoints, since queueing on one or failing it must not need memory.
    void reserve(std::size_t endpoints) {
        blocked.reserve(std::bit_ceil(endpoints));
        failed.reserve(std::bit_ceil(endpoints));
    }

    void purge_later(Endpoint& endpoint) noexcept {
        if (std::ranges::count(failed, &endpoint) == 0) {
            failed.push_back(&endpoint);
            due = true;
        }
    }

    bool due = false;
    // No descriptor announces these three, so the worker must not sleep while one is set.
    bool woken = false;       // some pending queue has been signalled
    bool room_freed = false;  // a reservation has ended that had a send refused
    bool layer_polls = false;

    std::vector<Endpoint*> blocked;  // those whose pending queue holds something
    std::vector<Endpoint*> failed;   // those that await their purge, the oldest first
};

}  // namespace ferry::core
