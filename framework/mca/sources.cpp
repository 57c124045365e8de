#include "mca/sources.hpp"

#include <sys/auxv.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <ranges>

#include <fmt/ranges.h>

#include "mca/parameter_file.hpp"
#include "mca/text_file.hpp"
#include "support/error.hpp"
#include "support/text.hpp"

namespace ferry::mca {
namespace {

Registry make_registry(std::vector<Setting> settings, const std::string& default_files, support::Log& log) {
    const std::array<ferry_parameter, 5> table{
        kit::Parameter{.name = "param_files",
                       .level = 2,
                       .default_value = default_files.c_str(),
                       .help = "Comma-separated parameter files to read in place of the user's and the system's, "
                               "highest priority first; or none"},
        kit::Parameter{.name = "/mca_param_files", .synonym_of = "param_files", .deprecated = true},
        kit::Parameter{.name = "component_path",
                       .level = 2,
                       .default_value = "SYSTEM_DEFAULT:USER_DEFAULT",
                       .help = "Colon-separated folders to search for plugins. SYSTEM_DEFAULT is ferry's own, and "
                               "USER_DEFAULT is ~/.ferry/components"},
        kit::Parameter{.name = "/mca_component_path", .synonym_of = "component_path", .deprecated = true},
        kit::Parameter{.name = "strict",
                       .type = FERRY_PARAMETER_BOOL,
                       .level = 2,
                       .default_value = "false",
                       .help = "Make an unknown parameter an error rather than a warning"},
    };
    Registry registry{std::move(settings), log};
    registry.declare({"mca"}, table);
    return registry;
}

class Collector {
public:
    explicit Collector(support::Log& log) : log_{log} {}

    void add_file(const std::string& path, Source source) {
        const std::vector<Setting> found = parse_parameter_file(read_text_file(path), path, source, log_);
        settings.insert(settings.end(), found.begin(), found.end());
    }

    void add_file_if_present(const std::string& path, Source source) {
        if (access(path.c_str(), F_OK) == 0) {
            add_file(path, source);
        }
    }

    void add_environment(std::string_view prefix, Source source) {
        for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
            const std::string_view variable = *entry;
            const std::size_t equals = variable.find('=');
            if (variable.starts_with(prefix) && equals != std::string_view::npos) {
                settings.push_back({std::string{variable.substr(prefix.size(), equals - prefix.size())},
                                    std::string{variable.substr(equals + 1)},
                                    {source}});
            }
        }
    }

    std::vector<Setting> settings;

private:
    support::Log& log_;
};

}  // namespace

Registry read_sources(const Inputs& inputs, const std::string& sysconfdir, support::Log& log) {
    Collector collector{log};
    // A set-user-id program must not load the plugins that its caller names.
    if (getauxval(AT_SECURE) == 0) {
        collector.add_environment(environment_prefix, Source::environment);
        collector.add_environment(launcher_setting_prefix, Source::command_line);
    }
    for (int index = 0; const char* path = secure_getenv(fmt::format("{}{}", launcher_tune_prefix, index).c_str());
         ++index) {
        collector.add_file(path, Source::tune_file);
    }
    for (const std::string& path : inputs.tune_files) {
        collector.add_file(path, Source::tune_file);
    }
    collector.settings.insert(collector.settings.end(), inputs.settings.begin(), inputs.settings.end());
    collector.add_file_if_present(sysconfdir + "/ferry-mca-params-override.conf", Source::override_file);

    std::vector<std::string> usual_files{sysconfdir + "/ferry-mca-params.conf"};
    if (const char* home = secure_getenv("HOME")) {
        usual_files.insert(usual_files.begin(), std::string{home} + "/.ferry/mca-params.conf");
    }
    const std::string default_files = fmt::to_string(fmt::join(usual_files, ","));

    // Resolve mca_base_param_files first, from the stronger sources: it says which files to read.
    const Parameter choice = make_registry(collector.settings, default_files, log).at("mca_base_param_files");
    if (choice.origin.source == Source::built_in) {
        for (const std::string& path : std::views::reverse(usual_files)) {
            collector.add_file_if_present(path, Source::file);
        }
    } else if (support::lower_case(choice.value.text) != "none") {
        const std::vector<std::string> named = support::split(choice.value.text, ",");
        for (const std::string& path : std::views::reverse(named)) {
            collector.add_file(path, Source::file);
        }
    }
    std::erase_if(collector.settings, [&](const Setting& setting) {
        const bool too_late = setting.origin.source == Source::file &&
                              (setting.name == choice.name || setting.name == choice.synonyms.front().name);
        if (too_late) {
            log.warn(
                fmt::format("parameter {} (source: {}) is ignored, because it selects the parameter files; set it in "
                            "the environment",
                            setting.name, setting.origin.describe()));
        }
        return too_late;
    });
    return make_registry(std::move(collector.settings), default_files, log);
}

}  // namespace ferry::mca
