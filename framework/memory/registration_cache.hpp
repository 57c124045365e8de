#pragma once

#include <list>
#include <map>
#include <span>

#include "memory/regions.hpp"
#include "support/log.hpp"
#include "support/unmap_monitor.hpp"

namespace ferry::memory {

struct CacheLimits {
    std::size_t entries;
    std::size_t bytes;
};

/// A registration of a caller's buffer: the local side of a transfer, or open to a peer with the requested access.
using Registration = std::shared_ptr<const Region>;

/// An LRU cache of registrations (rcache). It caches only memory whose release it can detect: ferry's heap, and what
/// the UnmapMonitor can watch. Thread-safe.
class RegistrationCache {
public:
    RegistrationCache(Regions& regions, const Heap& heap, CacheLimits limits, support::Log& log, bool stats);
    RegistrationCache(const RegistrationCache&) = delete;
    RegistrationCache& operator=(const RegistrationCache&) = delete;
    ~RegistrationCache();

    /// Throws if a module refuses the memory. A registration with remote access is shared only among uses with the same
    /// `borrower`, so that it can be revoked when that peer fails.
    Registration acquire(std::span<std::byte> memory, std::uint32_t access, std::uint32_t worker,
                         const void* borrower = nullptr);
    /// Evicts the entries for a heap block that is about to be freed.
    void invalidate(std::span<std::byte> memory);
    /// Evicts the entries whose pages the program has unmapped. Cheap when there are none.
    void release_unmapped();
    void warn_of_copying(const Error& shortage) const;

private:
    using Range = support::AddressRange;
    using Entries = std::list<Registration>;

    Registration find(Range range, std::uint32_t access, std::uint32_t worker, const void* borrower);
    [[nodiscard]] Range widen_on_heap(std::span<std::byte> memory, std::uint32_t access) const;
    template <class Visit>
    void visit_near(Range range, Visit visit);
    bool watch(Range range);
    void insert(const Registration& registration);
    Entries::iterator evict(Entries::iterator entry);
    void evict_overlapping(Range range);
    bool evict_idle(std::size_t bytes);
    void evict_unmapped();

    Regions& regions_;
    const Heap& heap_;
    CacheLimits limits_;
    support::Log& log_;
    bool stats_;

    std::mutex mutex_;
    Entries entries_;  // the least recently used first

    // By the bit width of the size, which bounds the backward search from an address.
    std::map<int, std::multimap<std::uintptr_t, Entries::iterator>> by_start_;
    std::size_t bytes_ = 0;
    std::shared_ptr<support::UnmapMonitor> monitor_;
    bool monitor_tried_ = false;
    std::uint64_t seen_ = 0;
    std::uint64_t hits_ = 0;
    std::uint64_t misses_ = 0;
};

}  // namespace ferry::memory
