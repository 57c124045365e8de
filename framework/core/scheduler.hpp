#pragma once

namespace ferry::base {

/// Set by any part of a worker that has work for its polls beyond the interfaces, so that a poll tests one flag for
/// all.
struct Scheduler {
    bool due = false;
    /// A reservation has ended that made others wait. No module announces that room, so the worker must not sleep.
    bool room_after_reservation = false;
};

}  // namespace ferry::base
