#pragma once

#include <cstdint>

#include "support/clock.hpp"

namespace ferry::core {

/// Notices when a worker has been polled for a time, and nothing has happened.
class StallClock {
public:
    /// 0 means never.
    explicit StallClock(support::Duration limit) : limit_{limit} {}

    /// How long a wait may sleep before the next call of has_run_out(); negative for ever.
    [[nodiscard]] support::Duration longest_sleep() const {
        return limit_.count() != 0 ? limit_ / 4 : support::Duration{-1};
    }

    /// True once for each stall.
    bool has_run_out(support::Duration now, std::uint64_t events);

private:
    support::Duration limit_;
    support::Duration last_asked_{};
    support::Duration quiet_since_{};
    std::uint64_t events_ = 0;
    bool reported_ = false;
};

}  // namespace ferry::core
