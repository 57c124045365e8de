#pragma once

#include <memory>
#include <vector>

#include <ferry/ferry.h>

#include "support/host.hpp"

struct hwloc_topology;

namespace ferry::support {

/// This machine's hwloc topology. Loading takes milliseconds, so create it only on demand.
class Topology {
public:
    /// `synthetic` describes a machine in hwloc's notation, in place of this one.
    explicit Topology(const char* synthetic = nullptr) : Topology{synthetic, false} {}
    /// Also discovers the network devices, which takes longer.
    static Topology with_devices() { return {nullptr, true}; }

    /// The allowed processors, grouped by core.
    [[nodiscard]] std::vector<Processors> cores(const Processors& allowed) const;
    [[nodiscard]] ferry_locality locality(const Processors& a, const Processors& b) const;
    /// The processors local to a device, which is found by PCI address or else by name.
    [[nodiscard]] std::optional<Processors> processors_near(const char* pci, const char* name) const;

    /// How many bridges and other levels lie between a PCI device and the nearest that also holds that network device.
    /// SIZE_MAX if either is unknown.
    [[nodiscard]] std::size_t pci_distance(const char* from_pci, const char* pci, const char* name) const;

    /// Sets the affinity of the calling process.
    void bind(const Processors& processors) const;

private:
    Topology(const char* synthetic, bool devices);

    std::unique_ptr<hwloc_topology, void (*)(hwloc_topology*)> topology_;
};

const char* locality_name(std::uint32_t locality);

}  // namespace ferry::support
