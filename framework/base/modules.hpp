#pragma once

#include <deque>
#include <functional>

#include "base/tuning.hpp"
#include "bootstrap/bootstrap.hpp"

namespace ferry::base {

/// One device of one component. It closes its handle.
struct Module {
    Module(std::string of_component, std::string its_device, const ferry_btl_operations& table, void* opened)
        : component{std::move(of_component)}, device{std::move(its_device)}, operations{table}, handle{opened} {}
    Module(const Module&) = delete;
    Module& operator=(const Module&) = delete;
    ~Module() { operations.close(handle); }

    [[nodiscard]] std::string name() const { return device.empty() ? component : component + " (" + device + ")"; }

    std::string component;
    std::string device;
    ferry_btl_operations operations;
    void* handle;
    Capabilities capabilities{};
    Tuning tuning{};
    std::uint32_t index = 0;
    /// That of its component's nearest module, so that those stay together and in order. The lowest wins.
    std::tuple<std::uint32_t, std::uint32_t, std::uint32_t> standing{};
    std::uint32_t key_offset = 0;
    bool arrives_unannounced = false;  // its messages are puts, which wake nobody
};

/// A loaded btl plugin, with what the user's parameters leave of its capabilities.
struct Component {
    const mca::Plugin* plugin;
    Capabilities capabilities;
    Tuning tuning;
    ferry_scope* scope;
};

/// A component that gave no module, and why.
struct Absence {
    std::string component;
    std::string reason;
};

/// The modules of one context, in the order in which they are offered a peer. The set is fixed once opened.
class Modules {
public:
    struct Needs {
        std::uint64_t context_id;
        std::uint32_t workers;
        bootstrap::Job job;
        const Settings& settings;
        bool survey = false;  // they will not be used
    };

    /// Adds the component's modules, or else its absence. Throws only if the user named it.
    void open(const Component& component, const Needs& needs);
    /// The same for a component that would not be opened unasked; it never throws.
    void try_open(const Component& component, const Needs& needs);
    void add_absence(Absence absence) { absences_.push_back(std::move(absence)); }

    [[nodiscard]] const std::vector<std::unique_ptr<Module>>& all() const { return modules_; }
    [[nodiscard]] const std::vector<Absence>& absences() const { return absences_; }
    /// Whether a component was not opened because the whole job is on this node.
    [[nodiscard]] bool left_network_closed() const { return left_network_closed_; }

private:
    void adopt(std::unique_ptr<Module> module);

    std::vector<std::unique_ptr<Module>> modules_;
    std::vector<Absence> absences_;
    std::uint32_t key_bytes_ = 0;
    bool left_network_closed_ = false;
};

/// Why a job would leave the component unopened; empty if it would not.
std::string reason_to_skip(const Component& component, const bootstrap::Job& job);

}  // namespace ferry::base
