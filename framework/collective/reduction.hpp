#pragma once

#include <cstddef>
#include <cstdint>

namespace ferry::collective {

/// Combines the elements of two arrays of `size` bytes. `result` may be either, and none need be aligned.
using Reduction = void (*)(std::byte* result, const std::byte* first, const std::byte* second, std::size_t size);

/// For a ferry_atomic_op and a ferry_atomic_type; null if there is none.
Reduction reduction_for(std::uint32_t op, std::uint32_t type);

}  // namespace ferry::collective
