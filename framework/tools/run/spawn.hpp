#pragma once

#include <map>

#include "tools/run/options.hpp"
#include "tools/run/signals.hpp"

namespace ferry::run {

/// Starts the ranks, and gives the rank of each process. Throws unless all have come to run the program.
std::map<pid_t, std::uint32_t> spawn_ranks(const Options& options, const Signals& signals);

}  // namespace ferry::run
