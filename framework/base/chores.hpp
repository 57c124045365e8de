#pragma once

namespace ferry::base {

/// Set by any part of a worker that has work for its polls beyond the ports, so that a poll tests one flag for all.
struct Chores {
    bool due = false;
};

}  // namespace ferry::base
