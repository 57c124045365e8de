#pragma once

#include <optional>
#include <variant>

#include "mca/sources.hpp"

namespace ferry::info {

enum class Format { pretty, parsable, json };

struct Options {
    mca::Inputs inputs;
    Format format = Format::pretty;
    bool all = false;
    bool config = false;
    bool arch = false;
    bool hostname = false;
    bool capabilities = false;
    bool routes = false;
    bool doctor = false;
    std::vector<mca::Owner> parameters;  // either part may be "all"
    std::vector<std::string> types;
    std::vector<std::string> paths;
    std::uint32_t level = 1;
    std::string environment;  // the software that --env names

    /// Whether nothing in particular was asked for.
    [[nodiscard]] bool wants_summary() const {
        return all || !(config || arch || hostname || capabilities || routes || doctor || !parameters.empty() ||
                        !types.empty() || !paths.empty());
    }
};

/// The options, or else the exit status.
std::variant<Options, int> parse_options(int argc, char** argv);

}  // namespace ferry::info
