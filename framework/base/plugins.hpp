#pragma once

#include "base/modules.hpp"
#include "base/settings.hpp"
#include "mca/sources.hpp"
#include "memory/accelerators.hpp"
#include "memory/regions.hpp"
#include "support/installation.hpp"

namespace ferry::api {
class Plugins;
}

struct ferry_scope {
    ferry::api::Plugins* plugins;
    ferry::mca::Owner owner;
};

namespace ferry::api {

/// The parameters of one context and the plugins that they select: loaded, but with nothing opened yet.
class Plugins {
public:
    /// What a context adds to the host's services once it has it.
    struct Offerings {
        const memory::Regions* regions = nullptr;
        std::string address{};
    };

    Plugins(const mca::Inputs& inputs, support::Log& log);
    Plugins(const Plugins&) = delete;
    Plugins& operator=(const Plugins&) = delete;

    [[nodiscard]] const support::Installation& installation() const { return installation_; }
    [[nodiscard]] const mca::Registry& registry() const { return registry_; }
    [[nodiscard]] const mca::Repository& repository() const { return repository_; }
    [[nodiscard]] const base::Settings& settings() const { return settings_; }
    [[nodiscard]] const std::vector<base::Component>& components() const { return components_; }
    [[nodiscard]] support::Log& log() const { return log_; }
    [[nodiscard]] Offerings& offerings() { return offerings_; }
    [[nodiscard]] memory::Accelerators& accelerators() { return accelerators_; }

    /// The btl plugins that were not loaded, and why.
    [[nodiscard]] std::vector<base::Absence> unloaded() const;

private:
    ferry_scope& scope_of(const mca::Plugin& plugin);

    support::Log& log_;
    support::Installation installation_;
    mca::Registry registry_;
    base::Settings settings_;
    mca::Repository repository_;
    std::deque<ferry_scope> scopes_;
    std::vector<base::Component> components_;
    Offerings offerings_;
    memory::Accelerators accelerators_{log_};
};

}  // namespace ferry::api
