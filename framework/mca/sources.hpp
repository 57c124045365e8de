#pragma once

#include "mca/registry.hpp"

namespace ferry::mca {

/// The settings and tune files from the API, or from a tool's command line.
struct Inputs {
    std::vector<Setting> settings{};
    std::vector<std::string> tune_files{};
};

/// Reads every source, and declares the parameters of mca_base.
Registry read_sources(const Inputs& inputs, const std::string& sysconfdir, support::Log& log);

}  // namespace ferry::mca
