#include "base/loan.hpp"

namespace ferry::base {
namespace {

const Direction& direction_for(const Plan& plan, std::uint32_t access) {
    return access == FERRY_ACCESS_READ ? plan.get : plan.put;
}

bool needs_pinning(const Plan& plan, const ferry_device* device) {
    return device == nullptr && !copies_by_processor(plan.capabilities);
}

}  // namespace

bool Loan::open(const Worker::Commons& commons, const Link& link, std::span<std::byte> memory, ferry_device* device,
                std::uint32_t access) noexcept {
    const Plan& plan = link.lane.plan();
    const Direction& direction = direction_for(plan, access);
    if (direction.memory == 0 || memory.empty()) {
        return false;
    }
    memory_ = memory;
    link_ = &link;
    const ferry_status status = support::guard([&] {
        const bool pins = needs_pinning(plan, device);
        // A cached region stays open after its message, which only a reader may be trusted with.
        if (pins && access == FERRY_ACCESS_READ) {
            cached_ = commons.cache.acquire(memory, access, link.worker->index, &link);
        } else {
            register_exactly(commons, link.worker->index, device,
                             access | FERRY_BTL_ACCESS_INTERNAL | (pins ? 0U : unsigned{FERRY_BTL_ACCESS_UNPINNED}));
        }
    });
    if (status < 0 || (device == nullptr && !direction.reaches(key().memory_kind))) {
        close();
        return false;
    }
    return true;
}

void Loan::open_lease(const Worker::Commons& commons, const Plan& plan, std::uint32_t worker,
                      std::span<std::byte> memory, ferry_device* device, std::uint32_t access) {
    memory_ = memory;
    const bool pins = needs_pinning(plan, device) && direction_for(plan, access).memory != 0 && !memory.empty();
    access |= FERRY_BTL_ACCESS_LEASE;
    if (!pins || support::guard([&] { register_exactly(commons, worker, device, access); }) < 0) {
        close();
        register_exactly(commons, worker, device, access | FERRY_BTL_ACCESS_UNPINNED);
    }
}

void Loan::register_exactly(const Worker::Commons& commons, std::uint32_t worker, ferry_device* device,
                            std::uint32_t access) {
    if ((access & FERRY_BTL_ACCESS_UNPINNED) == 0 && commons.regions.binds_windows()) {
        cached_ = commons.cache.acquire(memory_, (access & FERRY_ACCESS_WRITE) != 0 ? FERRY_BTL_ACCESS_LOCAL_WRITE : 0,
                                        worker);
    }
    own_.reset(
        &commons.regions.add(memory::key_for(memory_.data(), memory_.size(), access, worker), device, cached_.get()));
}

void Loan::recall(memory::RegistrationCache& cache) {
    if (cached_ && !own_ && link_->failure) {
        cache.forget(memory_);
        cached_->table->revoke(*cached_);
    }
    close();
}

}  // namespace ferry::base
