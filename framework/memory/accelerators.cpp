#include "memory/accelerators.hpp"

#include <fmt/ranges.h>

#include "support/error.hpp"
#include "support/mappings.hpp"
#include "support/process_wide.hpp"
#include "support/text.hpp"

namespace ferry::memory {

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
            log_.warn(candidate.reason + "; until that is mended, pass ferry no device memory");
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

ferry_device* Accelerators::device_of(std::span<const std::byte> memory) {
    const kit::Accelerator* const accelerator = memory.empty() ? nullptr : find();
    if (accelerator == nullptr) {
        return nullptr;
    }
    ferry_device_allocation allocation;
    support::check(accelerator->query(memory.data(), allocation));
    const std::size_t offset =
        reinterpret_cast<std::uintptr_t>(memory.data()) - reinterpret_cast<std::uintptr_t>(allocation.base);
    if (allocation.device != nullptr && memory.size() > allocation.size - offset) {
        throw support::error(FERRY_ERR_ARGUMENT,
                             "a buffer of {} bytes begins at offset {} of a device allocation that has only {}",
                             memory.size(), offset, allocation.size);
    }
    return allocation.device;
}

ferry_device* Accelerators::device_of_buffer(std::span<const std::byte> memory) {
    return !is_open() && (empty() || memory.empty() || support::is_readable(memory.data())) ? nullptr
                                                                                            : device_of(memory);
}

support::TaskThread& Accelerators::loader_thread() {
    std::call_once(thread_started_, [&] { loader_thread_.emplace("ferry-loader"); });
    return *loader_thread_;
}

void DeviceFinder::start() {
    if (!accelerators_.empty()) {
        rearm_watch();
        watch_.swap(next_watch_);
        if (!accelerators_.is_open()) {
            accelerators_.loader_thread();  // now: starting a thread takes a loader lock
        }
    }
}

void DeviceFinder::stop() {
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
        return query({static_cast<const std::byte*>(memory), size}) != nullptr;
    } catch (const std::exception&) {
        return true;
    }
}

ferry_device* DeviceFinder::query(std::span<const std::byte> memory) {
    if (accelerators_.is_open()) {
        return accelerators_.device_of(memory);
    }
    if (!rearming_.valid()) {
        next_watch_.trigger();
        watch_.swap(next_watch_);
        rearming_ = accelerators_.loader_thread().submit([this] { rearm_watch(); });
    } else if (rearming_.wait_for(std::chrono::seconds{0}) == std::future_status::ready) {
        rearming_ = {};
        watch_.swap(next_watch_);
    }
    return may_find() ? accelerators_.device_of_buffer(memory) : nullptr;
}

}  // namespace ferry::memory
