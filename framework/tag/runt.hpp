// How much of a message goes ahead of its read, and how a run of bytes is cut into packets.
#pragma once

#include <algorithm>
#include <cstdint>

#include <ferry/types.h>

namespace ferry::protocol {

/// Copies to a device are slow unless aligned, and LL128 polls a flag at the end of each 128 bytes.
constexpr std::uint64_t runt_alignment(ferry_memory_kind memory, bool in_order_128) {
    return in_order_128 ? 128 : memory == FERRY_MEMORY_DEVICE ? 64 : 8;
}

/// Zero means a plain read.
constexpr std::uint64_t runt_size(std::uint64_t budget, std::uint64_t in_flight, std::uint64_t length,
                                  std::uint64_t alignment) {
    return in_flight > budget ? 0 : std::min(budget - in_flight, length) / alignment * alignment;
}

/// The next of as few and as equal packets as can carry what is left. All but the last are aligned, and that too if the
/// whole is. `capacity` is at least `alignment`.
constexpr std::uint64_t next_packet(std::uint64_t left, std::uint64_t capacity, std::uint64_t alignment) {
    if (left <= capacity) {
        return left;
    }
    const auto divide_up = [](std::uint64_t a, std::uint64_t b) { return (a - 1) / b + 1; };
    const std::uint64_t units = divide_up(left, alignment);
    return divide_up(units, divide_up(units, capacity / alignment)) * alignment;
}

}  // namespace ferry::protocol
