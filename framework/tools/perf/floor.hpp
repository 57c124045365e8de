#pragma once

#include <ferry/ferry.hpp>
#include <ferry/kit/posix.hpp>

#include "tools/perf/floor_lines.hpp"

namespace ferry::perf {

/// Shares the floor's cache lines between ranks 0 and 1.
class Floor {
public:
    /// Collective.
    explicit Floor(Context& context);

    std::optional<FloorLines> lines;  // if the two can share memory

private:
    kit::Mapping memory_;
};

}  // namespace ferry::perf
