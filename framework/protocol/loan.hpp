#pragma once

#include "base/worker.hpp"
#include "protocol/wire.hpp"

namespace ferry::protocol {

/// Opens a caller's buffer to a peer's gets or puts.
class Loan {
public:
    /// False if the memory cannot be registered, or the link's module cannot reach it. A device's always can be.
    bool open(const base::Worker::Commons& commons, const base::Link& link, std::span<std::byte> memory,
              ferry_device* device, ferry_access access) noexcept {
        const base::Plan& plan = link.lane.plan();
        const base::Direction& direction = access == FERRY_ACCESS_READ ? plan.get : plan.put;
        if (direction.memory == 0 || memory.empty()) {
            return false;
        }
        const bool pins = device == nullptr && !base::copies_by_processor(plan.capabilities);
        const ferry_status status = support::guard([&] {
            // A cached region stays open after its message, which only a reader may be trusted with.
            if (pins && access == FERRY_ACCESS_READ) {
                cached_ = commons.cache.acquire(memory, access, link.worker->index);
            } else {
                const std::uint32_t unpinned = pins ? 0 : FERRY_BTL_ACCESS_UNPINNED;
                own_.reset(&commons.regions.borrow(memory.data(), memory.size(), access | unpinned, link.worker->index,
                                                   device));
            }
        });
        memory_ = memory;
        if (status < 0 || (device == nullptr && !direction.reaches(key().memory_kind))) {
            close();
            return false;
        }
        return true;
    }

    [[nodiscard]] const ferry_btl_key& key() const { return cached_ ? cached_->key : own_->key; }
    [[nodiscard]] Offer offer() const {
        return {key(), reinterpret_cast<std::uintptr_t>(memory_.data()) - key().address};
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

}  // namespace ferry::protocol
