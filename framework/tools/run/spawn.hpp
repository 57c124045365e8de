#pragma once

#include <map>

#include "tools/run/options.hpp"
#include "tools/run/signals.hpp"

namespace ferry::run {

/// Starts the ranks, and returns the rank of each PID. Throws unless every exec succeeded.
std::map<pid_t, std::uint32_t> spawn_ranks(const Options& options, const Signals& signals);

}  // namespace ferry::run
