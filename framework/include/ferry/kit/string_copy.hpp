// x86's `rep movsb` replaces whole cache lines without fetching them first. Into memory that another core has read, it
// is up to twice as fast as vector stores.
#pragma once

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include <cstddef>
#include <cstdint>

namespace ferry::kit {

/// Whether the instruction starts quickly on this CPU (FSRM).
inline bool has_fast_string_copy() noexcept {
#if defined(__x86_64__)
    unsigned unused = 0;
    unsigned features = 0;
    return __get_cpuid_count(7, 0, &unused, &unused, &unused, &features) != 0 && (features >> 4U & 1U) != 0;
#else
    return false;
#endif
}

// Internal: the sanitizers do not see what inline assembly touches.
#if defined(__has_feature)
inline constexpr bool is_sanitized = __has_feature(address_sanitizer) || __has_feature(thread_sanitizer);
#elif defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
inline constexpr bool is_sanitized = true;
#else
inline constexpr bool is_sanitized = false;
#endif

/// Whether this process uses the instruction: the CPU has FSRM, and the build has no address or thread sanitizer.
inline const bool uses_string_copy = !is_sanitized && has_fast_string_copy();

/// Whether the instruction is in use, and is fast for these two addresses.
inline bool suits_string_copy(const void* destination, const void* source) {
    // A Zen 4 is twenty times slower when the destination lies just past the source modulo 4096.
    const std::uintptr_t distance =
        reinterpret_cast<std::uintptr_t>(destination) - reinterpret_cast<std::uintptr_t>(source);
    return uses_string_copy && (distance - 1) % 4096 >= 63;
}

/// Copies with the instruction if suits_string_copy(). Otherwise it copies nothing, and returns false. The ranges must
/// not overlap.
inline bool try_string_copy([[maybe_unused]] void* destination, [[maybe_unused]] const void* source,
                            [[maybe_unused]] std::size_t size) {
#if defined(__x86_64__)
    if (suits_string_copy(destination, source)) {
        asm volatile("rep movsb" : "+D"(destination), "+S"(source), "+c"(size) : : "memory");
        return true;
    }
#endif
    return false;
}

}  // namespace ferry::kit
