#pragma once

#include <string>

namespace ferry::mca {

/// Weakest first.
enum class Source { built_in, file, tune_file, environment, command_line, api, override_file };

struct Origin {
    Source source = Source::built_in;
    std::string file{};
    int line = 0;

    /// The source as ompi_info prints it.
    [[nodiscard]] std::string describe() const {
        switch (source) {
            case Source::built_in: return "default";
            case Source::environment: return "environment";
            case Source::command_line: return "command line";
            case Source::api: return "set";
            default: return "file (" + file + ":" + std::to_string(line) + ")";
        }
    }
};

/// A name and an unparsed value.
struct Setting {
    std::string name;
    std::string value;
    Origin origin;
};

inline constexpr std::string_view environment_prefix = "FERRY_MCA_";

// The variables by which ferry_run passes --mca and --tune to its ranks, with their precedence and source.
inline constexpr std::string_view launcher_setting_prefix = "FERRY_RUN_MCA_";
inline constexpr std::string_view launcher_tune_prefix = "FERRY_RUN_TUNE_";

}  // namespace ferry::mca
