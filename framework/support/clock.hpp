#pragma once

#include <chrono>
#include <ctime>

namespace ferry::support {

using Clock = std::chrono::steady_clock;
using Duration = std::chrono::nanoseconds;

inline timespec to_timespec(Duration duration) {
    const auto seconds = std::chrono::duration_cast<std::chrono::seconds>(duration);
    return {seconds.count(), (duration - seconds).count()};
}

}  // namespace ferry::support
