#include "rma/exposed_buffer.hpp"

namespace ferry::rma {
namespace {

using core::ContextResources;
using wireup::EndpointConfig;
using wireup::TransferLimits;

const TransferLimits& limits_for(const EndpointConfig& config, std::uint32_t access) {
    return access == FERRY_ACCESS_READ ? config.get : config.put;
}

bool needs_pinning(const EndpointConfig& config, const ferry_device* device) {
    return device != nullptr ? config.has_gpudirect() : !base::copies_by_processor(config.capabilities);
}

}  // namespace

bool ExposedBuffer::open(const core::Endpoint& endpoint, std::span<std::byte> memory, ferry_device* device,
                         std::uint32_t access) noexcept {
    const ContextResources& resources = endpoint.worker.resources;
    const EndpointConfig& config = endpoint.lane.config();
    const TransferLimits& limits = limits_for(config, access);
    if (limits.memory == 0 || memory.empty()) {
        return false;
    }
    memory_ = memory;
    endpoint_ = &endpoint;
    const ferry_status status = support::guard([&] {
        const bool pins = needs_pinning(config, device);
        // A cached key stays valid after the message, which is acceptable only for reading.
        if (pins && access == FERRY_ACCESS_READ) {
            cached_ = device != nullptr ? resources.cache.acquire(resources.accelerators, memory, access,
                                                                  endpoint.worker.index, &endpoint)
                                        : resources.cache.acquire(memory, access, endpoint.worker.index, &endpoint);
        } else {
            register_exactly(resources, endpoint.worker.index, device,
                             access | FERRY_BTL_ACCESS_INTERNAL | (pins ? 0U : unsigned{FERRY_BTL_ACCESS_UNPINNED}));
        }
    });
    if (status < 0 || (device == nullptr && !limits.reaches(key().memory_kind))) {
        close();
        return false;
    }
    return true;
}

void ExposedBuffer::open_lease(const ContextResources& resources, const EndpointConfig& config, std::uint32_t worker,
                               std::span<std::byte> memory, ferry_device* device, std::uint32_t access) {
    memory_ = memory;
    const bool pins = needs_pinning(config, device) && limits_for(config, access).memory != 0 && !memory.empty();
    access |= FERRY_BTL_ACCESS_LEASE;
    if (!pins || support::guard([&] { register_exactly(resources, worker, device, access); }) < 0) {
        close();
        register_exactly(resources, worker, device, access | FERRY_BTL_ACCESS_UNPINNED);
    }
}

void ExposedBuffer::register_exactly(const ContextResources& resources, std::uint32_t worker, ferry_device* device,
                                     std::uint32_t access) {
    if ((access & FERRY_BTL_ACCESS_UNPINNED) == 0 && device == nullptr && resources.regions.binds_windows()) {
        cached_ = resources.cache.acquire(
            memory_, (access & FERRY_ACCESS_WRITE) != 0 ? FERRY_BTL_ACCESS_LOCAL_WRITE : 0, worker);
        if (++cached_->windows == FERRY_BTL_WINDOWS_PER_PARENT) {
            resources.cache.invalidate(memory_);
        }
    }
    own_.reset(
        &resources.regions.add(memory::key_for(memory_.data(), memory_.size(), access, worker), device, cached_.get()));
}

void ExposedBuffer::revoke() {
    if (cached_ && !own_ && endpoint_->has_failed()) {
        endpoint_->worker.resources.cache.invalidate(memory_);
        cached_->table->revoke(*cached_);
    }
    close();
}

}  // namespace ferry::rma
