#include "support/topology.hpp"

#include <hwloc.h>

#include <array>

#include <ferry/kit/posix.hpp>

namespace ferry::support {

Topology::Topology(const char* synthetic, bool devices) : topology_{nullptr, hwloc_topology_destroy} {
    hwloc_topology_t topology = nullptr;
    if (hwloc_topology_init(&topology) != 0) {
        kit::throw_errno("hwloc cannot start");
    }
    topology_.reset(topology);
    // Peers may run on processors that this process may not use.
    hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
    // The x86 backend would migrate the calling thread; the others would start GPU drivers, or look for displays.
    for (const char* probe : {"x86", "cuda", "nvml", "rsmi", "levelzero", "opencl", "gl"}) {
        hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, probe);
    }
    if (devices) {
        hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
    }
    if ((synthetic != nullptr && hwloc_topology_set_synthetic(topology, synthetic) != 0) ||
        hwloc_topology_load(topology) != 0) {
        kit::throw_errno("hwloc cannot read this machine's topology");
    }
}

std::vector<Processors> Topology::cores(const Processors& allowed) const {
    std::vector<Processors> found;
    const int depth = hwloc_get_type_or_below_depth(topology_.get(), HWLOC_OBJ_CORE);
    for (hwloc_obj_t core = hwloc_get_obj_by_depth(topology_.get(), depth, 0); core != nullptr;
         core = core->next_cousin) {
        Processors mine;
        for (const unsigned processor : allowed) {
            if (hwloc_bitmap_isset(core->cpuset, processor) != 0) {
                mine.insert(processor);
            }
        }
        if (!mine.empty()) {
            found.push_back(std::move(mine));
        }
    }
    return found;
}

ferry_locality Topology::locality(const Processors& a, const Processors& b) const {
    Processors both = a;
    both.insert(b.begin(), b.end());
    for (hwloc_obj_t part = hwloc_get_obj_covering_cpuset(topology_.get(), bitmap_of(both).get()); part != nullptr;
         part = part->parent) {
        if (part->type == HWLOC_OBJ_PU || part->type == HWLOC_OBJ_CORE) {
            return FERRY_SAME_CORE;
        }
        if (hwloc_obj_type_is_cache(part->type) != 0) {
            return FERRY_SAME_CACHE;
        }
        if (part->type == HWLOC_OBJ_PACKAGE) {
            return FERRY_SAME_PACKAGE;
        }
    }
    return FERRY_SAME_NODE;
}

namespace {

hwloc_obj_t find_device(hwloc_topology* topology, const char* pci, const char* name) {
    hwloc_obj_t device = hwloc_get_pcidev_by_busidstring(topology, pci);
    for (hwloc_obj_t named = hwloc_get_next_osdev(topology, nullptr); device == nullptr && named != nullptr;
         named = named->next_cousin) {
        device = named->name != nullptr && std::string_view{named->name} == name ? named : nullptr;
    }
    return device;
}

}  // namespace

std::size_t Topology::pci_distance(const char* from_pci, const char* pci, const char* name) const {
    hwloc_obj_t device = find_device(topology_.get(), pci, name);
    std::size_t levels = 0;
    for (hwloc_obj_t above = hwloc_get_pcidev_by_busidstring(topology_.get(), from_pci); above != nullptr;
         above = above->parent, ++levels) {
        for (hwloc_obj_t holder = device; holder != nullptr; holder = holder->parent) {
            if (holder == above) {
                return levels;
            }
        }
    }
    return SIZE_MAX;
}

std::optional<Processors> Topology::processors_near(const char* pci, const char* name) const {
    hwloc_obj_t device = find_device(topology_.get(), pci, name);
    if (device == nullptr) {
        return std::nullopt;
    }
    const hwloc_const_cpuset_t near = hwloc_get_non_io_ancestor_obj(topology_.get(), device)->cpuset;
    Processors processors;
    for (int processor = hwloc_bitmap_first(near); processor >= 0; processor = hwloc_bitmap_next(near, processor)) {
        processors.insert(static_cast<unsigned>(processor));
    }
    return processors;
}

void Topology::bind(const Processors& processors) const {
    if (hwloc_set_cpubind(topology_.get(), bitmap_of(processors).get(), 0) != 0) {
        const int code = errno;
        kit::throw_errno("cannot bind to processors " + format_processors(processors), code);
    }
}

const char* locality_name(std::uint32_t locality) {
    constexpr std::array names{"other node", "same node", "same package", "same cache", "same core"};
    return names.at(locality);
}

}  // namespace ferry::support
