#pragma once

#include "mca/registry.hpp"

namespace ferry::mca {

/// Another name by which a list may call a plugin.
struct Alias {
    std::string_view name;
    std::string_view plugin;
};

/// The meaning of a list such as "a,b" (only these) or "^a,b" (all but these). An empty one admits all.
class Selection {
public:
    explicit Selection(const Parameter& parameter, std::span<const Alias> aliases = {});

    [[nodiscard]] bool admits(const std::string& name) const { return names_.empty() || lists(name) != excluding_; }
    /// Whether the user asked for it by name.
    [[nodiscard]] bool includes(const std::string& name) const { return !excluding_ && lists(name); }
    [[nodiscard]] bool excluding() const { return excluding_; }
    [[nodiscard]] const std::vector<std::string>& names() const { return names_; }
    /// The setting and its source, for messages.
    [[nodiscard]] const std::string& describe() const { return description_; }

private:
    [[nodiscard]] bool lists(const std::string& name) const;

    std::vector<std::string> names_;
    bool excluding_ = false;
    std::string description_;
};

}  // namespace ferry::mca
