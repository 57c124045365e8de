#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace ferry::run {

enum class BindTo { core_if_enough, core, none };

struct Options {
    std::uint32_t ranks = 0;
    std::vector<std::pair<std::string, std::string>> settings;
    std::vector<std::string> tune_files;
    BindTo bind_to = BindTo::core_if_enough;
    std::optional<double> timeout;  // in seconds
    bool keep_going = false;
    std::vector<std::string> command;
};

/// The options; or the exit status, once it has printed the help, the version or what is wrong.
std::variant<Options, int> parse_options(int argc, char** argv);

}  // namespace ferry::run
