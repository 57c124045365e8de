#include "support/random.hpp"
#include "tools/info/report.hpp"
#include "wireup/wireup.hpp"

namespace ferry::info {
namespace {

CapabilityRow row_of(const base::Component& component, const base::Module& module) {
    const wireup::EndpointConfig config{module.capabilities};
    const base::Capabilities& own = module.capabilities;
    CapabilityRow row{module.component, module.device, component.plugin->table.description};
    row.note = base::reason_to_skip(component, {});
    for (std::uint32_t operation = 0; operation < FERRY_OPERATIONS; ++operation) {
        const bool atomic = operation >= FERRY_OP_ATOMIC;
        const bool by_own_domain =
            atomic && !config.atomics_coherent_with_cpu() && config.has_atomics(FERRY_MEMORY_HEAP, true);
        row.paths.at(operation) = by_own_domain ? "native if declared"
                                                : describe_paths(config.path(operation, FERRY_MEMORY_HOST),
                                                                 config.path(operation, FERRY_MEMORY_HEAP));
    }
    row.remote_completion = wireup::describe(config.remote);

    const bool always_remote = config.remote == FERRY_REMOTE_NATIVE || config.remote == FERRY_REMOTE_BY_CONSTRUCTION;
    const kit::BtlFlags effective{FERRY_BTL_SEND, FERRY_BTL_PUT, FERRY_BTL_GET, FERRY_BTL_ATOMICS,
                                  FERRY_BTL_FETCHING_ATOMICS};
    row.native_flags = mca::format_flags(base::flag_names(), own.flags);
    row.effective_flags = mca::format_flags(
        base::flag_names(), (always_remote ? effective | FERRY_BTL_RDMA_REMOTE_COMPLETION : effective).bits());
    row.limits = own;
    if ((own.flags & (FERRY_BTL_ATOMICS | FERRY_BTL_FETCHING_ATOMICS)) == 0) {
        row.limits.atomic_flags = 0;
    }
    row.atomic_flags = mca::format_flags(base::atomic_flag_names(), row.limits.atomic_flags);
    row.device_memory = wireup::describe_device_path(module, config);
    return row;
}

}  // namespace

std::string describe_paths(std::uint32_t to_host, std::uint32_t to_heap) {
    if (to_host == to_heap) {
        return wireup::describe(static_cast<ferry_path>(to_host));
    }
    return to_heap == FERRY_PATH_NATIVE ? "native on heap" : "native off heap";
}

std::vector<CapabilityRow> survey_capabilities(const base::Plugins& plugins) {
    std::vector<CapabilityRow> rows;
    const auto add_absent = [&](const std::vector<base::UnusedComponent>& absences) {
        for (const base::UnusedComponent& absence : absences) {
            rows.push_back({.component = absence.component, .unavailable = absence.reason});
        }
    };
    for (const base::Component& component : plugins.components()) {
        base::Modules modules;
        modules.try_open(component,
                         {support::random_id(), 1, {.size = 2, .local_size = 2}, plugins.settings(), 1, true});
        for (const auto& module : modules.all()) {
            rows.push_back(row_of(component, *module));
        }
        add_absent(modules.unused());
    }
    add_absent(plugins.unloaded());
    return rows;
}

}  // namespace ferry::info
