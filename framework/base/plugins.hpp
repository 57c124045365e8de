#pragma once

#include <list>

#include "base/modules.hpp"
#include "base/settings.hpp"
#include "mca/sources.hpp"
#include "memory/accelerators.hpp"
#include "memory/regions.hpp"
#include "support/installation.hpp"

namespace ferry::base {
class Plugins;
}

struct ferry_scope {
    ferry::base::Plugins* plugins;
    ferry::mca::Owner owner;
};

namespace ferry::base {

/// A context's encoded address. It is replaced when networks are opened late, while other threads may be reading it.
class OwnAddress {
public:
    [[nodiscard]] const std::string& get() const { return *current_.load(std::memory_order_acquire); }
    /// One thread at a time. The earlier ones stay valid.
    void set(std::string address) { current_ = &all_.emplace_back(std::move(address)); }

private:
    std::list<std::string> all_{1};
    std::atomic<const std::string*> current_{&all_.front()};
};

/// The parameters of one context and the plugins that they select: loaded, but with nothing opened yet.
class Plugins {
public:
    /// What the host's services need of the context. It is filled in during start-up.
    struct ContextParts {
        const memory::Regions* regions = nullptr;
        OwnAddress address;
    };

    Plugins(const mca::Inputs& inputs, support::Log& log);
    Plugins(const Plugins&) = delete;
    Plugins& operator=(const Plugins&) = delete;

    [[nodiscard]] const support::Installation& installation() const { return installation_; }
    [[nodiscard]] const mca::Registry& registry() const { return registry_; }
    [[nodiscard]] const mca::Repository& repository() const { return repository_; }
    [[nodiscard]] const Settings& settings() const { return settings_; }
    [[nodiscard]] const std::vector<Component>& components() const { return components_; }
    [[nodiscard]] support::Log& log() const { return log_; }
    [[nodiscard]] ContextParts& context_parts() { return context_parts_; }
    [[nodiscard]] memory::Accelerators& accelerators() { return accelerators_; }

    /// The btl plugins that were not loaded, and why.
    [[nodiscard]] std::vector<UnusedComponent> unloaded() const;

private:
    ferry_scope& scope_of(const mca::Plugin& plugin);

    support::Log& log_;
    support::Installation installation_;
    mca::Registry registry_;
    Settings settings_;
    mca::Repository repository_;
    std::deque<ferry_scope> scopes_;
    std::vector<Component> components_;
    ContextParts context_parts_;
    memory::Accelerators accelerators_{log_};
};

}  // namespace ferry::base
