#include "base/modules.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include <fmt/ranges.h>

#include "base/device_order.hpp"
#include "base/plugins.hpp"
#include "support/error.hpp"
#include "support/random.hpp"
#include "support/text.hpp"

namespace ferry::base {
namespace {

using support::error;

// `setup` comes first, so that a callback can cast the component's pointer to it back to this.
struct Opening {
    ferry_btl_setup setup;
    const Component* component;
    const Modules::Options* options;
    std::vector<std::unique_ptr<Module>>* opened;
    std::vector<std::string>* passed_over;
};

void add_module(const ferry_btl_setup* setup, void* handle, const char* device, const Capabilities* claimed) noexcept {
    const Opening& opening = *reinterpret_cast<const Opening*>(setup);
    const mca::Plugin& plugin = *opening.component->plugin;
    const Capabilities& allowed = opening.component->capabilities;
    const ferry_btl_operations operations = operations_of(plugin);
    const ferry_status status = support::guard([&] {
        opening.opened->reserve(opening.opened->size() + 1);
        Module& module = *opening.opened->emplace_back(
            std::make_unique<Module>(plugin.owner.component, device != nullptr ? device : "", operations, handle));
        module.capabilities = shared_by(*claimed, allowed);
        module.tuning = opening.component->tuning;
        if (const char* const why = operations.why_staged != nullptr ? operations.why_staged(handle) : nullptr) {
            module.why_staged = why;
        }
        module.capabilities.flags &= allowed.flags;
        module.capabilities.orderings &= allowed.orderings;
    });
    if (status < 0) {
        operations.close(handle);
    }
}

std::size_t choose_devices(const ferry_btl_setup* setup, const ferry_btl_device* devices, std::size_t count,
                           std::size_t* chosen) noexcept {
    const Opening& opening = *reinterpret_cast<const Opening*>(setup);
    // A mailbox is found by one module's key, so a component without send has one rail.
    const bool sends = (setup->capabilities->flags & FERRY_BTL_SEND) != 0;
    const std::size_t used = std::min<std::size_t>(count, sends ? opening.options->settings.rails : 1);
    std::iota(chosen, chosen + count, 0);
    support::guard([&] {
        if (count > 1) {
            const kit::Accelerator* const accelerator = setup->scope->plugins->accelerators().find();
            const std::string gpu = accelerator != nullptr ? accelerator->locate().value_or("") : "";
            std::ranges::copy(
                order_devices(support::Topology::with_devices(), {devices, count}, support::allowed_processors(),
                              opening.options->job.local_rank, gpu.c_str()),
                chosen);
        }
        for (std::size_t& index : std::span{chosen, count}.subspan(used)) {
            if (devices[index].essential != 0 && used > 1) {
                std::swap(index, chosen[used - 1]);
            }
            opening.passed_over->emplace_back(devices[index].name);
        }
    });
    return used;
}

}  // namespace

std::string reason_to_skip(const Component& component, const bootstrap::Job& job) {
    const ferry_btl_operations operations = operations_of(*component.plugin);
    if (component.plugin->named) {
        return {};
    }
    if (operations.named_only != 0) {
        return "used only when the btl parameter names it";
    }
    if (operations.reach == FERRY_BTL_NETWORK && job.local_size == job.size && !job.needs_network) {
        return "not opened, because the whole job is on this node";
    }
    return {};
}

void Modules::open(const Component& component, const Options& options) {
    if (std::string reason = reason_to_skip(component, options.job); !reason.empty()) {
        add_unused({component.plugin->owner.component, std::move(reason)});
        if (operations_of(*component.plugin).named_only == 0) {
            closed_networks_.push_back(&component);
        }
        return;
    }
    const std::size_t before = modules_.size();
    try_open(component, options);
    if (component.plugin->named && modules_.size() == before) {
        throw error(FERRY_ERR_CONFIGURATION, "the btl parameter asks for {}, but it cannot be used: {}",
                    unused_.back().component, unused_.back().reason);
    }
    if (modules_.size() != before && operations_of(*component.plugin).reach == FERRY_BTL_NETWORK) {
        open_networks_.push_back(&component);
    }
}

bool Modules::keep_only_best_network() {
    const auto best = std::ranges::find(modules_, FERRY_BTL_NETWORK, [](const auto& module) {
        return static_cast<ferry_btl_reach>(module->operations.reach);
    });
    const std::string kept = best != modules_.end() ? (*best)->component : "";
    const std::size_t before = modules_.size();
    for (const Component* component : open_networks_) {
        if (const std::string& name = component->plugin->owner.component; name != kept && !component->plugin->named) {
            std::erase_if(modules_, [&](const auto& module) { return module->component == name; });
            std::erase_if(unused_, [&](const UnusedComponent& each) { return each.component == name; });
            add_unused({name, fmt::format("closed, because {} reaches the whole job", kept)});
            closed_networks_.push_back(component);
        }
    }
    renumber();
    return modules_.size() != before;
}

void Modules::assign_key_space(support::Log& log) {
    std::vector<std::string> refused;
    for (std::unique_ptr<Module>& module : modules_) {
        if (const std::uint32_t size = module->capabilities.key_size; key_bytes_ + size <= FERRY_BTL_KEY_DATA) {
            module->key_offset = std::exchange(key_bytes_, key_bytes_ + size);
        } else {
            refused.push_back(module->name());
            add_unused({module->component,
                        fmt::format(
                            "a memory key has no room for {}: it needs {} bytes, and other modules have taken {} of {}",
                            module->name(), size, key_bytes_, int{FERRY_BTL_KEY_DATA})});
            module.reset();
        }
    }
    std::erase(modules_, nullptr);
    renumber();
    if (!refused.empty()) {
        log.warn(fmt::format("a key has room for ten network devices, so ferry does not use {}; lower btl_base_rails",
                             fmt::join(refused, ", ")));
    }
}

void Modules::try_open(const Component& component, const Options& options) {
    const std::string& name = component.plugin->owner.component;
    const auto check_usable = [&](const Capabilities& capabilities) {
        if ((capabilities.flags & (FERRY_BTL_SEND | FERRY_BTL_PUT)) == 0) {
            throw error(FERRY_ERR_CONFIGURATION, "it needs send or put, and with btl_{}_flags it has only: {}", name,
                        mca::format_flags(flag_names(), capabilities.flags));
        }
    };
    std::vector<std::unique_ptr<Module>> opened;
    std::vector<std::string> passed_over;
    try {
        check_usable(component.capabilities);
        // The context's own id is in the names of sockets, which every user of the host can list.
        const bool needs_secret = operations_of(*component.plugin).reach == FERRY_BTL_NETWORK;
        const Opening opening{
            {sizeof(ferry_btl_setup), component.scope, needs_secret ? support::random_id() : options.context_id,
             options.job.rank, options.workers, options.job.local_size, &component.capabilities, add_module,
             choose_devices, support::node_id(), options.settings.peer_timeout.count(), options.survey ? 1U : 0U,
             options.user_workers},
            &component,
            &options,
            &opened,
            &passed_over};
        support::set_last_error("it gave no reason");
        support::check(operations_of(*component.plugin).open(&opening.setup));
        if (opened.empty()) {
            throw error(FERRY_ERR_UNSUPPORTED, "it found no device");
        }
        const Capabilities best = opened.front()->capabilities;
        for (std::unique_ptr<Module>& module : opened) {
            module->priority = {~best.exclusivity, best.latency, ~best.bandwidth};
            check_usable(module->capabilities);
            check_promises(module->operations, module->capabilities);
            adopt(std::move(module));
        }
        if (!passed_over.empty()) {
            add_unused({name, fmt::format("btl_base_rails leaves out the slower or farther devices {}",
                                          fmt::join(passed_over, ", "))});
        }
    } catch (const Error& problem) {
        add_unused({name, problem.what()});
    }
}

void Modules::reserve_for_networks(std::uint32_t rails) {
    most_modules_ = modules_.size() + closed_networks_.size() * rails;
    modules_.reserve(most_modules_);
}

Modules Modules::open_networks(const Options& options) const {
    Modules networks;
    networks.first_index_ = static_cast<std::uint32_t>(modules_.size());
    networks.most_modules_ = most_modules_ - modules_.size();
    networks.key_bytes_ = key_bytes_;
    for (const Component* component : closed_networks_) {
        networks.try_open(*component, options);
    }
    for (const auto& module : networks.modules_) {
        module->is_late = true;
    }
    return networks;
}

void Modules::append(Modules& networks) {
    for (const Component* component : closed_networks_) {
        std::erase_if(
            unused_, [&](const UnusedComponent& each) { return each.component == component->plugin->owner.component; });
    }
    std::ranges::move(networks.unused_, std::back_inserter(unused_));
    std::ranges::move(networks.modules_, std::back_inserter(modules_));
    __atomic_store_n(&count_, modules_.size(), __ATOMIC_RELEASE);
    networks = {};
}

void Modules::adopt(std::unique_ptr<Module> module) {
    if (modules_.size() == most_modules_) {
        throw error(FERRY_ERR_RESOURCE, "{} is one device more than btl_base_rails allows", module->name());
    }
    const auto place = std::ranges::upper_bound(modules_, module->priority, {}, &Module::priority);
    modules_.insert(place, std::move(module));
    renumber();
}

void Modules::renumber() {
    for (std::uint32_t index = 0; index < modules_.size(); ++index) {
        modules_[index]->index = first_index_ + index;
    }
    count_ = modules_.size();
}

}  // namespace ferry::base
