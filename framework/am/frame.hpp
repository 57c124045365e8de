// What precedes the payload of a Short, Medium or Long: its arguments, padded to 8 bytes, and a Long's destination. The
// message's tag says which there are.
#pragma once

#include "memory/regions.hpp"
#include "tag/wire.hpp"

namespace ferry::protocol {

struct Frame {
    enum class Shape : std::uint32_t { medium, short_one, packed_long, rdma_long };

    struct Destination {
        std::uint64_t stamp;
        std::uint64_t offset;
        std::uint64_t slot;
    };

    static constexpr Frame from_bits(std::uint32_t bits) { return {Shape{bits % 4}, bits / 4}; }
    [[nodiscard]] constexpr std::uint32_t bits() const { return static_cast<std::uint32_t>(shape) + 4 * arguments; }

    [[nodiscard]] constexpr bool is_long() const { return shape >= Shape::packed_long; }
    [[nodiscard]] constexpr std::size_t arguments_size() const { return std::size_t{arguments + 1} / 2 * 8; }
    /// A payload that went by RDMA leaves its size in its place.
    [[nodiscard]] constexpr std::size_t size() const {
        return arguments_size() + (is_long() ? sizeof(Destination) : 0) +
               (shape == Shape::rdma_long ? sizeof(std::uint64_t) : 0);
    }

    void write(std::byte* room, const ferry_am& am) const;

    Shape shape;
    std::uint32_t arguments;
};

static_assert(Frame{Frame::Shape::rdma_long, FERRY_MAX_ARGUMENTS}.size() <= base::largest_frame);

/// Takes the frame off a message, and puts a packed payload in place.
ferry_status unframe(const memory::Regions& regions, base::Endpoint& endpoint, base::Header tag,
                     ferry_message& message);

}  // namespace ferry::protocol
