#pragma once

#include <chrono>
#include <ctime>

namespace ferry::support {

using Clock = std::chrono::steady_clock;
using Duration = std::chrono::nanoseconds;

/// A clock that ticks every few milliseconds, and costs a few loads to read.
inline Duration coarse_now() {
    timespec now{};
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return std::chrono::seconds{now.tv_sec} + Duration{now.tv_nsec};
}

inline timespec to_timespec(Duration duration) {
    const auto seconds = std::chrono::duration_cast<std::chrono::seconds>(duration);
    return {seconds.count(), (duration - seconds).count()};
}

}  // namespace ferry::support
