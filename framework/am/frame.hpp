// What precedes the payload of a Short, Medium or Long: its arguments, padded to 8 bytes, and a Long's destination. The
// header's frame bits say which are there.
#pragma once

#include "core/core.hpp"

namespace ferry::am {

struct Frame {
    enum class Shape : std::uint32_t { medium, short_one, packed_long, rdma_long };

    struct Destination {
        std::uint64_t stamp;
        std::uint64_t offset;
        std::uint64_t slot;
    };

    static constexpr std::size_t largest = core::largest_message - FERRY_MAX_MESSAGE;

    static constexpr Frame from_bits(std::uint32_t bits) { return {Shape{bits % 4}, bits / 4}; }
    [[nodiscard]] constexpr std::uint32_t bits() const { return static_cast<std::uint32_t>(shape) + 4 * arguments; }

    [[nodiscard]] constexpr bool is_long() const { return shape >= Shape::packed_long; }
    [[nodiscard]] constexpr std::size_t arguments_size() const { return std::size_t{arguments + 1} / 2 * 8; }
    /// A Long that went by RDMA has its size in place of its payload.
    [[nodiscard]] constexpr std::size_t size() const {
        return arguments_size() + (is_long() ? sizeof(Destination) : 0) +
               (shape == Shape::rdma_long ? sizeof(std::uint64_t) : 0);
    }

    void write(std::byte* room, const ferry_am& am) const;

    Shape shape;
    std::uint32_t arguments;
};

static_assert(Frame{Frame::Shape::rdma_long, FERRY_MAX_ARGUMENTS}.size() <= Frame::largest);

/// Takes the frame off a message, and copies a packed Long into its region. After an error the handler must not run.
ferry_status unframe(const core::Endpoint& endpoint, core::Header header, ferry_message& message);

}  // namespace ferry::am
