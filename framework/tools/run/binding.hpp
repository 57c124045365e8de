#pragma once

#include "support/topology.hpp"
#include "tools/run/options.hpp"

namespace ferry::run {

/// Which core each rank gets, among those that the launcher may use.
class Binding {
public:
    /// Throws if binding is required and there are too few cores.
    Binding(BindTo bind_to, std::uint32_t ranks);

    /// Binds the calling process, if ranks are bound at all.
    void apply(std::uint32_t rank) const;

private:
    bool required_;
    std::optional<support::Topology> topology_;
    std::vector<support::Processors> cores_;
};

}  // namespace ferry::run
