// What is installed: versions, paths, plugins and their parameters.
#include <algorithm>

#include <fmt/ranges.h>

#include "configured.h"
#include "support/host.hpp"
#include "support/text.hpp"
#include "tools/info/report.hpp"

namespace ferry::info {
namespace {

bool matches(const mca::Owner& pattern, const mca::Owner& owner) {
    return (pattern.framework == "all" || pattern.framework == owner.framework) &&
           (pattern.component == "all" || pattern.component == owner.component);
}

std::vector<Group> all_groups(const base::Plugins& plugins) {
    std::vector<Group> groups;
    for (const char* framework : {"mca", "btl", "accelerator"}) {
        groups.push_back({{framework}, nullptr});
        for (const mca::Plugin& plugin : plugins.repository().plugins()) {
            if (plugin.owner.framework == framework) {
                groups.push_back({plugin.owner, &plugin});
            }
        }
    }
    return groups;
}

void check_exists(const mca::Owner& pattern, const std::vector<Group>& groups) {
    std::vector<std::string> components;
    for (const Group& group : groups) {
        if (matches(pattern, group.owner)) {
            return;
        }
        if (matches({pattern.framework, "all"}, group.owner)) {
            components.push_back(group.owner.component);
        }
    }
    if (components.empty()) {
        throw support::error(FERRY_ERR_ARGUMENT, "there is no framework '{}'; there are: mca, btl, accelerator",
                             pattern.framework);
    }
    throw support::error(FERRY_ERR_ARGUMENT, "there is no component '{}' in {}; there are: {}", pattern.component,
                         pattern.framework, fmt::join(components, ", "));
}

}  // namespace

void add_facts(Report& report, const Options& options, const support::Installation& installation) {
    const bool summary = options.wants_summary();
    const auto add = [&](bool wanted, const Fact& fact) {
        if (wanted) {
            report.facts.push_back(fact);
        }
    };
    const auto add_path = [&](const std::string& name, const std::string& path) {
        const bool named = std::ranges::count(options.paths, name) + std::ranges::count(options.paths, "all") != 0;
        add(named || (summary && name == "prefix"),
            {"path:" + name, static_cast<char>(std::toupper(name.front())) + name.substr(1), path});
    };
    add(summary, {"package", "Package", "ferry"});
    add(summary, {"ferry:version:full", "ferry", support::version()});
    add(summary, {"ferry:version:plugin_abi", "Plugin ABI",
                  fmt::format("{}.{}", int{FERRY_PLUGIN_ABI_MAJOR}, int{FERRY_PLUGIN_ABI_MINOR})});
    add_path("prefix", installation.prefix);
    add_path("bindir", installation.bindir);
    add_path("libdir", installation.libdir);
    add_path("incdir", installation.incdir);
    add_path("mandir", installation.mandir);
    add_path("pkglibdir", installation.pkglibdir);
    add_path("sysconfdir", installation.sysconfdir);
    add(summary || options.arch || options.config, {"config:arch", "Configured architecture", FERRY_HOST});
    add(options.hostname, {"host", "Host", support::host_name()});
    add(summary || options.config,
        {"config:cli", "Configure command line", std::string{support::trim(FERRY_CONFIGURE_ARGUMENTS)}});
    add(options.config, {"build:cxx", "C++ compiler", FERRY_CXX});
    add(options.config, {"build:cxx_version", "C++ compiler version", __VERSION__});
    add(options.config, {"build:cxxflags", "Build CXXFLAGS", FERRY_CXXFLAGS});
}

void add_groups(Report& report, const Options& options, const base::Plugins& plugins) {
    std::vector<Group> groups = all_groups(plugins);
    for (const mca::Owner& pattern : options.parameters) {
        check_exists(pattern, groups);
    }
    for (Group& group : groups) {
        const bool asked = std::ranges::any_of(
            options.parameters, [&](const mca::Owner& pattern) { return matches(pattern, group.owner); });
        const bool loaded = group.plugin == nullptr || group.plugin->state == mca::Plugin::State::loaded;
        for (const mca::Parameter& parameter : plugins.registry().parameters()) {
            if (!asked || !loaded || parameter.owner != group.owner ||
                (!options.types.empty() &&
                 std::ranges::count(options.types, mca::type_name(parameter.declaration)) == 0)) {
                continue;
            }
            if (parameter.declaration.level <= options.level) {
                group.parameters.push_back(&parameter);
            } else {
                ++report.parameters_above_level;
            }
        }
        if (!group.parameters.empty() ||
            (group.plugin != nullptr && (options.wants_summary() || (asked && options.types.empty())))) {
            report.groups.push_back(std::move(group));
        }
    }
}

const char* name_of(mca::Plugin::State state) {
    constexpr std::array names{"loaded", "excluded", "broken"};
    return names.at(static_cast<std::size_t>(state));
}

}  // namespace ferry::info
