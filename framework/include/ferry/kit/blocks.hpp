// Equal blocks at equal distances, such as a column of a matrix.
#pragma once

#include <ferry/kit/access.hpp>

namespace ferry::kit {

/// The layout of a strided transfer with one dimension.
struct Blocks {
    /// The distance from the start of the first block to the end of the last, if the blocks hold `bytes` in all. It is
    /// UINT64_MAX if `bytes` is not a positive multiple of `size`, or if the distance overflows.
    [[nodiscard]] constexpr std::uint64_t extent(std::uint64_t bytes) const {
        std::uint64_t result = 0;
        const bool valid = size != 0 && bytes >= size && bytes % size == 0 &&
                           !__builtin_mul_overflow(bytes / size - 1, stride, &result) &&
                           !__builtin_add_overflow(result, size, &result);
        return valid ? result : UINT64_MAX;
    }

    std::uint64_t size;  ///< bytes in one block
    /// Bytes from the start of one block to that of the next. In local memory it may be a negative number, cast.
    std::uint64_t stride;
};

namespace detail {

template <class Size>
[[gnu::always_inline]] inline void copy_each(std::byte* to, std::uint64_t to_stride, const std::byte* from,
                                             std::uint64_t from_stride, Size size, std::uint64_t count) {
    for (std::uint64_t index = 0; index < count; ++index) {
        std::memcpy(to + static_cast<std::ptrdiff_t>(index * to_stride),
                    from + static_cast<std::ptrdiff_t>(index * from_stride), size);
    }
}

inline void copy_blocks(void* destination, std::uint64_t to_stride, const void* source, std::uint64_t from_stride,
                        std::size_t size, std::uint64_t count) {
    auto* const to = static_cast<std::byte*>(destination);
    const auto* const from = static_cast<const std::byte*>(source);
    // A block of a known size takes one load and one store.
    switch (size) {
        case 4: copy_each(to, to_stride, from, from_stride, std::integral_constant<std::size_t, 4>{}, count); break;
        case 8: copy_each(to, to_stride, from, from_stride, std::integral_constant<std::size_t, 8>{}, count); break;
        case 16: copy_each(to, to_stride, from, from_stride, std::integral_constant<std::size_t, 16>{}, count); break;
        default: copy_each(to, to_stride, from, from_stride, size, count);
    }
}

}  // namespace detail

/// Gathers blocks, of which the first is at `first`, into `bytes` contiguous bytes at `packed`. `bytes` is a multiple
/// of the block size, which is not 0.
inline void pack(void* packed, const void* first, Blocks blocks, std::size_t bytes) {
    detail::copy_blocks(packed, blocks.size, first, blocks.stride, blocks.size, bytes / blocks.size);
}

/// The reverse of pack(): scatters `bytes` contiguous bytes into the blocks.
inline void unpack(void* first, Blocks blocks, const void* packed, std::size_t bytes) {
    detail::copy_blocks(first, blocks.stride, packed, blocks.size, blocks.size, bytes / blocks.size);
}

}  // namespace ferry::kit
