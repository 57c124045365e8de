// The packets by which members tell each other of trouble.
#pragma once

#include "collective/schedule.hpp"
#include "tag/tag.hpp"

namespace ferry::collective {

struct Service {
    enum Id : std::uint32_t {
        probe = tag::Service::end,  // Probe
        abort                       // Position, then the error's text. The header has its status.
    };
};

static_assert(Service::abort < core::hello_service);

/// Names one collective.
struct Position {
    static Position in(std::uint64_t tag) {
        return {static_cast<std::uint32_t>(tag >> 32U), static_cast<std::uint32_t>(tag)};
    }
    [[nodiscard]] std::uint64_t tag() const { return std::uint64_t{group} << 32U | sequence; }
    /// Sequence numbers wrap around.
    [[nodiscard]] bool follows_or_is(Position other) const {
        return group == other.group && static_cast<std::int32_t>(sequence - other.sequence) >= 0;
    }

    std::uint32_t group;
    std::uint32_t sequence;
};

/// Sent to a neighbour that has been awaited for long, since members that disagree may never exchange a message. It is
/// answered by an abort if they do disagree.
struct Probe {
    Position position;
    std::uint64_t members;  // their digest
    Call::Terms terms;
};

}  // namespace ferry::collective
