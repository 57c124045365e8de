// The data that ferry_info shows, independent of the output format.
#pragma once

#include <array>

#include "base/base.hpp"
#include "support/error.hpp"
#include "tools/info/options.hpp"

namespace ferry::info {

struct Fact {
    std::string key;  // its parsable name, such as "path:prefix"
    std::string label;
    std::string value;
};

/// The parameters of a plugin; if `plugin` is null, those of a framework.
struct Group {
    mca::Owner owner;
    const mca::Plugin* plugin;
    std::vector<const mca::Parameter*> parameters{};
};

inline constexpr std::array<const char*, FERRY_OPERATIONS> operation_names{"send", "put", "get", "atomics",
                                                                           "fetching-atomics"};
/// For each ferry_operation: "native", "emulated", or the condition under which it is native.
using Paths = std::array<std::string, FERRY_OPERATIONS>;

struct CapabilityRow {
    std::string component;
    std::string device{};
    std::string description{};
    std::string unavailable{};  // the reason; if set, the fields below are unused
    std::string note{};
    Paths paths{};
    std::string remote_completion{};
    std::string native_flags{};
    std::string effective_flags{};
    std::string atomic_flags{};
    base::Capabilities limits{};
    std::string device_memory{};
};

struct RouteRow {
    std::uint32_t from;
    std::uint32_t to;
    std::string component{};  // empty if the peer is unreachable
    std::string locality{};
    Paths paths{};
    std::string remote_completion{};
    std::string tagged{};  // the protocols by size
    std::string device_memory{};
    std::vector<std::string> candidates{};
};

struct Finding {
    enum class Grade { ok, warning, problem };

    std::string subject;
    Grade grade;
    std::string text;
    std::string remedy{};
};

struct Report {
    std::vector<Fact> facts;
    std::vector<Group> groups;
    std::size_t parameters_above_level = 0;
    std::vector<CapabilityRow> capabilities;
    std::vector<RouteRow> routes;
    std::vector<Finding> findings;
};

void add_facts(Report& report, const Options& options, const support::Installation& installation);
/// Throws if the options name a framework or a component that does not exist.
void add_groups(Report& report, const Options& options, const base::Plugins& plugins);
/// Opens each component to query its modules.
std::vector<CapabilityRow> survey_capabilities(const base::Plugins& plugins);
/// Collective. Only rank 0 gets the rows.
std::optional<std::vector<RouteRow>> survey_routes(const mca::Inputs& inputs);
std::vector<Finding> examine_host(const base::Plugins& plugins);

void print_pretty(const Report& report);
void print_parsable(const Report& report);
void print_json(const Report& report);

/// Summarises an operation's ferry_path to ordinary memory and to ferry's heap.
std::string describe_paths(std::uint32_t to_host, std::uint32_t to_heap);
const char* name_of(Finding::Grade grade);
const char* name_of(mca::Plugin::State state);

}  // namespace ferry::info
