#pragma once

#include <sys/random.h>

#include <cstdint>

#include <ferry/kit/posix.hpp>

namespace ferry::support {

/// A random number from the kernel; never 0.
inline std::uint64_t random_id() {
    std::uint64_t id = 0;
    while (id == 0) {
        if (getrandom(&id, sizeof id, 0) < 0 && errno != EINTR) {
            kit::throw_errno("cannot draw a random number");
        }
    }
    return id;
}

}  // namespace ferry::support
