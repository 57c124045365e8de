#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "support/clock.hpp"

namespace ferry::core {

/// What a worker has pending with one peer, as clauses that begin with a verb.
struct PendingReport {
    /// `oldest` describes the first of `count` operations or messages.
    void add(const std::string& oldest, std::size_t count = 1);

    std::vector<std::string> clauses;
};

/// The first line of a stall report. `call` is the blocking call that the process is in, or null.
std::string stall_heading(const std::string& who, support::Duration stall_time, const char* call);

/// Notices when a worker has been polled for a time, and nothing has happened.
class StallClock {
public:
    /// 0 means never.
    explicit StallClock(support::Duration limit) : limit_{limit} {}

    /// How long a wait may sleep before the next call of has_run_out(); negative for ever.
    [[nodiscard]] support::Duration longest_sleep() const {
        return limit_.count() != 0 ? limit_ / 4 : support::Duration{-1};
    }

    /// Forgets the time that has passed.
    void restart() {
        last_asked_ = {};
        reported_ = false;
    }

    /// The events around a keep-alive are no progress. Its completion may come after the next check.
    void note_keep_alive() { checks_to_ignore_ = 2; }

    /// True once for each stall.
    bool has_run_out(support::Duration now, std::uint64_t events);

private:
    support::Duration limit_;
    support::Duration last_asked_{};
    support::Duration quiet_since_{};
    std::uint64_t events_ = 0;
    unsigned checks_to_ignore_ = 0;
    bool reported_ = false;
};

}  // namespace ferry::core
