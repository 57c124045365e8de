#pragma once

#include "core/core.hpp"

namespace ferry::progress {

/// A word that a wait looks at. Modules are asked to watch its region only before the first sleep, so a put to a rank
/// that is awake costs nothing more.
class MemoryWatch {
public:
    /// Throws unless that is a word of one of the context's regions, and the condition is one.
    MemoryWatch(const core::Worker& worker, const ferry_btl_key& key, std::uint64_t offset,
                const ferry_condition& condition);
    MemoryWatch(const MemoryWatch&) = delete;
    MemoryWatch& operator=(const MemoryWatch&) = delete;
    ~MemoryWatch() { worker_.interfaces().watch_region(key_, false, watching_); }

    [[nodiscard]] bool holds() const;
    void before_sleep();
    /// The word is polled even where puts wake the worker, since plain stores do not.
    [[nodiscard]] support::Duration longest_sleep(support::Duration idle) const;

private:
    template <class T>
    [[nodiscard]] bool holds_as() const;

    const core::Worker& worker_;
    ferry_btl_key key_;
    void* word_ = nullptr;
    ferry_condition condition_;
    std::size_t watching_ = 0;  // interfaces
};

}  // namespace ferry::progress
