#pragma once

#include <ferry/ferry.hpp>
#include <ferry/kit/posix.hpp>

namespace ferry::perf {

/// The latency floor: the time to pass a cache line between two ranks, with no library in between. The scheduler or
/// hypervisor may move the ranks at any moment, so it is measured between the rounds.
class Floor {
public:
    /// Collective. It stays unavailable unless ranks 0 and 1 can share memory.
    explicit Floor(Context& context);

    [[nodiscard]] bool available() const { return available_; }
    /// Rank 0 calls lead() while rank 1 calls follow(). The result is in nanoseconds.
    double lead();
    void follow();

private:
    kit::Mapping lines_;
    bool available_ = false;
    std::uint64_t turn_ = 0;
};

}  // namespace ferry::perf
