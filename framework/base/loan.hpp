#pragma once

#include "base/worker.hpp"

namespace ferry::base {

/// Opens a caller's buffer to a peer's gets or puts.
class Loan {
public:
    /// False if the memory cannot be registered, or the plan's module cannot reach it. A device's always can be.
    bool open(const Worker::Commons& commons, const Plan& plan, std::uint32_t worker, std::span<std::byte> memory,
              ferry_device* device, std::uint32_t access) noexcept {
        const Direction& direction = access == FERRY_ACCESS_READ ? plan.get : plan.put;
        if (direction.memory == 0 || memory.empty()) {
            return false;
        }
        const bool pins = device == nullptr && !copies_by_processor(plan.capabilities);
        const ferry_status status = support::guard([&] {
            // A cached region stays open after its message, which only a reader may be trusted with.
            if (pins && access == FERRY_ACCESS_READ) {
                cached_ = commons.cache.acquire(memory, access, worker);
            } else {
                const std::uint32_t unpinned = pins ? 0 : FERRY_BTL_ACCESS_UNPINNED;
                own_.reset(&commons.regions.borrow(memory.data(), memory.size(), access | unpinned, worker, device));
            }
        });
        memory_ = memory;
        if (status < 0 || (device == nullptr && !direction.reaches(key().memory_kind))) {
            close();
            return false;
        }
        return true;
    }

    bool open(const Worker::Commons& commons, const Link& link, std::span<std::byte> memory, ferry_device* device,
              std::uint32_t access) noexcept {
        return open(commons, link.lane.plan(), link.worker->index, memory, device, access);
    }

    /// For when open() has failed, and the peer's accesses are to be emulated.
    void open_unpinned(memory::Regions& regions, std::uint32_t worker, std::span<std::byte> memory,
                       ferry_device* device, std::uint32_t access) {
        own_.reset(&regions.borrow(memory.data(), memory.size(), access | FERRY_BTL_ACCESS_UNPINNED, worker, device));
        memory_ = memory;
    }

    [[nodiscard]] const ferry_btl_key& key() const { return cached_ ? cached_->key : own_->key; }
    /// Of the buffer, in the key's region.
    [[nodiscard]] std::uint64_t offset() const {
        return reinterpret_cast<std::uintptr_t>(memory_.data()) - key().address;
    }

    void close() {
        cached_.reset();
        own_.reset();
    }

    /// For a peer that may still try: it must be refused, rather than read whatever lies there by then.
    void recall(memory::RegistrationCache& cache) {
        if (cached_) {
            cache.forget(memory_);
        }
        close();
    }

private:
    memory::Registration cached_;
    memory::OwnedRegion own_;
    std::span<std::byte> memory_;
};

}  // namespace ferry::base
