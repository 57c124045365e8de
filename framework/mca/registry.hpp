// mca/ is the Modular Component Architecture: run-time parameters, and the loading of plugins.
//
// read_sources() (sources.hpp) collects Settings from the API, the environment and files into a Registry. Each owner
// then declares its table of parameters, which parses the strongest setting of each (value.hpp). The Repository
// (repository.hpp) opens the plugins that the include or exclude list admits (selection.hpp), and declares theirs.
#pragma once

#include <deque>
#include <vector>

#include <ferry/kit/plugin.hpp>

#include "mca/setting.hpp"
#include "mca/value.hpp"
#include "support/log.hpp"

namespace ferry::mca {

/// The owner of a parameter table: a component, or with "base" a whole framework.
struct Owner {
    std::string framework;
    std::string component = "base";

    /// An empty name gives the framework's selection parameter.
    [[nodiscard]] std::string full_name(std::string_view name) const {
        return name.empty() ? framework : framework + "_" + component + "_" + std::string{name};
    }
    friend bool operator==(const Owner&, const Owner&) = default;
};

struct Synonym {
    std::string name;
    bool deprecated;
};

struct Parameter {
    std::string name;
    Owner owner;
    ferry_parameter declaration{};
    std::vector<Synonym> synonyms{};
    Value default_value{};
    Value value{};
    Origin origin{};
    std::string source{};               // origin.describe(), kept for the C API
    std::vector<Setting> overridden{};  // strongest first
};

/// Resolves each declared parameter against the settings. It does not change once a context has started.
class Registry {
public:
    /// Among settings of one source, the later one wins.
    Registry(std::vector<Setting> settings, support::Log& log);

    /// Throws if the table itself is malformed.
    static void validate(std::span<const ferry_parameter> table);

    /// Declares a table and gives each row its value. Throws if the strongest setting of a row is invalid.
    void declare(const Owner& owner, std::span<const ferry_parameter> table);
    /// Declares one row whose default is computed. Returns its full name.
    std::string declare(const Owner& owner, ferry_parameter row, const std::string& default_value);

    /// Clears, with a warning, the flags of a flag set that its default lacks.
    void restrict_to_default(const std::string& name);

    /// If the parameter is not set, takes its value from another library's environment variable.
    void fall_back_on(const std::string& name, const char* variable);

    /// Finds a parameter by name or synonym; null if there is none.
    [[nodiscard]] const Parameter* find(std::string_view name) const;
    /// Throws, with the nearest name, if there is none.
    [[nodiscard]] const Parameter& at(const std::string& name) const;
    [[nodiscard]] const std::deque<Parameter>& parameters() const { return parameters_; }

    /// A message for each name that was set but never declared, unless it has one of the prefixes.
    [[nodiscard]] std::vector<std::string> unknown_names(std::span<const std::string> ignored_prefixes) const;

private:
    void resolve(Parameter& parameter);
    [[nodiscard]] std::string nearest_name(std::string_view name) const;

    std::deque<Setting> settings_;  // strongest first
    std::deque<Parameter> parameters_;
    support::Log& log_;
};

}  // namespace ferry::mca
