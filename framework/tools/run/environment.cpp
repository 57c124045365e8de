#include "tools/run/environment.hpp"

#include <cstdlib>
#include <filesystem>

#include <ferry/kit/posix.hpp>

#include "bootstrap/launcher_protocol.hpp"
#include "mca/parameter_file.hpp"
#include "mca/text_file.hpp"
#include "support/error.hpp"

namespace ferry::run {
namespace {

namespace launcher = bootstrap::launcher;

void set_variable(const std::string& name, const std::string& value) {
    if (setenv(name.c_str(), value.c_str(), 1) != 0) {
        kit::throw_errno("cannot set an environment variable");
    }
}

void unset_outer_launcher_variables() {
    std::vector<std::string> names;
    for (char** entry = environ; *entry != nullptr; ++entry) {
        if (const std::string_view variable = *entry; variable.starts_with("FERRY_RUN_")) {
            names.emplace_back(variable.substr(0, variable.find('=')));
        }
    }
    for (const std::string& name : names) {
        unsetenv(name.c_str());
    }
}

// Reports a bad file once, rather than from each rank. Warnings are left to the ranks.
void check_tune_file(const std::string& path) {
    if (std::error_code ignored; std::filesystem::is_fifo(path, ignored)) {
        throw support::error(FERRY_ERR_CONFIGURATION, "{} is a pipe, but each rank must read it; use a file", path);
    }
    support::Log discarded;
    discarded.hold_warnings();
    mca::parse_parameter_file(mca::read_text_file(path), path, mca::Source::tune_file, discarded);
}

}  // namespace

void export_parameters(const Options& options) {
    unset_outer_launcher_variables();
    for (const auto& [name, value] : options.settings) {
        set_variable(fmt::format("{}{}", mca::launcher_setting_prefix, name), value);
    }
    for (std::size_t index = 0; const std::string& path : options.tune_files) {
        check_tune_file(path);
        set_variable(fmt::format("{}{}", mca::launcher_tune_prefix, index++), std::filesystem::absolute(path));
    }
}

void export_job(std::uint32_t ranks, const std::string& socket_name, std::uint64_t token) {
    set_variable(launcher::size_variable, std::to_string(ranks));
    set_variable(launcher::local_size_variable, std::to_string(ranks));
    set_variable(launcher::socket_variable, socket_name);
    set_variable(launcher::token_variable, std::to_string(token));
}

void export_rank(std::uint32_t rank) { set_variable(launcher::rank_variable, std::to_string(rank)); }

}  // namespace ferry::run
