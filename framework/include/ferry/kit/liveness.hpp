// The timers of a connection: Handshake repeats a request until it is answered, and KeepAlive notices a dead peer.
// They send nothing and take no lock. The component passes them the time of a PeerClock, and acts on their answers.
#pragma once

#include <algorithm>
#include <chrono>
#include <utility>

namespace ferry::kit {

/// A clock for peer time-outs. It leaves out the time for which this process was stopped, and so could hear no peer.
class PeerClock {
public:
    using Source = std::chrono::steady_clock;
    using Duration = Source::duration;

    /// A gap between two readings counts for at most `longest_gap`, so the owner must read the clock more often.
    explicit PeerClock(Duration longest_gap = std::chrono::milliseconds{200}, Source::time_point start = Source::now())
        : longest_gap_{longest_gap}, read_at_{start} {}

    /// Reads the clock, and returns the time that it has counted since its start.
    Duration now(Source::time_point real = Source::now()) {
        return elapsed_ += std::min(real - std::exchange(read_at_, real), longest_gap_);
    }

    /// The latest reading, for paths that cannot afford a new one.
    [[nodiscard]] Duration last() const { return elapsed_; }

private:
    Duration longest_gap_;
    Source::time_point read_at_;
    Duration elapsed_{};
};

/// The retransmission schedule of one request, such as a connect request. It never gives up: KeepAlive decides that.
class Handshake {
public:
    using Duration = PeerClock::Duration;

    /// The age at which an unanswered connect is late. The port should then pass FERRY_RETRY to the upcall reached, so
    /// that ferry tries the next rail.
    static constexpr std::chrono::seconds late_after{1};

    /// The pause after each attempt is the request's age divided by `divisor`, kept between `shortest` and `longest`.
    struct Backoff {
        Duration shortest = std::chrono::milliseconds{20};
        Duration longest = std::chrono::seconds{1};
        int divisor = 2;
        Duration starts_after{};  // until this age there is no pause
    };

    /// Starts the schedule at `now`.
    Handshake(const Backoff& backoff, Duration now) : backoff_{backoff}, start_{now}, next_{now} {}

    /// Whether to send the request now. The first call returns true, and each true schedules the next attempt.
    bool send_due(Duration now) {
        const bool due = now >= next_;
        if (const Duration age = now - start_; due && age >= backoff_.starts_after) {
            next_ = now + std::clamp(age / backoff_.divisor, backoff_.shortest, backoff_.longest);
        }
        return due;
    }

    /// Returns true once, at the first call after the request has reached the age late_after.
    bool turned_late(Duration now) { return now - start_ >= late_after && !std::exchange(late_, true); }
    /// Whether turned_late() has returned true.
    [[nodiscard]] bool is_late() const { return late_; }

private:
    Backoff backoff_;
    Duration start_;
    Duration next_;
    bool late_ = false;
};

/// Tracks how long one peer has been silent: when to ping it, and when it has failed.
class KeepAlive {
public:
    using Duration = PeerClock::Duration;

    static constexpr int pings_per_timeout = 4;

    /// `timeout` is the silence after which the peer has failed, usually ferry_btl_setup::peer_timeout_ns.
    KeepAlive(Duration timeout, Duration now) : timeout_{timeout}, heard_at_{now}, pinged_at_{now} {}

    /// Records that the peer has been heard from. Call it for each sign of life.
    void reset(Duration now) { heard_at_ = pinged_at_ = now; }
    /// The time since the last reset(), or since construction.
    [[nodiscard]] Duration silence(Duration now) const { return now - heard_at_; }

    /// Whether the peer has been silent for the whole time-out. `is_watched` says that the kernel will report the
    /// peer's exit, as it does for a process on this node. Such a peer never expires, because it may only be stopped in
    /// a debugger.
    [[nodiscard]] bool expired(Duration now, bool is_watched = false) const {
        return !is_watched && silence(now) >= timeout_;
    }

    /// Whether to ping now. It returns true pings_per_timeout times in each time-out of silence.
    bool ping_due(Duration now) {
        const bool due = now - pinged_at_ >= timeout_ / pings_per_timeout;
        pinged_at_ = due ? now : pinged_at_;
        return due;
    }

private:
    Duration timeout_;
    Duration heard_at_;
    Duration pinged_at_;
};

}  // namespace ferry::kit
