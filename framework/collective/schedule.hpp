#pragma once

#include <string>

#include <ferry/ferry.h>

#include "collective/reduction.hpp"
#include "collective/topology.hpp"

namespace ferry::collective {

/// One collective, as the program has posted it.
struct Call {
    enum class Kind : std::uint8_t { barrier, broadcast, allgather, allreduce };

    /// What all members must agree on.
    struct Terms {
        bool operator==(const Terms&) const = default;
        [[nodiscard]] std::string describe() const;

        std::uint64_t size = 0;  // in bytes, from one member
        std::uint32_t root = 0;
        Kind kind = Kind::barrier;
        std::uint8_t op = 0;
        std::uint8_t type = 0;
        std::uint8_t unused = 0;
    };

    Terms terms{};
    const std::byte* mine = nullptr;
    std::byte* result = nullptr;
    ferry_completion* completion = nullptr;
};

/// A send and a receive that run together, with one neighbour. Then the arrival may be combined with data from here.
struct Step {
    std::uint32_t neighbour;
    std::optional<std::span<const std::byte>> send{};
    std::optional<std::span<std::byte>> receive{};
    std::byte* result = nullptr;  // as long as `receive`; null if there is no reduction
    const std::byte* operand = nullptr;
    bool arrival_is_first = false;  // operands keep the order of their positions, so that all members get the same bits
};

/// Replaces `steps`. Here an allgather's result is in the order of the positions, and already holds this member's part.
class Schedule {
public:
    void plan_barrier(const Topology& topology);
    void plan_broadcast(const Topology& topology, std::uint32_t root, std::span<std::byte> data);
    void plan_allgather(const Topology& topology, std::span<std::byte> all, std::size_t size);
    /// `scratch` is as long as the result. A group of one has no steps.
    void plan_allreduce(const Topology& topology, const Call& call, std::byte* scratch);

    std::vector<Step> steps;

private:
    template <class Part>
    void plan_copies(const Topology& topology, Part part, std::span<std::byte> whole);
};

}  // namespace ferry::collective
