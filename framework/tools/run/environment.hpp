// The ranks' environment variables. They are set in the calling process, for the ranks to inherit.
#pragma once

#include "tools/run/options.hpp"

namespace ferry::run {

/// Exports --mca and --tune, replacing those of an outer ferry_run. Throws if a tune file is unreadable or invalid.
void export_parameters(const Options& options);

void export_job(std::uint32_t ranks, const std::string& socket_name, std::uint64_t token);
void export_rank(std::uint32_t rank);

}  // namespace ferry::run
