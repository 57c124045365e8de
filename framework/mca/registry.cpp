#include "mca/registry.hpp"

#include <algorithm>
#include <cstdlib>
#include <set>

#include "support/error.hpp"
#include "support/text.hpp"

namespace ferry::mca {
namespace {

bool has_name(const Parameter& parameter, std::string_view name) {
    return parameter.name == name || std::ranges::count(parameter.synonyms, name, &Synonym::name) != 0;
}

std::string describe_invalid(const Parameter& parameter, const Setting& setting) {
    return fmt::format("invalid value '{}' for parameter {} (source: {}). Valid values: {}", setting.value,
                       setting.name, setting.origin.describe(), valid_values(parameter.declaration));
}

void warn_if_deprecated(const Parameter& parameter, const Setting& setting, support::Log& log) {
    const auto synonym = std::ranges::find(parameter.synonyms, setting.name, &Synonym::name);
    if (parameter.declaration.deprecated != 0) {
        log.warn(fmt::format("parameter {} (source: {}) is deprecated; remove the setting", setting.name,
                             setting.origin.describe()));
    } else if (synonym != parameter.synonyms.end() && synonym->deprecated) {
        log.warn(fmt::format("parameter {} (source: {}) is deprecated; use {}", setting.name, setting.origin.describe(),
                             parameter.name));
    }
}

void assign(Parameter& parameter, const Setting& setting) {
    const auto value = parse_value(parameter.declaration, setting.value, parameter.default_value.integer);
    if (!value) {
        throw Error{FERRY_ERR_CONFIGURATION, describe_invalid(parameter, setting)};
    }
    parameter.value = *value;
    parameter.origin = setting.origin;
}

}  // namespace

Registry::Registry(std::vector<Setting> settings, support::Log& log) : log_{log} {
    for (Setting& setting : settings) {
        const auto place = std::ranges::partition_point(
            settings_, [&](const Setting& other) { return other.origin.source > setting.origin.source; });
        settings_.insert(place, std::move(setting));
    }
}

void Registry::validate(std::span<const ferry_parameter> table) {
    std::set<std::string_view> names;
    std::set<std::string_view> originals;
    for (const ferry_parameter& row : table) {
        const auto require = [&](bool holds, const char* problem) {
            if (!holds) {
                throw support::error(FERRY_ERR_CONFIGURATION, "its parameter '{}' {}",
                                     row.name != nullptr ? row.name : "", problem);
            }
        };
        require(row.name != nullptr && row.name[0] != '\0', "has no name");
        require(names.insert(row.name).second, "is declared twice");
        if (row.synonym_of != nullptr) {
            require(originals.contains(row.synonym_of), "is a synonym of no earlier parameter");
            continue;
        }
        require(row.level >= 1 && row.level <= 9, "has a level outside 1 to 9");
        require(row.help != nullptr && (row.enumerators != nullptr || row.enumerator_count == 0), "is incomplete");
        require(row.default_value != nullptr && parse_value(row, row.default_value), "has an invalid default");
        originals.insert(row.name);
    }
}

void Registry::declare(const Owner& owner, std::span<const ferry_parameter> table) {
    for (const ferry_parameter& row : table) {
        if (row.synonym_of != nullptr) {
            continue;
        }
        Parameter parameter{owner.full_name(row.name), owner, row};
        for (const ferry_parameter& other : table) {
            if (other.synonym_of != nullptr && std::string_view{other.synonym_of} == row.name) {
                // A leading slash marks a full name, without the owner's prefix; Open MPI's files use some.
                parameter.synonyms.push_back(
                    {other.name[0] == '/' ? other.name + 1 : owner.full_name(other.name), other.deprecated != 0});
            }
        }
        parameter.value = parameter.default_value = parse_value(row, row.default_value).value_or(Value{});
        parameter.declaration.default_value = nullptr;  // the table's text need not outlive this call
        resolve(parameter);
        parameter.source = parameter.origin.describe();
        parameters_.push_back(std::move(parameter));
    }
}

std::string Registry::declare(const Owner& owner, ferry_parameter row, const std::string& default_value) {
    row.default_value = default_value.c_str();
    declare(owner, {&row, 1});
    return owner.full_name(row.name);
}

void Registry::resolve(Parameter& parameter) {
    for (const Setting& setting : settings_) {
        if (!has_name(parameter, setting.name)) {
            continue;
        }
        warn_if_deprecated(parameter, setting, log_);
        if (parameter.origin.source == Source::built_in) {
            assign(parameter, setting);
            continue;
        }
        const auto value = parse_value(parameter.declaration, setting.value, parameter.default_value.integer);
        parameter.overridden.push_back(setting);
        // Only a warning, so that a user can override a mistake in a file that they cannot edit.
        if (!value) {
            log_.warn(describe_invalid(parameter, setting) + ". A setting of higher priority is used");
        } else if (parameter.origin.source == Source::override_file && setting.origin.source != Source::override_file &&
                   value->text != parameter.value.text) {
            log_.warn(fmt::format("parameter {} (source: {}) is ignored: this site fixes it at '{}' in {}",
                                  setting.name, setting.origin.describe(), parameter.value.text,
                                  parameter.origin.describe()));
        }
    }
}

void Registry::restrict_to_default(const std::string& name) {
    Parameter& parameter = *std::ranges::find(parameters_, name, &Parameter::name);
    const auto names = enumerators_of(parameter.declaration);
    if (const std::int64_t extra = parameter.value.integer & ~parameter.default_value.integer; extra != 0) {
        log_.warn(fmt::format("parameter {} (source: {}) can only remove flags: {} has no {}, so leave that out", name,
                              parameter.source, parameter.owner.component, format_flags(names, extra)));
        parameter.value.integer &= ~extra;
        parameter.value.text = format_flags(names, parameter.value.integer);
    }
}

void Registry::fall_back_on(const std::string& name, const char* variable) {
    Parameter& parameter = *std::ranges::find(parameters_, name, &Parameter::name);
    const char* const text = secure_getenv(variable);
    if (text == nullptr || *text == '\0' || parameter.origin.source != Source::built_in) {
        return;
    }
    const Setting setting{variable, text, {Source::environment}};
    assign(parameter, setting);
    parameter.source = setting.origin.describe();
}

const Parameter* Registry::find(std::string_view name) const {
    const auto found =
        std::ranges::find_if(parameters_, [&](const Parameter& parameter) { return has_name(parameter, name); });
    return found != parameters_.end() ? &*found : nullptr;
}

const Parameter& Registry::at(const std::string& name) const {
    if (const Parameter* parameter = find(name)) {
        return *parameter;
    }
    throw support::error(FERRY_ERR_ARGUMENT, "unknown parameter {}; the nearest is {}", name, nearest_name(name));
}

std::vector<std::string> Registry::unknown_names(std::span<const std::string> ignored_prefixes) const {
    std::vector<std::string> messages;
    std::set<std::string_view> seen;
    for (const Setting& setting : settings_) {
        const bool ignored = std::ranges::any_of(
            ignored_prefixes, [&](const std::string& prefix) { return setting.name.starts_with(prefix); });
        if (!ignored && find(setting.name) == nullptr && seen.insert(setting.name).second) {
            messages.push_back(fmt::format("unknown parameter {} (source: {}); the nearest is {}", setting.name,
                                           setting.origin.describe(), nearest_name(setting.name)));
        }
    }
    return messages;
}

std::string Registry::nearest_name(std::string_view name) const {
    std::vector<std::string> names;
    names.reserve(parameters_.size());
    for (const Parameter& parameter : parameters_) {
        names.push_back(parameter.name);
    }
    return support::nearest(name.substr(0, 200), names);
}

}  // namespace ferry::mca
