// The C library picks `rep movsb` even where it is slow; see try_string_copy().
#include "support/copy.hpp"

#include <cstdint>
#include <cstring>

#include <ferry/kit/string_copy.hpp>

namespace ferry::support {
namespace {

void copy_with_libc(void* destination, const void* source, std::size_t size) {
    std::memmove(destination, source, size);
}

#if defined(__x86_64__)

// For copies larger than the caches, the C library's non-temporal stores are faster.
constexpr std::size_t largest_vector_copy = std::size_t{16} << 20U;

// Below this, vectors are faster into lines that this core owns.
constexpr std::size_t smallest_string_copy = 2048;

template <class Vector>
[[gnu::always_inline]] inline void copy_with_vectors(void* destination, const void* source, std::size_t size) {
    constexpr std::size_t width = sizeof(Vector);
    auto* const to = static_cast<std::byte*>(destination);
    const auto* const from = static_cast<const std::byte*>(source);
    const auto start = reinterpret_cast<std::uintptr_t>(to);
    const std::uintptr_t distance = start - reinterpret_cast<std::uintptr_t>(from);
    if (size < width || size > largest_vector_copy || distance < size || -distance < size) {
        std::memmove(destination, source, size);
        return;
    }
    if (size >= smallest_string_copy && kit::try_string_copy(destination, source, size)) {
        return;
    }
    const auto move = [&](std::size_t offset) __attribute__((always_inline)) {
        Vector vector;
        std::memcpy(&vector, from + offset, width);
        std::memcpy(to + offset, &vector, width);
    };
    move(0);
    std::size_t done = width - start % width;
    for (; done + 4 * width <= size; done += 4 * width) {
        Vector a, b, c, d;  // NOLINT(readability-isolate-declaration)
        std::memcpy(&a, from + done, width);
        std::memcpy(&b, from + done + width, width);
        std::memcpy(&c, from + done + 2 * width, width);
        std::memcpy(&d, from + done + 3 * width, width);
        std::memcpy(to + done, &a, width);
        std::memcpy(to + done + width, &b, width);
        std::memcpy(to + done + 2 * width, &c, width);
        std::memcpy(to + done + 3 * width, &d, width);
    }
    for (; done + width <= size; done += width) {
        move(done);
    }
    move(size - width);
}

using Vector32 [[gnu::vector_size(32)]] = std::uint64_t;
using Vector64 [[gnu::vector_size(64)]] = std::uint64_t;

[[gnu::target("avx2")]] void copy_with_avx2(void* destination, const void* source, std::size_t size) {
    copy_with_vectors<Vector32>(destination, source, size);
}

[[gnu::target("avx512f")]] void copy_with_avx512(void* destination, const void* source, std::size_t size) {
    copy_with_vectors<Vector64>(destination, source, size);
}

#endif

}  // namespace

std::vector<CopyRoutine> copy_routines() {
    std::vector<CopyRoutine> routines;
#if defined(__x86_64__)
    __builtin_cpu_init();
    // CPUs with VBMI2 do not lower their clock for AVX-512.
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vbmi2")) {
        routines.push_back({"avx512", copy_with_avx512});
    }
    if (__builtin_cpu_supports("avx2")) {
        routines.push_back({"avx2", copy_with_avx2});
    }
#endif
    routines.push_back({"libc", copy_with_libc});
    return routines;
}

void copy_long(void* destination, const void* source, std::size_t size) {
    static const CopyFunction best = copy_routines().front().run;
    best(destination, source, size);
}

}  // namespace ferry::support
