#pragma once

#include <deque>
#include <vector>

#include <ferry/kit/plugin.hpp>

#include "mca/setting.hpp"
#include "mca/value.hpp"
#include "support/log.hpp"

namespace ferry::mca {

/// Whose parameters a table holds: a component's, or with "base" a whole framework's.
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

/// Joins what was declared with what was set. It does not change once a context has started.
class Registry {
public:
    /// Among settings of one source, the later one wins.
    Registry(std::vector<Setting> settings, support::Log& log);

    /// Throws if a table cannot be declared, whatever the settings.
    static void validate(std::span<const ferry_parameter> table);

    /// Declares a table and gives each row its value. Throws if the strongest setting of a row is invalid.
    void declare(const Owner& owner, std::span<const ferry_parameter> table);
    /// The same for one row whose default is computed. Returns its full name.
    std::string declare(const Owner& owner, ferry_parameter row, const std::string& default_value);

    /// Takes from a flag set the flags that its default lacks, with a warning.
    void confine_to_default(const std::string& name);

    /// Gives a parameter that nothing has set the value of another library's environment variable, if it has one.
    void fall_back_on(const std::string& name, const char* variable);

    /// By its name or a synonym; null if there is none.
    [[nodiscard]] const Parameter* find(std::string_view name) const;
    /// Throws, with the nearest name, if there is none.
    [[nodiscard]] const Parameter& at(const std::string& name) const;
    [[nodiscard]] const std::deque<Parameter>& parameters() const { return parameters_; }

    /// A complaint for each name that was set but never declared, unless it has one of the prefixes.
    [[nodiscard]] std::vector<std::string> unknown_names(std::span<const std::string> ignored_prefixes) const;

private:
    void resolve(Parameter& parameter);
    [[nodiscard]] std::string nearest_name(std::string_view name) const;

    std::deque<Setting> settings_;  // strongest first
    std::deque<Parameter> parameters_;
    support::Log& log_;
};

}  // namespace ferry::mca
