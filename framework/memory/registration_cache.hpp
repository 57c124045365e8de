#pragma once

#include <list>
#include <map>
#include <span>

#include <ferry/kit/service_thread.hpp>

#include "memory/accelerators.hpp"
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

/// An LRU cache of registrations (rcache). It caches only memory whose release it can detect: ferry's heap, what
/// the UnmapMonitor can watch, and device allocations, which have ids. Thread-safe; each worker has entries and a lock
/// of its own, and only a miss touches another's.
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
    /// The same for device memory.
    Registration acquire(Accelerators& accelerators, std::span<std::byte> memory, std::uint32_t access,
                         std::uint32_t worker, const void* borrower = nullptr);
    /// Evicts the entries for a heap block that is about to be freed.
    void invalidate(std::span<std::byte> memory);
    /// Evicts the entries whose pages the program has unmapped. Cheap when there are none.
    void release_unmapped();
    void warn_of_copying(const Error& shortage) const;
    void warn_of_staging(const Error& refusal) const;

private:
    using Range = support::AddressRange;

    struct Entry {
        Registration registration;
        std::uint64_t used_at;               // as a count of misses
        ferry_device_allocation allocation;  // without a device for host memory
    };
    using Entries = std::list<Entry>;

    struct alignas(128) Shard {
        std::mutex mutex;
        Entries entries;  // the least recently used first
        // By the bit width of the size, which bounds the backward search from an address.
        std::map<int, std::multimap<std::uintptr_t, Entries::iterator>> by_start;
        std::atomic<std::uint64_t> seen{0};  // of the monitor's log
        std::uint64_t hits = 0;
    };

    Shard& shard_of(std::uint32_t worker) { return shards_[worker % shards_.size()]; }
    Registration find(Range range, std::uint32_t access, std::uint32_t worker, const void* borrower,
                      const ferry_device_allocation* allocation = nullptr);
    [[nodiscard]] Range widen_on_heap(std::span<std::byte> memory, std::uint32_t access) const;
    [[nodiscard]] bool may_widen(std::size_t size, std::size_t to_size, std::uint32_t access) const;
    void start_monitor();
    bool watch(Range range);
    void insert(const Registration& registration, const ferry_device_allocation& allocation = {});
    void evict_freed(const kit::Accelerator& accelerator);
    /// Evicts what was registered at the allocation's addresses before it.
    void evict_replaced(Shard& shard, const ferry_device_allocation& allocation);
    void evict_oldest();
    bool evict_idle(std::size_t bytes);

    // Under the shard's lock.
    template <class Visit>
    static void visit_near(Shard& shard, Range range, Visit visit);
    Entries::iterator evict(Shard& shard, Entries::iterator entry);
    void evict_overlapping(Shard& shard, Range range);
    void evict_unmapped(Shard& shard);

    Regions& regions_;
    const Heap& heap_;
    CacheLimits limits_;
    support::Log& log_;
    bool stats_;

    std::once_flag monitor_started_;
    std::shared_ptr<support::UnmapMonitor> owned_monitor_;
    std::atomic<const support::UnmapMonitor*> monitor_{nullptr};
    std::string why_no_monitor_;
    std::vector<Shard> shards_;
    std::atomic<std::size_t> entries_{0};
    std::atomic<std::size_t> bytes_{0};
    std::atomic<std::uint64_t> misses_{0};
    std::atomic<std::uint64_t> unwatched_{0};  // misses that could not be cached
    std::once_flag sweeper_started_;
    kit::ServiceThread sweeper_{"ferry-rcache"};  // last, so that it stops first
};

}  // namespace ferry::memory
