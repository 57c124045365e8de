// Valgrind's memcheck sees no write by another process or by a device, and must be told of it.
#pragma once

#if __has_include(<valgrind/memcheck.h>)
#include <valgrind/memcheck.h>
#endif

#include <cstddef>

namespace ferry::kit {

/// Tells memcheck that the bytes have been written. Without Valgrind it does nothing.
inline void mark_defined([[maybe_unused]] const void* memory, [[maybe_unused]] std::size_t size) {
#ifdef VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE
    VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE(memory, size);
#endif
}

/// Returns the result of `call`, and suppresses memcheck's reports during it. It is for a system call on whole pages,
/// parts of which memcheck considers unallocated. `call` must not throw.
template <class Call>
auto unchecked(Call call) {
#ifdef VALGRIND_DISABLE_ERROR_REPORTING
    VALGRIND_DISABLE_ERROR_REPORTING;
    const auto result = call();
    VALGRIND_ENABLE_ERROR_REPORTING;
    return result;
#else
    return call();
#endif
}

}  // namespace ferry::kit
