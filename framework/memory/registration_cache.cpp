#include "memory/registration_cache.hpp"

#include <algorithm>
#include <bit>

#include "support/error.hpp"
#include "support/process_wide.hpp"

namespace ferry::memory {
namespace {

using support::AddressRange;

// By then, pinning the same kind of memory again and again has cost enough to speak of.
constexpr std::uint64_t unwatched_before_warning = 1000;

AddressRange range_of(std::span<std::byte> memory) { return AddressRange::of(memory.data(), memory.size()); }

AddressRange range_of(const Registration& registration) {
    return {registration->key.address, registration->key.address + registration->key.size};
}

AddressRange whole_pages(AddressRange range) {
    const std::size_t page = kit::page_size();
    return {range.start - range.start % page, kit::round_up(range.end, page)};
}

// Without the size, or each warning would count as a new one.
std::string_view reason_in(const Error& refusal) {
    const std::string_view text = refusal.what();
    const std::size_t colon = text.find(": ");
    return colon != std::string_view::npos ? text.substr(colon + 2) : text;
}

}  // namespace

RegistrationCache::RegistrationCache(Regions& regions, const Heap& heap, CacheLimits limits, support::Log& log,
                                     bool stats)
    : regions_{regions}, heap_{heap}, limits_{limits}, log_{log}, stats_{stats}, shards_(regions.workers()) {
    regions_.on_shortage([this](std::size_t bytes) { return evict_idle(bytes); });
}

RegistrationCache::~RegistrationCache() {
    regions_.on_shortage({});
    if (stats_ && misses_ != 0) {
        std::uint64_t hits = 0;
        for (const Shard& shard : shards_) {
            hits += shard.hits;
        }
        support::guard([&] {
            log_.report(fmt::format("stats: registration cache: hits {}, misses {}, of which it could not keep {}",
                                    hits, misses_.load(), unwatched_.load()));
        });
    }
}

Registration RegistrationCache::acquire(std::span<std::byte> memory, std::uint32_t access, std::uint32_t worker,
                                        const void* borrower) {
    Range range = range_of(memory);
    if (Registration found = find(range, access, worker, borrower)) {
        return found;
    }
    ++misses_;
    ferry_btl_region place{};
    heap_.locate(memory.data(), memory.size(), place);
    const bool on_heap = place.file >= 0;
    const Range widened = on_heap ? widen_on_heap(memory, access) : whole_pages(range);
    const bool cacheable = limits_.entries != 0 && widened.size() <= limits_.bytes && (on_heap || watch(widened));
    range = cacheable ? widened : range;
    try {
        // Without the lock, because a failed registration calls back into evict_idle().
        Registration made =
            OwnedRegion{&regions_.add_internal(reinterpret_cast<void*>(range.start), range.size(), access, worker)};
        made->borrower = borrower;
        if (cacheable) {
            insert(made);
        }
        return made;
    } catch (const Error& problem) {
        if (problem.status() == FERRY_ERR_RESOURCE) {
            warn_of_copying(problem);
        }
        throw;
    }
}

Registration RegistrationCache::acquire(Accelerators& accelerators, std::span<std::byte> memory, std::uint32_t access,
                                        std::uint32_t worker, const void* borrower) {
    const kit::Accelerator& accelerator = accelerators.require();
    const ferry_device_allocation allocation = accelerators.recall(memory.data());
    const bool cacheable = kit::covers(allocation, memory.data(), memory.size()) && limits_.entries != 0 &&
                           memory.size() <= limits_.bytes && accelerator.operations->is_allocated != nullptr;
    if (Registration found = cacheable ? find(range_of(memory), access, worker, borrower, &allocation) : nullptr) {
        return found;
    }
    ++misses_;
    if (cacheable) {
        // A registration keeps the GPU from using freed memory again, and the driver reports no free.
        evict_replaced(shard_of(worker), allocation);
        std::call_once(sweeper_started_, [&] {
            sweeper_.add(this, [this, &accelerator] {
                support::guard([&] { evict_freed(accelerator); });
                return std::chrono::milliseconds{100};
            });
        });
        if (may_widen(memory.size(), allocation.size, access)) {
            memory = {static_cast<std::byte*>(allocation.base), allocation.size};
        }
    }
    try {
        Registration made =
            OwnedRegion{&regions_.add_internal(memory.data(), memory.size(), access, worker, allocation.device)};
        made->borrower = borrower;
        if (cacheable) {
            insert(made, allocation);
        }
        return made;
    } catch (const Error& problem) {
        warn_of_staging(problem);
        throw;
    }
}

void RegistrationCache::evict_freed(const kit::Accelerator& accelerator) {
    std::map<std::uint64_t, bool> is_freed_by_id;
    for (Shard& shard : shards_) {
        const std::scoped_lock lock{shard.mutex};
        for (auto entry = shard.entries.begin(); entry != shard.entries.end();) {
            const ferry_device_allocation& allocation = entry->allocation;
            if (allocation.device != nullptr && !is_freed_by_id.contains(allocation.id)) {
                is_freed_by_id[allocation.id] =
                    accelerator.operations->is_allocated(accelerator.instance, &allocation) == 0;
            }
            entry =
                allocation.device != nullptr && is_freed_by_id[allocation.id] ? evict(shard, entry) : std::next(entry);
        }
    }
}

// An allocator places many buffers in one block, so the whole block is registered once. A registration that grants
// remote access is never widened.
bool RegistrationCache::may_widen(std::size_t size, std::size_t to_size, std::uint32_t access) const {
    constexpr std::size_t small_block = std::size_t{4} << 20U;
    return (access & FERRY_ACCESS_ALL) == 0 && to_size != 0 &&
           to_size <= std::min(std::max(small_block, 2 * size), limits_.bytes);
}

RegistrationCache::Range RegistrationCache::widen_on_heap(std::span<std::byte> memory, std::uint32_t access) const {
    const std::span<std::byte> block = heap_.block_around(memory.data());
    return range_of(may_widen(memory.size(), block.size(), access) ? block : memory);
}

void RegistrationCache::invalidate(std::span<std::byte> memory) {
    for (Shard& shard : shards_) {
        const std::scoped_lock lock{shard.mutex};
        evict_overlapping(shard, range_of(memory));
    }
}

void RegistrationCache::release_unmapped() {
    const support::UnmapMonitor* const monitor = monitor_;
    for (Shard& shard : shards_) {
        if (monitor != nullptr && monitor->position() != shard.seen && shard.mutex.try_lock()) {
            const std::scoped_lock lock{std::adopt_lock, shard.mutex};
            evict_unmapped(shard);
        }
    }
}

void RegistrationCache::warn_of_staging(const Error& refusal) const {
    log_.warn(fmt::format("device memory that the NIC cannot register is staged through the host, which is slower: {}",
                          reason_in(refusal)));
}

void RegistrationCache::warn_of_copying(const Error& shortage) const {
    if (support::is_first_occurrence("copying for want of registrations")) {
        log_.warn(fmt::format("memory that cannot be registered is copied instead, which is slower: {}",
                              reason_in(shortage)));
    }
}

// Calls visit(entry) for each that may overlap the range, until it returns false. It may evict that entry.
template <class Visit>
void RegistrationCache::visit_near(Shard& shard, Range range, Visit visit) {
    for (auto& [width, starts] : shard.by_start) {
        const std::uintptr_t reach = std::min(range.start, (std::uintptr_t{1} << width) - 1);
        for (auto place = starts.lower_bound(range.start - reach); place != starts.end() && place->first < range.end;) {
            if (!visit((place++)->second)) {
                return;
            }
        }
    }
}

void RegistrationCache::evict_replaced(Shard& shard, const ferry_device_allocation& allocation) {
    const std::scoped_lock lock{shard.mutex};
    const Range range = Range::of(allocation.base, allocation.size);
    visit_near(shard, range, [&](Entries::iterator entry) {
        if (entry->allocation.id != allocation.id && range_of(entry->registration).end > range.start) {
            evict(shard, entry);
        }
        return true;
    });
}

Registration RegistrationCache::find(Range range, std::uint32_t access, std::uint32_t worker, const void* borrower,
                                     const ferry_device_allocation* allocation) {
    Shard& shard = shard_of(worker);
    const std::scoped_lock lock{shard.mutex};
    Registration found;
    const auto look = [&](Entries::iterator place) {
        const Registration& entry = place->registration;
        const bool grants = (entry->key.access & (access | FERRY_ACCESS_ALL)) == access;
        const bool is_same_memory = allocation != nullptr
                                        ? place->allocation.device != nullptr && place->allocation.id == allocation->id
                                        : place->allocation.device == nullptr;
        if (range_of(entry).contains(range) && grants && is_same_memory && entry->key.worker == worker &&
            !regions_.is_outdated(*entry) && (entry->borrower == borrower || entry.use_count() == 1)) {
            place->used_at = misses_;
            shard.entries.splice(shard.entries.end(), shard.entries, place);
            found = entry;
        }
        return !found;
    };
    const Range first_byte{range.start, range.start + 1};
    evict_unmapped(shard);
    visit_near(shard, first_byte, look);
    // Only memory that the program can unmap needs the kernel's word that no other thread is doing so.
    if (found && found->key.memory_kind == FERRY_MEMORY_HOST) {
        const support::UnmapMonitor& monitor = *monitor_;
        const bool up_to_date = monitor.is_up_to_date();
        if (!up_to_date || monitor.position() != shard.seen) {
            found.reset();
            evict_unmapped(shard);
        }
        if (up_to_date && !found) {
            visit_near(shard, first_byte, look);
        }
    }
    if (found) {
        ++shard.hits;
        found->borrower = borrower;
    }
    return found;
}

void RegistrationCache::start_monitor() {
    try {
        owned_monitor_ = support::share_unmap_monitor();
        for (Shard& shard : shards_) {
            shard.seen = owned_monitor_->position();
        }
        monitor_ = owned_monitor_.get();
    } catch (const Error& problem) {
        why_no_monitor_ = problem.what();
        log_.note(fmt::format("only registrations of ferry's heap are cached: {}", why_no_monitor_));
    }
}

bool RegistrationCache::watch(Range range) {
    std::call_once(monitor_started_, [this] { start_monitor(); });
    const char* const refusal = owned_monitor_ ? owned_monitor_->watch(range) : why_no_monitor_.c_str();
    if (refusal != nullptr && ++unwatched_ == unwatched_before_warning && regions_.pins()) {
        log_.warn(
            fmt::format("memory is registered anew for each transfer, which is slow, because {}; allocate it with "
                        "ferry_allocate(), or see ferry_info --doctor",
                        refusal));
    }
    return refusal == nullptr;
}

void RegistrationCache::insert(const Registration& registration, const ferry_device_allocation& allocation) {
    const Range range = range_of(registration);
    Shard& shard = shard_of(registration->key.worker);
    std::unique_lock lock{shard.mutex};
    Entries added{{registration, misses_, allocation}};
    shard.by_start[static_cast<int>(std::bit_width(range.size()))].emplace(range.start, added.begin());
    shard.entries.splice(shard.entries.end(), added);
    ++entries_;
    bytes_ += range.size();
    lock.unlock();
    while (entries_ > limits_.entries || bytes_ > limits_.bytes) {
        evict_oldest();
    }
}

void RegistrationCache::evict_oldest() {
    Shard& oldest = *std::ranges::min_element(shards_, {}, [](Shard& shard) {
        const std::scoped_lock lock{shard.mutex};
        return shard.entries.empty() ? UINT64_MAX : shard.entries.front().used_at;
    });
    if (const std::scoped_lock lock{oldest.mutex}; !oldest.entries.empty()) {
        evict(oldest, oldest.entries.begin());
    }
}

bool RegistrationCache::evict_idle(std::size_t bytes) {
    const std::size_t before = bytes_;
    for (Shard& shard : shards_) {
        const std::scoped_lock lock{shard.mutex};
        evict_unmapped(shard);
        for (auto entry = shard.entries.begin(); entry != shard.entries.end() && bytes_ + bytes > before;) {
            entry = entry->registration.use_count() == 1 ? evict(shard, entry) : std::next(entry);
        }
    }
    return bytes_ != before;
}

// A transfer that still uses the registration keeps it alive.
RegistrationCache::Entries::iterator RegistrationCache::evict(Shard& shard, Entries::iterator entry) {
    const Range range = range_of(entry->registration);
    auto& starts = shard.by_start.at(static_cast<int>(std::bit_width(range.size())));
    const auto [first, last] = starts.equal_range(range.start);
    starts.erase(std::find_if(first, last, [&](const auto& place) { return place.second == entry; }));
    --entries_;
    bytes_ -= range.size();
    return shard.entries.erase(entry);
}

void RegistrationCache::evict_overlapping(Shard& shard, Range range) {
    visit_near(shard, range, [&](Entries::iterator entry) {
        if (range_of(entry->registration).overlaps(range)) {
            evict(shard, entry);
        }
        return true;
    });
}

void RegistrationCache::evict_unmapped(Shard& shard) {
    const support::UnmapMonitor* const monitor = monitor_;
    if (std::uint64_t seen = shard.seen; monitor != nullptr && monitor->position() != seen) {
        monitor->read_log(seen, [&](Range range) { evict_overlapping(shard, range); });
        shard.seen = seen;
    }
}

}  // namespace ferry::memory
