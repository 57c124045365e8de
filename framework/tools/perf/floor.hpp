#pragma once

#include <ferry/ferry.hpp>
#include <ferry/kit/posix.hpp>

namespace ferry::perf {

/// The time in which a cache line passes from one of two ranks to the other, with no library in between. The
/// machine may move the ranks nearer or further apart at any moment, so it is measured between the rounds.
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
