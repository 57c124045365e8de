#include "progress/memory_watch.hpp"

#include "progress/waiter.hpp"
#include "support/mappings.hpp"

namespace ferry::progress {

using support::error;

MemoryWatch::MemoryWatch(const core::Worker& worker, const ferry_btl_key& key, std::uint64_t offset,
                         const ferry_condition& condition)
    : worker_{worker}, key_{key}, condition_{condition} {
    if (condition.comparison > FERRY_LESS_EQUAL || condition.type >= FERRY_ATOMIC_TYPES) {
        throw error(FERRY_ERR_ARGUMENT, "there is no condition with comparison {} and type {}", condition.comparison,
                    condition.type);
    }
    const std::size_t width = kit::atomic_width(condition.type);
    const ferry_status status = worker.resources.regions.resolve(key.slot, key.stamp, offset, width, 0, word_);
    if (status == FERRY_ERR_OUT_OF_BOUNDS) {
        throw error(status, "the word at offset {} lies outside the region of {} bytes", offset, key.size);
    }
    if (status < 0) {
        throw error(FERRY_ERR_BAD_KEY, "only this context's own memory can be waited for, while it is registered");
    }
    if (key.memory_kind == FERRY_MEMORY_DEVICE) {
        throw error(FERRY_ERR_UNSUPPORTED, "this region is device memory; only host memory can be waited for");
    }
    // A named region need not be mapped.
    if (key.memory_kind == memory::named_kind && !support::is_accessible(word_, width, false)) {
        throw error(FERRY_ERR_OUT_OF_BOUNDS, "the word at offset {} of this named region is not mapped host memory",
                    offset);
    }
    if (reinterpret_cast<std::uintptr_t>(word_) % width != 0) {
        throw error(FERRY_ERR_ARGUMENT, "the word at offset {} is not aligned to its {} bytes", offset, width);
    }
}

template <class T>
bool MemoryWatch::holds_as() const {
    const T word = std::atomic_ref{*static_cast<T*>(word_)}.load(std::memory_order_acquire);
    T value;
    std::memcpy(&value, &condition_.value, sizeof value);
    const std::partial_ordering order = word <=> value;
    return std::array{std::is_eq(order),   std::is_neq(order), std::is_gt(order),
                      std::is_gteq(order), std::is_lt(order),  std::is_lteq(order)}[condition_.comparison];
}

bool MemoryWatch::holds() const {
    switch (condition_.type) {
        case FERRY_INT32: return holds_as<std::int32_t>();
        case FERRY_UINT32: return holds_as<std::uint32_t>();
        case FERRY_INT64: return holds_as<std::int64_t>();
        case FERRY_UINT64: return holds_as<std::uint64_t>();
        case FERRY_FLOAT: return holds_as<float>();
        default: return holds_as<double>();
    }
}

// No module has a named region.
void MemoryWatch::before_sleep() {
    if (watching_ == 0 && key_.memory_kind != memory::named_kind) {
        watching_ = worker_.interfaces().all().size();
        worker_.interfaces().watch_region(key_, true, watching_);
    }
}

support::Duration MemoryWatch::longest_sleep(support::Duration idle) const {
    const bool is_silent = worker_.resources.workers > 1 || worker_.interfaces().has_silent_puts();
    const support::Duration interval = polling_interval(idle);
    return is_silent ? std::min<support::Duration>(interval, std::chrono::milliseconds{1}) : interval;
}

}  // namespace ferry::progress
