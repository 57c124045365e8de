// Runting read: how much of a message, its runt, is sent ahead while the receiver reads the rest.
#pragma once

#include <algorithm>
#include <cstdint>

#include <ferry/types.h>

namespace ferry::tag {

/// Copies to a device are slow unless aligned, and NCCL's LL128 protocol polls a flag at the end of each 128 bytes.
constexpr std::uint64_t runt_alignment(ferry_memory_kind memory, bool in_order_128) {
    return in_order_128 ? 128 : memory == FERRY_MEMORY_DEVICE ? 64 : 8;
}

/// Zero means a plain read.
constexpr std::uint64_t runt_size(std::uint64_t budget, std::uint64_t in_flight, std::uint64_t length,
                                  std::uint64_t alignment) {
    return in_flight > budget ? 0 : std::min(budget - in_flight, length) / alignment * alignment;
}

}  // namespace ferry::tag
