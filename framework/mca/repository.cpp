#include "mca/repository.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <set>

#include <fmt/ranges.h>

#include "support/error.hpp"
#include "support/text.hpp"

namespace ferry::mca {
namespace {

namespace fs = std::filesystem;
using support::error;

// Plugin name to path.
std::map<std::string, std::string> plugin_files(const std::string& folder, const std::string& kind) {
    const std::string prefix = "mca_" + kind + "_";
    std::map<std::string, std::string> files;
    std::error_code ignored;
    for (const fs::directory_entry& entry : fs::directory_iterator{folder, ignored}) {
        const std::string stem = entry.path().stem();
        if (entry.path().extension() == ".so" && stem.starts_with(prefix) && stem != prefix) {
            files[stem.substr(prefix.size())] = fs::absolute(entry.path());
        }
    }
    return files;
}

void read_table(Plugin& plugin, const ferry_plugin* table) {
    if (table == nullptr) {
        throw error(FERRY_ERR_CONFIGURATION, "it declined ferry's plugin ABI {}.{}", int{FERRY_PLUGIN_ABI_MAJOR},
                    int{FERRY_PLUGIN_ABI_MINOR});
    }
    if (table->abi_major != FERRY_PLUGIN_ABI_MAJOR || table->abi_minor != FERRY_PLUGIN_ABI_MINOR) {
        throw error(FERRY_ERR_CONFIGURATION, "it was built for plugin ABI {}.{}, but this ferry has {}.{}; rebuild it",
                    table->abi_major, table->abi_minor, int{FERRY_PLUGIN_ABI_MAJOR}, int{FERRY_PLUGIN_ABI_MINOR});
    }
    const ferry_plugin& own = plugin.table = *table;
    if (own.kind == nullptr || own.name == nullptr || own.version == nullptr || own.description == nullptr ||
        own.operations == nullptr || (own.parameters == nullptr && own.parameter_count != 0)) {
        throw error(FERRY_ERR_CONFIGURATION, "its table is incomplete");
    }
    if (plugin.owner != Owner{own.kind, own.name}) {
        throw error(FERRY_ERR_CONFIGURATION, "it identifies itself as {} {}, which does not match its file name",
                    own.kind, own.name);
    }
    plugin.parameters.assign(own.parameters, own.parameters + own.parameter_count);
    Registry::validate(plugin.parameters);
}

}  // namespace

Repository::Repository(Registry& registry, const std::string& system_folder, const ferry_host& host, support::Log& log)
    : registry_{registry}, host_{host}, log_{log} {
    const Parameter& path = registry.at("mca_base_component_path");
    for (const std::string& folder : support::split(path.value.text, ":")) {
        if (folder == "SYSTEM_DEFAULT") {
            folders_.push_back(system_folder);
        } else if (folder == "USER_DEFAULT") {
            if (const char* home = secure_getenv("HOME")) {
                folders_.push_back(std::string{home} + "/.ferry/components");
            }
        } else {
            std::error_code problem;
            if (const fs::directory_iterator probe{folder, problem}; problem) {
                log.warn(fmt::format("cannot search {} for plugins: {}; correct {} (source: {})", folder,
                                     problem.message(), path.name, path.source));
            }
            folders_.push_back(folder);
        }
    }
}

void Repository::load(const PluginKind& kind) {
    const std::array<ferry_parameter, 1> list{
        kit::Parameter{.name = "",
                       .level = 1,
                       .help = "The components to use: a,b for only these, ^a,b for all but these, empty for all"}};
    registry_.declare({kind.name}, list);
    const Selection selection{registry_.at(kind.name), kind.aliases};

    std::set<std::string> seen;
    for (const std::string& folder : folders_) {
        for (const auto& [name, path] : plugin_files(folder, kind.name)) {
            const Owner owner{kind.name, name};
            if (!seen.insert(path).second || find(owner, Plugin::State::loaded) != nullptr ||
                find(owner, Plugin::State::excluded) != nullptr) {
                continue;
            }
            Plugin& plugin = plugins_.emplace_back(Plugin{owner, path});
            plugin.named = selection.includes(name);
            if (selection.admits(name)) {
                open(plugin, kind);
            } else {
                plugin.reason = "excluded by " + selection.describe();
            }
            if (plugin.state == Plugin::State::broken && plugin.named) {
                throw error(FERRY_ERR_CONFIGURATION, "{} asks for {}, but {} cannot be used: {}", selection.describe(),
                            name, path, plugin.reason);
            }
            if (plugin.state == Plugin::State::broken) {
                log_.warn(fmt::format("skipping {}: {}. Remove the file, or set {} to ^{}", path, plugin.reason,
                                      kind.name, name));
            }
            if (plugin.state == Plugin::State::loaded) {
                registry_.declare(owner, plugin.parameters);
            }
            log_.note(fmt::format("{} {}: {}", kind.name, name,
                                  plugin.state == Plugin::State::loaded ? "loaded from " + path : plugin.reason));
        }
    }
    check_list(kind.name, selection);
}

void Repository::open(Plugin& plugin, const PluginKind& kind) const {
    try {
        const std::string symbol = fmt::format("mca_{}_{}_component", kind.name, plugin.owner.component);
        const auto entry = reinterpret_cast<ferry_plugin_entry>(plugin.library.emplace(plugin.path).symbol(symbol));
        if (entry == nullptr) {
            throw error(FERRY_ERR_CONFIGURATION, "it does not export {}", symbol);
        }
        if (!support::is_function(reinterpret_cast<void*>(entry))) {
            throw error(FERRY_ERR_CONFIGURATION, "its {} is not a function; is it a component of Open MPI's?", symbol);
        }
        read_table(plugin, entry(FERRY_PLUGIN_ABI_MAJOR, FERRY_PLUGIN_ABI_MINOR, &host_));
        kind.validate(plugin);
        plugin.state = Plugin::State::loaded;
    } catch (const Error& problem) {
        plugin = {plugin.owner, plugin.path, Plugin::State::broken, problem.what(), plugin.named};
    }
}

void Repository::check_list(const std::string& kind, const Selection& selection) const {
    std::vector<std::string> installed;
    for (const Plugin& plugin : plugins_) {
        if (plugin.owner.framework == kind) {
            installed.push_back(plugin.owner.component);
        }
    }
    for (const std::string& name : selection.names()) {
        if (std::ranges::count(installed, name) != 0) {
            continue;
        }
        const std::string message = fmt::format(
            "{} names '{}', but no such component is in {}; there are: {}", selection.describe(), name,
            fmt::join(folders_, ":"), installed.empty() ? "none" : fmt::to_string(fmt::join(installed, ", ")));
        // One parameter file may serve many installations, so excluding an absent plugin is not an error.
        if (!selection.excluding()) {
            throw Error{FERRY_ERR_CONFIGURATION, message};
        }
        log_.note(message);
    }
}

const Plugin* Repository::find(const Owner& owner, Plugin::State state) const {
    const auto found = std::ranges::find_if(
        plugins_, [&](const Plugin& plugin) { return plugin.owner == owner && plugin.state == state; });
    return found != plugins_.end() ? &*found : nullptr;
}

void Repository::check_unknown_names() const {
    // The parameters of an unopened plugin are unknown, so names with its prefix are not checked.
    std::vector<std::string> ignored;
    for (const Plugin& plugin : plugins_) {
        if (find(plugin.owner, Plugin::State::loaded) == nullptr) {
            ignored.push_back(plugin.owner.framework + "_" + plugin.owner.component + "_");
        }
    }
    const std::vector<std::string> messages = registry_.unknown_names(ignored);
    if (!messages.empty() && registry_.at("mca_base_strict").value.integer != 0) {
        throw Error{FERRY_ERR_CONFIGURATION, fmt::to_string(fmt::join(messages, "\n"))};
    }
    for (const std::string& message : messages) {
        log_.warn(message);
    }
}

}  // namespace ferry::mca
