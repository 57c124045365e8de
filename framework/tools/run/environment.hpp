// What the ranks learn through their environment. It is set in the calling process, for them to inherit.
#pragma once

#include "tools/run/options.hpp"

namespace ferry::run {

/// Hands on --mca and --tune, in place of an outer launcher's. Throws if a tune file is not fit to be read.
void export_parameters(const Options& options);

void export_job(std::uint32_t ranks, const std::string& socket_name, std::uint64_t token);
void export_rank(std::uint32_t rank);

}  // namespace ferry::run
