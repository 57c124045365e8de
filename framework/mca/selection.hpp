#pragma once

#include "mca/registry.hpp"

namespace ferry::mca {

/// An alternative name for a plugin in an include or exclude list.
struct Alias {
    std::string_view name;
    std::string_view plugin;
};

/// An include list ("a,b") or an exclude list ("^a,b"). An empty list admits all.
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
