#include "base/plugins.hpp"

#include <algorithm>

#include "base/host_services.hpp"

namespace ferry::base {
namespace {

ferry_accelerator_operations accelerator_operations(const mca::Plugin& plugin) {
    return *static_cast<const ferry_accelerator_operations*>(plugin.table.operations);
}

void validate_accelerator(const mca::Plugin& plugin) {
    const ferry_accelerator_operations table = accelerator_operations(plugin);
    if (!table.open || !table.close || !table.query_pointer || !table.start_copy || !table.test_event) {
        throw Error{FERRY_ERR_CONFIGURATION, "its table lacks a function that every accelerator needs"};
    }
    if (!table.allocate != !table.deallocate) {
        throw Error{FERRY_ERR_CONFIGURATION, "it has only one of allocate and deallocate"};
    }
    if (!table.pin != !table.unpin) {
        throw Error{FERRY_ERR_CONFIGURATION, "it has only one of pin and unpin"};
    }
    if (!table.export_handle != !table.open_handle || !table.open_handle != !table.close_handle) {
        throw Error{FERRY_ERR_CONFIGURATION, "it has only some of the three functions for IPC handles"};
    }
}

bool is_loaded(const mca::Plugin& plugin, std::string_view kind) {
    return plugin.owner.framework == kind && plugin.state == mca::Plugin::State::loaded;
}

}  // namespace

Plugins::Plugins(const mca::Inputs& inputs, support::Log& log)
    : log_{log},
      installation_{support::find_installation()},
      registry_{mca::read_sources(inputs, installation_.sysconfdir, log)},
      settings_{declare_settings(registry_)},
      repository_{registry_, installation_.pkglibdir, host_services(), log} {
    log.set_verbose(settings_.verbose);
    repository_.load(btl_kind());
    repository_.load({"accelerator", validate_accelerator});
    for (const mca::Plugin& plugin : repository_.plugins()) {
        if (is_loaded(plugin, "btl")) {
            components_.push_back({&plugin, declare_capabilities(registry_, plugin),
                                   declare_tuning(registry_, plugin, settings_), &scope_of(plugin)});
        } else if (is_loaded(plugin, "accelerator")) {
            accelerators_.add(plugin.owner.component, accelerator_operations(plugin), scope_of(plugin));
        }
    }
    repository_.check_unknown_names();
}

ferry_scope& Plugins::scope_of(const mca::Plugin& plugin) {
    const auto known = std::ranges::find(scopes_, plugin.owner, &ferry_scope::owner);
    return known != scopes_.end() ? *known : scopes_.emplace_back(ferry_scope{this, plugin.owner});
}

std::vector<UnusedComponent> Plugins::unloaded() const {
    std::vector<UnusedComponent> unused;
    for (const mca::Plugin& plugin : repository_.plugins()) {
        if (plugin.owner.framework == "btl" && !is_loaded(plugin, "btl")) {
            unused.push_back({plugin.owner.component, plugin.reason});
        }
    }
    return unused;
}

}  // namespace ferry::base
