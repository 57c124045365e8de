#pragma once

#include "tools/run/options.hpp"
#include "tools/run/signals.hpp"

namespace ferry::run {

/// Runs the job from start to end, in a child of the process `front`, and gives the launcher's exit status.
int supervise(const Options& options, const Signals& signals, pid_t front);

}  // namespace ferry::run
