#include <nlohmann/json.hpp>

#include "support/text.hpp"
#include "tools/info/report.hpp"

namespace ferry::info {
namespace {

using Json = nlohmann::ordered_json;

Json value_of(const mca::Parameter& parameter) {
    switch (parameter.declaration.type) {
        case FERRY_PARAMETER_BOOL: return parameter.value.integer != 0;
        case FERRY_PARAMETER_INT: return parameter.value.integer;
        case FERRY_PARAMETER_SIZE: return static_cast<std::uint64_t>(parameter.value.integer);
        case FERRY_PARAMETER_DOUBLE: return parameter.value.real;
        default: return parameter.value.text;
    }
}

Json json_of(const mca::Parameter& parameter) {
    const ferry_parameter& row = parameter.declaration;
    Json json{{"name", parameter.name},
              {"framework", parameter.owner.framework},
              {"component", parameter.owner.component},
              {"value", value_of(parameter)},
              {"default", parameter.default_value.text},
              {"source", parameter.source},
              {"level", row.level},
              {"type", mca::type_name(row)},
              {"help", row.help},
              {"valid_values", mca::valid_values(row)},
              {"deprecated", row.deprecated != 0},
              {"synonyms", Json::array()},
              {"overrides", Json::array()}};
    for (const mca::Synonym& synonym : parameter.synonyms) {
        json["synonyms"].push_back(synonym.name);
    }
    for (const mca::Setting& weaker : parameter.overridden) {
        json["overrides"].push_back({{"value", weaker.value}, {"source", weaker.origin.describe()}});
    }
    return json;
}

Json json_of(const mca::Plugin& plugin) {
    Json json{{"framework", plugin.owner.framework},
              {"name", plugin.owner.component},
              {"path", plugin.path},
              {"state", name_of(plugin.state)}};
    json.update(plugin.state == mca::Plugin::State::loaded
                    ? Json{{"version", plugin.table.version}, {"description", plugin.table.description}}
                    : Json{{"reason", plugin.reason}});
    return json;
}

Json json_of(const Paths& paths, const std::string& remote_completion) {
    Json json{{"remote_completion", remote_completion}};
    for (std::size_t operation = 0; operation < paths.size(); ++operation) {
        json["operations"][operation_names.at(operation)] = paths.at(operation);
    }
    return json;
}

Json json_of(const CapabilityRow& row) {
    Json json{{"component", row.component}, {"available", row.unavailable.empty()}};
    if (!row.unavailable.empty()) {
        json["reason"] = row.unavailable;
        return json;
    }
    json.update(json_of(row.paths, row.remote_completion));
    json.update({{"device", row.device},
                 {"description", row.description},
                 {"note", row.note},
                 {"native_flags", support::split(row.native_flags, ",")},
                 {"effective_flags", support::split(row.effective_flags, ",")},
                 {"atomic_flags", support::split(row.limits.atomic_flags != 0 ? row.atomic_flags : "", ",")},
                 {"eager_limit", row.limits.eager_limit},
                 {"max_send_size", row.limits.max_send_size},
                 {"put_limit", row.limits.put_limit},
                 {"get_limit", row.limits.get_limit},
                 {"exclusivity", row.limits.exclusivity}});
    return json;
}

Json json_of(const RouteRow& row) {
    Json json{{"from", row.from}, {"to", row.to}, {"component", nullptr}, {"candidates", row.candidates}};
    if (!row.component.empty()) {
        json.update({{"component", row.component},
                     {"locality", row.locality},
                     {"tagged", row.tagged},
                     {"device_memory", row.device_memory}});
        json.update(json_of(row.paths, row.remote_completion));
    }
    return json;
}

}  // namespace

void print_json(const Report& report) {
    Json json = Json::object();
    for (const Fact& fact : report.facts) {
        Json* place = &json;
        for (const std::string& part : support::split(fact.key, ":")) {
            place = &(*place)[part];
        }
        *place = fact.value;
    }
    for (const Group& group : report.groups) {
        if (group.plugin != nullptr) {
            json["components"].push_back(json_of(*group.plugin));
        }
        for (const mca::Parameter* parameter : group.parameters) {
            json["parameters"].push_back(json_of(*parameter));
        }
    }
    for (const CapabilityRow& row : report.capabilities) {
        json["capabilities"].push_back(json_of(row));
    }
    for (const RouteRow& row : report.routes) {
        json["routes"].push_back(json_of(row));
    }
    for (const Finding& finding : report.findings) {
        json["doctor"].push_back({{"subject", finding.subject},
                                  {"grade", name_of(finding.grade)},
                                  {"text", finding.text},
                                  {"remedy", finding.remedy}});
    }
    fmt::print("{}\n", json.dump(2, ' ', false, Json::error_handler_t::replace));
}

}  // namespace ferry::info
