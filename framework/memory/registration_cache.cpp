#include "memory/registration_cache.hpp"

#include <algorithm>
#include <bit>

#include "support/error.hpp"
#include "support/process_wide.hpp"

namespace ferry::memory {
namespace {

using support::AddressRange;

AddressRange range_of(std::span<std::byte> memory) { return AddressRange::of(memory.data(), memory.size()); }

AddressRange range_of(const Registration& registration) {
    return {registration->key.address, registration->key.address + registration->key.size};
}

AddressRange whole_pages(AddressRange range) {
    const std::size_t page = kit::page_size();
    return {range.start - range.start % page, kit::round_up(range.end, page)};
}

}  // namespace

RegistrationCache::RegistrationCache(Regions& regions, const Heap& heap, CacheLimits limits, support::Log& log,
                                     bool stats)
    : regions_{regions}, heap_{heap}, limits_{limits}, log_{log}, stats_{stats} {
    regions_.on_shortage([this](std::size_t bytes) { return evict_idle(bytes); });
}

RegistrationCache::~RegistrationCache() {
    regions_.on_shortage({});
    if (stats_ && misses_ != 0) {
        support::guard(
            [&] { log_.report(fmt::format("stats: registration cache: hits {}, misses {}", hits_, misses_)); });
    }
}

Registration RegistrationCache::acquire(std::span<std::byte> memory, std::uint32_t access, std::uint32_t worker,
                                        const void* borrower) {
    Range range = range_of(memory);
    if (Registration found = find(range, access, worker, borrower)) {
        return found;
    }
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

// An allocator places many buffers in one heap block, so the whole block is registered once. A registration that grants
// remote access is never widened.
RegistrationCache::Range RegistrationCache::widen_on_heap(std::span<std::byte> memory, std::uint32_t access) const {
    constexpr std::size_t small_block = std::size_t{4} << 20U;
    const std::span<std::byte> block = heap_.block_around(memory.data());
    const bool widens = (access & FERRY_ACCESS_ALL) == 0 && !block.empty() &&
                        block.size() <= std::min(std::max(small_block, 2 * memory.size()), limits_.bytes);
    return range_of(widens ? block : memory);
}

void RegistrationCache::invalidate(std::span<std::byte> memory) {
    const std::scoped_lock lock{mutex_};
    evict_overlapping(range_of(memory));
}

void RegistrationCache::release_unmapped() {
    if (const std::unique_lock lock{mutex_, std::try_to_lock}; lock) {
        evict_unmapped();
    }
}

void RegistrationCache::warn_of_copying(const Error& shortage) const {
    // Strip the size from the text, or each warning would count as a new one.
    const std::string_view text = shortage.what();
    const std::size_t colon = text.find(": ");
    const std::string_view reason = colon != std::string_view::npos ? text.substr(colon + 2) : text;
    if (support::is_first_occurrence("copying for want of registrations")) {
        log_.warn(fmt::format("memory that cannot be registered is copied instead, which is slower: {}", reason));
    }
}

// Calls visit(entry) for each that may overlap the range, until it returns false. It may evict that entry.
template <class Visit>
void RegistrationCache::visit_near(Range range, Visit visit) {
    for (auto& [width, starts] : by_start_) {
        const std::uintptr_t reach = std::min(range.start, (std::uintptr_t{1} << width) - 1);
        for (auto place = starts.lower_bound(range.start - reach); place != starts.end() && place->first < range.end;) {
            if (!visit((place++)->second)) {
                return;
            }
        }
    }
}

Registration RegistrationCache::find(Range range, std::uint32_t access, std::uint32_t worker, const void* borrower) {
    const std::scoped_lock lock{mutex_};
    Registration found;
    const auto look = [&](Entries::iterator place) {
        const Registration& entry = *place;
        const bool grants = (entry->key.access & (access | FERRY_ACCESS_ALL)) == access;
        if (range_of(entry).contains(range) && grants && entry->key.worker == worker && !regions_.is_outdated(*entry) &&
            (entry->borrower == borrower || entry.use_count() == 1)) {
            entries_.splice(entries_.end(), entries_, place);
            found = entry;
        }
        return !found;
    };
    const Range first_byte{range.start, range.start + 1};
    evict_unmapped();
    visit_near(first_byte, look);
    // Only memory that the program can unmap needs the kernel's word that no other thread is doing so.
    if (found && found->key.memory_kind != FERRY_MEMORY_HEAP) {
        const bool up_to_date = monitor_->is_up_to_date();
        if (!up_to_date || monitor_->position() != seen_) {
            found.reset();
            evict_unmapped();
        }
        if (up_to_date && !found) {
            visit_near(first_byte, look);
        }
    }
    ++(found ? hits_ : misses_);
    if (found) {
        found->borrower = borrower;
    }
    return found;
}

bool RegistrationCache::watch(Range range) {
    std::unique_lock lock{mutex_};
    if (!std::exchange(monitor_tried_, true)) {
        try {
            monitor_ = support::share_unmap_monitor();
            seen_ = monitor_->position();
        } catch (const Error& problem) {
            log_.note(fmt::format("only registrations of ferry's heap are cached: {}", problem.what()));
        }
    }
    lock.unlock();
    return monitor_ && monitor_->watch(range);
}

void RegistrationCache::insert(const Registration& registration) {
    const std::scoped_lock lock{mutex_};
    const Range range = range_of(registration);
    Entries added{registration};
    by_start_[static_cast<int>(std::bit_width(range.size()))].emplace(range.start, added.begin());
    entries_.splice(entries_.end(), added);
    bytes_ += range.size();
    while (entries_.size() > limits_.entries || bytes_ > limits_.bytes) {
        evict(entries_.begin());
    }
}

// A transfer that still uses the registration keeps it alive.
RegistrationCache::Entries::iterator RegistrationCache::evict(Entries::iterator entry) {
    const Range range = range_of(*entry);
    auto& starts = by_start_.at(static_cast<int>(std::bit_width(range.size())));
    const auto [first, last] = starts.equal_range(range.start);
    starts.erase(std::find_if(first, last, [&](const auto& place) { return place.second == entry; }));
    bytes_ -= range.size();
    return entries_.erase(entry);
}

void RegistrationCache::evict_overlapping(Range range) {
    visit_near(range, [&](Entries::iterator entry) {
        if (range_of(*entry).overlaps(range)) {
            evict(entry);
        }
        return true;
    });
}

bool RegistrationCache::evict_idle(std::size_t bytes) {
    const std::scoped_lock lock{mutex_};
    const std::size_t before = bytes_;
    evict_unmapped();
    for (auto entry = entries_.begin(); entry != entries_.end() && before - bytes_ < bytes;) {
        entry = entry->use_count() == 1 ? evict(entry) : std::next(entry);
    }
    return bytes_ != before;
}

void RegistrationCache::evict_unmapped() {
    if (monitor_ && monitor_->position() != seen_) {
        monitor_->read_log(seen_, [this](Range range) { evict_overlapping(range); });
    }
}

}  // namespace ferry::memory
