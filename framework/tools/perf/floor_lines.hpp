// It needs no part of ferry, so that contrib/bench measures the same under MPI.
#pragma once

#include <sched.h>

#include <atomic>
#include <chrono>
#include <optional>
#include <stdexcept>

namespace ferry::perf {

using Clock = std::chrono::steady_clock;

/// The latency floor: the time to pass a cache line between two ranks, with no library in between. The scheduler or
/// hypervisor may move the ranks at any moment, so it is measured between the rounds.
class FloorLines {
public:
    static constexpr std::size_t line = 64;
    // A cache line's latency depends on the slice of the shared cache that its address maps to, so average over many.
    static constexpr std::size_t lines = 512;
    static constexpr std::size_t size = 2 * lines * line;

    /// `memory` is shared by the two ranks, has `size` bytes and starts zeroed.
    explicit FloorLines(std::byte* memory) : memory_{memory} {}

    /// Rank 0 calls lead() while rank 1 calls follow(). The result is in nanoseconds.
    double lead() {
        Clock::time_point start;
        for (int done = -warm_up_turns; done < timed_turns; ++done) {
            start = done == 0 ? Clock::now() : start;
            ++turn_;
            word(0).store(turn_, std::memory_order_release);
            await(word(1));
        }
        return std::chrono::duration<double, std::nano>{Clock::now() - start}.count() / (2 * timed_turns);
    }

    void follow() {
        for (int done = -warm_up_turns; done < timed_turns; ++done) {
            ++turn_;
            await(word(0));
            word(1).store(turn_, std::memory_order_release);
        }
    }

private:
    static constexpr int warm_up_turns = 64;
    static constexpr int timed_turns = 1024;

    [[nodiscard]] std::atomic<std::uint64_t>& word(std::size_t direction) const {
        return *reinterpret_cast<std::atomic<std::uint64_t>*>(memory_ + (direction * lines + turn_ % lines) * line);
    }

    void await(const std::atomic<std::uint64_t>& awaited) const {
        std::optional<Clock::time_point> since;
        for (std::uint32_t spins = 1; awaited.load(std::memory_order_acquire) != turn_; ++spins) {
            // Yield now and then, because both ranks may share one processor.
            if (spins % 8192 == 0) {
                sched_yield();
                since = since.value_or(Clock::now());
                if (Clock::now() - *since > std::chrono::seconds{30}) {
                    throw std::runtime_error{"the other rank stopped while the floor was measured"};
                }
            }
        }
    }

    std::byte* memory_;
    std::uint64_t turn_ = 0;
};

}  // namespace ferry::perf
