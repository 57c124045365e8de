#pragma once

#include <deque>
#include <functional>

#include "base/tuning.hpp"
#include "bootstrap/bootstrap.hpp"

namespace ferry::base {

/// One open device of one component.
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
    std::string why_staged{};  // why it does not reach device memory, if it has said
    std::uint32_t index = 0;
    /// Exclusivity, then latency, then bandwidth; the lowest value wins. All modules of a component have the priority
    /// of its best one, so that they stay together.
    std::tuple<std::uint32_t, std::uint32_t, std::uint32_t> priority{};
    std::uint32_t key_offset = 0;
    bool is_late = false;        // it was opened after the context had started
    bool needs_polling = false;  // its messages arrive as puts, which wake no sleeper
};

/// A loaded btl plugin, with its capabilities after the user's parameters.
struct Component {
    const mca::Plugin* plugin;
    Capabilities capabilities;
    Tuning tuning;
    ferry_scope* scope;
};

/// A component that gave no module, and why.
struct UnusedComponent {
    std::string component;
    std::string reason;
};

/// The modules of one context, in the order in which they are offered a peer. Once the context has started, the only
/// change is append(), during which other threads may use all().
class Modules {
public:
    struct Options {
        std::uint64_t context_id;
        std::uint32_t workers;
        bootstrap::Job job;
        const Settings& settings;
        std::uint32_t user_workers = 1;
        bool survey = false;  // only their capabilities are wanted, for ferry_info
    };

    /// Adds the component's modules, or lists it as unused. Throws only if the btl parameter names it.
    void open(const Component& component, const Options& options);
    /// The same, but it never skips a component and never throws.
    void try_open(const Component& component, const Options& options);
    void add_unused(UnusedComponent each) { unused_.push_back(std::move(each)); }

    /// Closes the networks that would serve only the peers that the best cannot reach, unless the btl parameter names
    /// them. Returns whether there were any.
    bool keep_only_best_network();
    /// Gives each module its part of a key, the best first. Those for which keys have no room are closed.
    void assign_key_space(support::Log& log);

    /// Makes room for the modules of the networks that were left closed.
    void reserve_for_networks(std::uint32_t rails);
    /// The most that all() will ever hold.
    [[nodiscard]] std::size_t capacity() const { return modules_.capacity(); }
    /// Opens those networks. The result continues this set, with which it has no module in common.
    [[nodiscard]] Modules open_networks(const Options& options) const;
    /// Takes the modules of such a set.
    void append(Modules& networks);

    [[nodiscard]] std::span<const std::unique_ptr<Module>> all() const {
        return {modules_.data(), __atomic_load_n(&count_, __ATOMIC_ACQUIRE)};
    }
    [[nodiscard]] const std::vector<UnusedComponent>& unused() const { return unused_; }
    /// Whether a network is closed because the job seems not to need it.
    [[nodiscard]] bool left_network_closed() const { return !closed_networks_.empty(); }

private:
    void adopt(std::unique_ptr<Module> module);
    void renumber();

    std::vector<std::unique_ptr<Module>> modules_;
    std::vector<UnusedComponent> unused_;
    std::vector<const Component*> open_networks_;
    std::vector<const Component*> closed_networks_;
    std::size_t count_ = 0;  // of `modules_`, for other threads
    std::uint32_t first_index_ = 0;
    std::size_t most_modules_ = SIZE_MAX;
    std::uint32_t key_bytes_ = 0;
};

/// Why a job would leave the component unopened; empty if it would not.
std::string reason_to_skip(const Component& component, const bootstrap::Job& job);

}  // namespace ferry::base
