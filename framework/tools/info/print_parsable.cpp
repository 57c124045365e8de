#include <algorithm>

#include "tools/info/report.hpp"

namespace ferry::info {
namespace {

void plain(std::string_view key, std::string text) {
    std::ranges::replace(text, '\n', ' ');
    fmt::print("{}:{}\n", key, text);
}

void quoted(std::string_view key, const std::string& value) {
    plain(key, value.find(':') != std::string::npos ? '"' + value + '"' : value);
}

void print_parameter(const std::string& group, const mca::Parameter& parameter) {
    const std::string key = group + ":param:" + parameter.name + ":";
    const ferry_parameter& row = parameter.declaration;
    quoted(key + "value", parameter.value.text);
    plain(key + "source", parameter.source);
    plain(key + "status", "read-only");
    plain(key + "level", std::to_string(row.level));
    plain(key + "help", row.help);
    constexpr auto booleans = std::to_array<ferry_enumerator>({{"false", 0}, {"true", 1}});
    for (const ferry_enumerator& choice : row.type == FERRY_PARAMETER_BOOL ? booleans : mca::enumerators_of(row)) {
        plain(key + "enumerator:value:" + std::to_string(choice.value), choice.name);
    }
    plain(key + "deprecated", row.deprecated != 0 ? "yes" : "no");
    plain(key + "type", mca::type_name(row));
    for (const mca::Synonym& synonym : parameter.synonyms) {
        plain(key + "synonym:name", synonym.name);
    }
    plain(key + "disabled", "false");
    for (const mca::Setting& weaker : parameter.overridden) {
        plain(key + "overrides", fmt::format(R"("{}" from {})", weaker.value, weaker.origin.describe()));
    }
}

void print_group(const Group& group) {
    const std::string key = "mca:" + group.owner.framework + ":" + group.owner.component;
    if (group.plugin != nullptr && group.plugin->state == mca::Plugin::State::loaded) {
        const ferry_plugin& table = group.plugin->table;
        for (const char* part : {"mca", "api"}) {
            quoted(key + ":version", fmt::format("{}:{}.{}.0", part, table.abi_major, table.abi_minor));
        }
        quoted(key + ":version", fmt::format("component:{}", table.version));
    } else if (group.plugin != nullptr) {
        plain(key + ":" + name_of(group.plugin->state), group.plugin->reason);
    }
    for (const mca::Parameter* parameter : group.parameters) {
        print_parameter(key, *parameter);
    }
}

void print_paths(const std::string& key, const Paths& paths, const std::string& remote_completion) {
    for (std::size_t operation = 0; operation < paths.size(); ++operation) {
        plain(key + operation_names.at(operation), paths.at(operation));
    }
    plain(key + "remote-completion", remote_completion);
}

void print_capabilities(const CapabilityRow& row) {
    const std::string key = "capability:" + row.component + ":";
    if (!row.unavailable.empty()) {
        plain(key + "unavailable", row.unavailable);
        return;
    }
    plain(key + "description", row.description);
    if (!row.device.empty()) {
        quoted(key + "device", row.device);
    }
    print_paths(key, row.paths, row.remote_completion);
    plain(key + "native-flags", row.native_flags);
    plain(key + "effective-flags", row.effective_flags);
    plain(key + "atomic-flags", row.atomic_flags);
}

void print_route(const RouteRow& row) {
    const std::string key = fmt::format("route:{}:{}:", row.from, row.to);
    plain(key + "component", row.component);
    if (!row.component.empty()) {
        plain(key + "locality", row.locality);
        plain(key + "tagged", row.tagged);
        plain(key + "device_memory", row.device_memory);
        print_paths(key, row.paths, row.remote_completion);
    }
    for (const std::string& candidate : row.candidates) {
        plain(key + "candidate", candidate);
    }
}

}  // namespace

void print_parsable(const Report& report) {
    for (const Fact& fact : report.facts) {
        quoted(fact.key, fact.value);
    }
    std::ranges::for_each(report.groups, print_group);
    std::ranges::for_each(report.capabilities, print_capabilities);
    std::ranges::for_each(report.routes, print_route);
    for (const Finding& finding : report.findings) {
        plain("doctor:" + finding.subject + ":" + name_of(finding.grade), finding.text);
        if (!finding.remedy.empty()) {
            plain("doctor:" + finding.subject + ":remedy", finding.remedy);
        }
    }
}

}  // namespace ferry::info
