#include "memory/accelerators.hpp"

#include <ferry/kit/posix.hpp>
#include <fmt/ranges.h>

#include "support/error.hpp"
#include "support/mappings.hpp"
#include "support/process_wide.hpp"
#include "support/text.hpp"

namespace ferry::memory {
namespace {

// Whether the memory lies in the allocation, or in the reserved range of which that is one mapping.
bool may_hold(const ferry_device_allocation& allocation, std::span<const std::byte> memory) {
    const bool has_range = allocation.range_size != 0;
    return support::AddressRange::of(has_range ? allocation.range_base : allocation.base,
                                     has_range ? allocation.range_size : allocation.size)
        .contains(support::AddressRange::of(memory.data(), std::min<std::size_t>(memory.size(), PTRDIFF_MAX)));
}

}  // namespace

Accelerators::~Accelerators() {
    if (is_open_) {
        open_.operations->close(open_.instance);
    }
}

void Accelerators::add(std::string name, const ferry_accelerator_operations& operations, ferry_scope& scope) {
    candidates_.push_back({std::move(name), operations, &scope});
}

const kit::Accelerator* Accelerators::find() {
    if (is_open_.load(std::memory_order_acquire)) {
        return &open_;
    }
    const std::uint64_t libraries = empty() ? 0 : support::libraries_loaded();
    const std::scoped_lock lock{mutex_};
    if (is_open_ || libraries <= libraries_at_last_try_) {
        return is_open_ ? &open_ : nullptr;
    }
    libraries_at_last_try_ = libraries;
    for (Candidate& candidate : candidates_) {
        const ferry_status status = candidate.operations.open(candidate.scope, &open_.instance);
        if (status == FERRY_DONE) {
            open_.operations = &candidate.operations;
            is_open_ = true;
            return &open_;
        }
        candidate.reason = candidate.name + ": " + support::last_error();
        if (status < 0) {
            log_.warn(candidate.reason + "; do not pass device memory to ferry until that is fixed");
        }
    }
    return nullptr;
}

const kit::Accelerator& Accelerators::require() {
    if (const kit::Accelerator* const found = find()) {
        return *found;
    }
    const std::scoped_lock lock{mutex_};
    std::vector<std::string> reasons;
    reasons.reserve(candidates_.size());
    for (const Candidate& candidate : candidates_) {
        reasons.push_back(candidate.reason);
    }
    throw support::error(
        FERRY_ERR_UNSUPPORTED, "there is no accelerator: {}",
        reasons.empty() ? "no plugin of that kind is loaded" : fmt::to_string(fmt::join(reasons, "; ")));
}

ferry_device_allocation Accelerators::query(std::span<const std::byte> memory) {
    ferry_device_allocation allocation;
    if (const ferry_status status = open_.query(memory.data(), allocation); status < 0) {
        // After a sticky error the driver fails every call, and host memory must go on working.
        support::check(support::would_fault(memory.data()) ? status : FERRY_DONE);
        return {};
    }
    if (allocation.device != nullptr && !may_hold(allocation, memory)) {
        throw support::error(
            FERRY_ERR_ARGUMENT, "a buffer of {} bytes begins at offset {} of a device allocation that has only {}",
            memory.size(), memory.data() - static_cast<const std::byte*>(allocation.base), allocation.size);
    }
    return allocation;
}

// The driver answers for a freed allocation as it does for host memory, and the processor would fault on it.
void Accelerators::check_is_mapped(const void* memory) {
    const std::uintptr_t page = reinterpret_cast<std::uintptr_t>(memory) / kit::page_size();
    std::atomic<std::uintptr_t>& known = readable_pages_[page % readable_pages_.size()];
    if (known.load(std::memory_order_relaxed) != page) {
        if (support::would_fault(memory)) {
            throw support::error(
                FERRY_ERR_ARGUMENT,
                "{} is not host memory, and the device's driver knows no allocation there; it may have "
                "been freed",
                memory);
        }
        known.store(page, std::memory_order_relaxed);
    }
}

ferry_device_allocation Accelerators::allocation_of(std::span<const std::byte> memory) {
    if (memory.empty() || find() == nullptr) {
        return {};
    }
    const ferry_device_allocation allocation = query(memory);
    if (allocation.device == nullptr) {
        check_is_mapped(memory.data());
    }
    // The program may have replaced any mapping of a reserved range, and recall() must not give an old one.
    const std::byte* const end = memory.data() + memory.size();
    for (ferry_device_allocation mapping = allocation; allocation.device != nullptr;) {
        const std::byte* const next = static_cast<const std::byte*>(mapping.base) + mapping.size;
        if (next >= end) {
            break;
        }
        if (mapping = query({next, 1}); mapping.size == 0) {
            throw support::error(FERRY_ERR_ARGUMENT, "a device buffer of {} bytes is not mapped at offset {}",
                                 memory.size(), next - memory.data());
        }
    }
    return allocation;
}

ferry_device* Accelerators::device_of_sparse(std::span<const std::byte> memory) {
    return memory.empty() || find() == nullptr ? nullptr : query(memory).device;
}

ferry_device_allocation Accelerators::allocation_of_buffer(std::span<const std::byte> memory) {
    return !is_open() && (empty() || memory.empty() || support::is_readable(memory.data())) ? ferry_device_allocation{}
                                                                                            : allocation_of(memory);
}

ferry_device_allocation Accelerators::recall(const void* memory) {
    ferry_device_allocation allocation;
    support::check(require().recall(memory, allocation));
    return allocation;
}

support::TaskThread& Accelerators::loader_thread() {
    std::call_once(thread_started_, [&] { loader_thread_.emplace("ferry-loader"); });
    return *loader_thread_;
}

void DeviceFinder::start() {
    if (!accelerators_.empty() && !std::exchange(is_started_, true)) {
        rearm_watch();
        watch_.swap(next_watch_);
        if (!accelerators_.is_open()) {
            accelerators_.loader_thread();  // now: starting a thread takes a loader lock
        }
    }
}

void DeviceFinder::stop() {
    is_started_ = false;
    if (rearming_.valid()) {
        std::exchange(rearming_, {}).wait();
    }
    const support::ForkGuard fork_guard;
    watch_.disarm();
    next_watch_.disarm();
}

void DeviceFinder::rearm_watch() {
    const support::ForkGuard fork_guard;
    // Arm before looking for the driver, so that one loaded in between triggers the watch.
    next_watch_.arm();
    bool has_driver = true;
    support::guard([&] { has_driver = accelerators_.find() != nullptr; });
    if (has_driver) {
        next_watch_.trigger();
    }
}

bool DeviceFinder::finds_slowly(const void* memory, std::size_t size) noexcept {
    try {
        return device_of_slowly({static_cast<const std::byte*>(memory), size}) != nullptr;
    } catch (const std::exception&) {
        return true;
    }
}

ferry_device* DeviceFinder::device_of_slowly(std::span<const std::byte> memory) { return allocation_of(memory).device; }

ferry_device_allocation DeviceFinder::allocation_of(std::span<const std::byte> memory) {
    if (accelerators_.is_open()) {
        return accelerators_.allocation_of(memory);
    }
    if (!rearming_.valid()) {
        next_watch_.trigger();
        watch_.swap(next_watch_);
        rearming_ = accelerators_.loader_thread().submit([this] { rearm_watch(); });
    } else if (rearming_.wait_for(std::chrono::seconds{0}) == std::future_status::ready) {
        rearming_ = {};
        watch_.swap(next_watch_);
    }
    return may_find() ? accelerators_.allocation_of_buffer(memory) : ferry_device_allocation{};
}

}  // namespace ferry::memory
