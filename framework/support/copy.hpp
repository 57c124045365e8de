#pragma once

#include <cstddef>
#include <vector>

namespace ferry::support {

using CopyFunction = void (*)(void* destination, const void* source, std::size_t size);

/// A memmove.
struct CopyRoutine {
    const char* name;
    CopyFunction run;
};

/// Those that this processor can run, the best first and the C library's last.
std::vector<CopyRoutine> copy_routines();

}  // namespace ferry::support
