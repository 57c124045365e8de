#pragma once

#include <cstddef>
#include <vector>

#include <ferry/kit/access.hpp>

namespace ferry::support {

using CopyFunction = void (*)(void* destination, const void* source, std::size_t size);

/// An implementation of memmove.
struct CopyRoutine {
    const char* name;
    CopyFunction run;
};

/// The routines that this CPU supports, the fastest first and the C library's last.
std::vector<CopyRoutine> copy_routines();

/// A memmove by the fastest routine.
void copy_long(void* destination, const void* source, std::size_t size);

[[gnu::always_inline]] inline void copy(void* destination, const void* source, std::size_t size) {
    if (size <= kit::short_copy_limit) {
        kit::copy_short(destination, source, size);
    } else {
        copy_long(destination, source, size);
    }
}

}  // namespace ferry::support
