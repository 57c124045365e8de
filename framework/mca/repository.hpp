#pragma once

#include <functional>
#include <optional>

#include "mca/selection.hpp"
#include "support/shared_library.hpp"

namespace ferry::mca {

struct Plugin {
    enum class State { loaded, excluded, broken };

    Owner owner;  // its kind and name
    std::string path;
    State state = State::excluded;
    std::string reason{};  // why it is not loaded
    bool named = false;    // an include list names it
    std::optional<support::SharedLibrary> library{};
    ferry_plugin table{};
    std::vector<ferry_parameter> parameters{};
};

struct PluginKind {
    const char* name;
    /// Throws if a plugin's operations table is invalid.
    void (*validate)(const Plugin& plugin);
    std::span<const Alias> aliases{};
};

/// The plugins on the search path. Those that the include or exclude list admits are loaded; the rest stay unopened.
class Repository {
public:
    Repository(Registry& registry, const std::string& system_folder, const ferry_host& host, support::Log& log);

    /// Declares the kind's selection parameter, and loads its plugins. Throws if an included one is absent or broken.
    void load(const PluginKind& kind);

    [[nodiscard]] const std::deque<Plugin>& plugins() const { return plugins_; }
    [[nodiscard]] const std::vector<std::string>& folders() const { return folders_; }

    /// Warns of settings that nothing declares; with mca_base_strict, throws.
    void check_unknown_names() const;

private:
    void open(Plugin& plugin, const PluginKind& kind) const;
    void check_list(const std::string& kind, const Selection& selection) const;
    [[nodiscard]] const Plugin* find(const Owner& owner, Plugin::State state) const;

    Registry& registry_;
    const ferry_host& host_;
    support::Log& log_;
    std::vector<std::string> folders_;
    std::deque<Plugin> plugins_;
};

}  // namespace ferry::mca
