#include <algorithm>

#include <fmt/ranges.h>

#include "support/text.hpp"
#include "tools/info/report.hpp"

namespace ferry::info {
namespace {

using Row = std::vector<std::string>;

void line(std::string_view label, std::string_view value) {
    fmt::print("{:>24}{} {}\n", label, label.empty() ? ' ' : ':', value);
}

// The last cell of a row does not count towards its column's width.
void print_table(const std::vector<Row>& rows) {
    std::vector<std::size_t> widths(rows.front().size());
    for (const Row& row : rows) {
        for (std::size_t column = 0; column + 1 < row.size(); ++column) {
            widths[column] = std::max(widths[column], row[column].size() + 2);
        }
    }
    for (const Row& row : rows) {
        for (std::size_t column = 0; column + 1 < row.size(); ++column) {
            fmt::print("{:<{}}", row[column], widths[column]);
        }
        fmt::print("{}\n", row.back());
    }
}

void print_parameter(const std::string& label, const mca::Parameter& parameter) {
    constexpr std::array audiences{"user", "tuner", "dev"};
    constexpr std::array depths{"basic", "detail", "all"};
    const ferry_parameter& row = parameter.declaration;
    std::vector<std::string> synonyms;
    synonyms.reserve(parameter.synonyms.size());
    for (const mca::Synonym& synonym : parameter.synonyms) {
        synonyms.push_back(synonym.name);
    }
    line(label, fmt::format(R"(parameter "{}" (current value: "{}", data source: {}, level: {} {}/{}, type: {}{}{}))",
                            parameter.name, parameter.value.text, parameter.source, row.level,
                            audiences.at((row.level - 1) / 3), depths.at((row.level - 1) % 3), mca::type_name(row),
                            row.deprecated != 0 ? ", deprecated" : "",
                            synonyms.empty() ? "" : fmt::format(", synonyms: {}", fmt::join(synonyms, ", "))));
    line("", row.help);
    if (row.type == FERRY_PARAMETER_BOOL || row.enumerator_count != 0 || row.maximum != 0) {
        line("", "Valid values: " + mca::valid_values(row));
    }
    for (const mca::Setting& weaker : parameter.overridden) {
        line("", fmt::format(R"(Overrides: "{}" from {})", weaker.value, weaker.origin.describe()));
    }
}

void print_groups(const Report& report) {
    for (const Group& group : report.groups) {
        if (group.plugin == nullptr) {
            continue;
        }
        const ferry_plugin& table = group.plugin->table;
        if (group.plugin->state == mca::Plugin::State::loaded) {
            line("MCA " + group.owner.framework,
                 fmt::format("{0} (MCA v{1}.{2}.0, API v{1}.{2}.0, Component v{3})", table.name, table.abi_major,
                             table.abi_minor, table.version));
        } else {
            line("MCA (-) " + group.owner.framework,
                 fmt::format("{} (not loaded: {})", group.owner.component, group.plugin->reason));
        }
    }
    for (const Group& group : report.groups) {
        const std::string label = "MCA " + group.owner.framework + " " + group.owner.component;
        if (!group.parameters.empty()) {
            line(label, std::string(51, '-'));
        }
        for (const mca::Parameter* parameter : group.parameters) {
            print_parameter(label, *parameter);
        }
    }
    if (report.parameters_above_level != 0) {
        fmt::print(stderr, "ferry_info: --level 9 shows {} more\n", report.parameters_above_level);
    }
}

Row headings(Row first) {
    first.insert(first.end(), operation_names.begin(), operation_names.end());
    first.emplace_back("remote completion");
    return first;
}

Row cells(Row first, const Paths& paths, const std::string& remote_completion) {
    first.insert(first.end(), paths.begin(), paths.end());
    first.push_back(remote_completion);
    return first;
}

void print_capabilities(const std::vector<CapabilityRow>& all) {
    const auto name = [](const CapabilityRow& row) {
        return row.device.empty() ? row.component : row.component + " (" + row.device + ")";
    };
    const auto limit = [](std::uint64_t bytes) { return bytes != 0 ? std::to_string(bytes) : "none"; };
    std::vector<Row> rows{headings({"component"})};
    for (const CapabilityRow& row : all) {
        rows.push_back(row.unavailable.empty() ? cells({name(row)}, row.paths, row.remote_completion)
                                               : Row{name(row), "unavailable: " + row.unavailable});
    }
    print_table(rows);
    for (const CapabilityRow& row : all) {
        if (!row.unavailable.empty()) {
            continue;
        }
        fmt::print("\n");
        line(name(row), row.description + (row.note.empty() ? "" : "; " + row.note));
        line("native flags", row.native_flags);
        line("effective flags", row.effective_flags);
        line("native atomics", row.atomic_flags);
        line("limits", fmt::format("eager {}, send {}, put {}, get {}; exclusivity {}", row.limits.eager_limit,
                                   row.limits.max_send_size, limit(row.limits.put_limit), limit(row.limits.get_limit),
                                   row.limits.exclusivity));
    }
}

void print_routes(const std::vector<RouteRow>& all) {
    for (const RouteRow& row : all) {
        fmt::print("rank {} to rank {}: {}\n", row.from, row.to,
                   row.component.empty() ? "unreachable" : row.component + " (" + row.locality + ")");
        if (!row.component.empty()) {
            for (std::size_t operation = 0; operation < row.paths.size(); ++operation) {
                fmt::print("{}{} {}", operation == 0 ? "    " : ", ", operation_names.at(operation),
                           row.paths.at(operation));
            }
            fmt::print("; remote completion {}\n    tagged: {}\n    device memory: {}\n", row.remote_completion,
                       row.tagged, row.device_memory);
        }
        for (const std::string& candidate : row.candidates) {
            fmt::print("    {}\n", candidate);
        }
    }
}

}  // namespace

void print_pretty(const Report& report) {
    for (const Fact& fact : report.facts) {
        line(fact.label, fact.value);
    }
    print_groups(report);
    if (!report.capabilities.empty()) {
        print_capabilities(report.capabilities);
    }
    print_routes(report.routes);
    for (const Finding& finding : report.findings) {
        line(finding.subject, fmt::format("{}: {}", name_of(finding.grade), finding.text));
        if (!finding.remedy.empty()) {
            line("", "Remedy: " + finding.remedy);
        }
    }
}

}  // namespace ferry::info
