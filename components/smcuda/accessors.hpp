// How deregistration waits for the neighbours that are accessing a region.
//
// Each endpoint that accesses a context's regions has an Accessor, with a hazard word, in that context's segment. It
// holds a byte lock on that slot, which shows the owner that the endpoint's process is alive.
//
// A short access to the heap only stores its hazard; deregistration then runs a membarrier. Any other access also
// increments the region's user count, so that deregistering an unused region reads only one word.
#pragma once

#include "layout.hpp"

namespace ferry::smcuda {

/// An endpoint's Accessor in a neighbour's segment.
class ClaimedAccessor {
public:
    ClaimedAccessor() = default;
    /// `file` must be opened for this alone: the lock belongs to it, and lasts as long as the mapping.
    ClaimedAccessor(const kit::Descriptor& file, const Layout& layout, Header& header, const kit::ProcessName& own);

    /// Null if none has been claimed.
    [[nodiscard]] Accessor* get() const { return accessor_; }

private:
    kit::Mapping page_;
    Accessor* accessor_ = nullptr;
};

/// Holds a hazard and a user count on a region. The caller must check the region's stamp afterwards.
class CountedAccess {
public:
    /// `only_copies` promises that it touches a mapping only through a CopyPermit.
    CountedAccess(Accessor& accessor, RegionEntry& entry, std::uint64_t stamp, bool only_copies = false)
        : restartable_{accessor.copy.is_restartable, only_copies && CopyPermit::can_restart() ? 1U : 0U},
          hazard_{accessor.stamp, stamp},
          entry_{entry} {
        ++entry.users;
#ifndef __x86_64__
        std::atomic_thread_fence(std::memory_order_seq_cst);  // on x86 the increment is a fence
#endif
    }
    CountedAccess(const CountedAccess&) = delete;
    CountedAccess& operator=(const CountedAccess&) = delete;
    ~CountedAccess() { --entry_.users; }

private:
    kit::Hazard restartable_;  // it outlasts the hazard at both ends
    kit::Hazard hazard_;
    RegionEntry& entry_;
};

/// Holds a user count for a copy between devices, which outlasts the CountedAccess that started it.
class DeviceAccess {
public:
    DeviceAccess(Accessor& accessor, RegionEntry& entry) : accessor_{accessor}, entry_{entry} {
        ++accessor.device_copies;
        ++entry.users;
    }
    DeviceAccess(const DeviceAccess&) = delete;
    DeviceAccess& operator=(const DeviceAccess&) = delete;
    ~DeviceAccess() {
        --entry_.users;
        --accessor_.device_copies;
    }

private:
    Accessor& accessor_;
    RegionEntry& entry_;
};

}  // namespace ferry::smcuda
