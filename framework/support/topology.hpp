#pragma once

#include <memory>
#include <vector>

#include <ferry/ferry.h>

#include "support/host.hpp"

struct hwloc_topology;

namespace ferry::support {

/// This machine as hwloc sees it. Loading takes milliseconds, so it is made only on demand.
class Topology {
public:
    /// `synthetic` describes a machine in hwloc's notation, in place of this one.
    explicit Topology(const char* synthetic = nullptr);

    /// For each core that has any, in order, its processors among `allowed`.
    [[nodiscard]] std::vector<Processors> cores(const Processors& allowed) const;
    [[nodiscard]] ferry_locality locality(const Processors& a, const Processors& b) const;

    /// Confines the calling process.
    void bind(const Processors& processors) const;

private:
    std::unique_ptr<hwloc_topology, void (*)(hwloc_topology*)> topology_;
};

const char* locality_name(std::uint32_t locality);

}  // namespace ferry::support
