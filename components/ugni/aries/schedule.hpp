#pragma once

#include <random>

#include "packet.hpp"

namespace ferry::aries {

/// The source of all of a domain's randomness. With seed 0 nothing is delayed or refused. Time is counted in the
/// domain's ticks and never read from a clock, so the same calls give the same schedule.
class Schedule {
public:
    Schedule(std::uint64_t seed, std::uint64_t stream)
        : hostile_{seed != 0}, random_{seed * 0x9e3779b97f4a7c15 + stream} {}

    static constexpr std::uint64_t longest_delay = 1024;

    [[nodiscard]] bool hostile() const { return hostile_; }
    bool one_in(std::uint64_t times) { return hostile_ && random_() % times == 0; }

    /// Mostly short, and now and then long enough for many others to overtake.
    std::uint64_t delay() {
        std::uint64_t most = 2;
        while (most < longest_delay && one_in(4)) {
            most *= 8;
        }
        return hostile_ ? random_() % most : 0;
    }

    /// For data whose transfer has already completed locally, where a long delay exposes ordering bugs.
    std::uint64_t long_delay() { return one_in(2) ? random_() % longest_delay : delay(); }

    /// A multiple of 8, since an aligned word always lands whole.
    std::uint64_t packet_size(std::uint64_t length) {
        const std::uint64_t most = std::min<std::uint64_t>(length, largest_payload) / 8;
        return hostile_ && most > 1 ? (most / 2 + random_() % (most / 2) + 1) * 8 : largest_payload;
    }

private:
    bool hostile_;
    std::mt19937_64 random_;
};

}  // namespace ferry::aries
