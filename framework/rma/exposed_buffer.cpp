#include "rma/exposed_buffer.hpp"

namespace ferry::base {
namespace {

const TransferLimits& direction_for(const EndpointConfig& config, std::uint32_t access) {
    return access == FERRY_ACCESS_READ ? config.get : config.put;
}

bool needs_pinning(const EndpointConfig& config, const ferry_device* device) {
    return device == nullptr && !copies_by_processor(config.capabilities);
}

}  // namespace

bool ExposedBuffer::open(const Worker::ContextResources& commons, const Endpoint& endpoint, std::span<std::byte> memory,
                         ferry_device* device, std::uint32_t access) noexcept {
    const EndpointConfig& config = endpoint.lane.config();
    const TransferLimits& direction = direction_for(config, access);
    if (direction.memory == 0 || memory.empty()) {
        return false;
    }
    memory_ = memory;
    endpoint_ = &endpoint;
    const ferry_status status = support::guard([&] {
        const bool pins = needs_pinning(config, device);
        // A cached region stays open after its message, which only a reader may be trusted with.
        if (pins && access == FERRY_ACCESS_READ) {
            cached_ = commons.cache.acquire(memory, access, endpoint.worker->index, &endpoint);
        } else {
            register_exactly(commons, endpoint.worker->index, device,
                             access | FERRY_BTL_ACCESS_INTERNAL | (pins ? 0U : unsigned{FERRY_BTL_ACCESS_UNPINNED}));
        }
    });
    if (status < 0 || (device == nullptr && !direction.reaches(key().memory_kind))) {
        close();
        return false;
    }
    return true;
}

void ExposedBuffer::open_lease(const Worker::ContextResources& commons, const EndpointConfig& config,
                               std::uint32_t worker, std::span<std::byte> memory, ferry_device* device,
                               std::uint32_t access) {
    memory_ = memory;
    const bool pins = needs_pinning(config, device) && direction_for(config, access).memory != 0 && !memory.empty();
    access |= FERRY_BTL_ACCESS_LEASE;
    if (!pins || support::guard([&] { register_exactly(commons, worker, device, access); }) < 0) {
        close();
        register_exactly(commons, worker, device, access | FERRY_BTL_ACCESS_UNPINNED);
    }
}

void ExposedBuffer::register_exactly(const Worker::ContextResources& commons, std::uint32_t worker,
                                     ferry_device* device, std::uint32_t access) {
    if ((access & FERRY_BTL_ACCESS_UNPINNED) == 0 && commons.regions.binds_windows()) {
        cached_ = commons.cache.acquire(memory_, (access & FERRY_ACCESS_WRITE) != 0 ? FERRY_BTL_ACCESS_LOCAL_WRITE : 0,
                                        worker);
    }
    own_.reset(
        &commons.regions.add(memory::key_for(memory_.data(), memory_.size(), access, worker), device, cached_.get()));
}

void ExposedBuffer::recall(memory::RegistrationCache& cache) {
    if (cached_ && !own_ && endpoint_->failure) {
        cache.forget(memory_);
        cached_->table->revoke(*cached_);
    }
    close();
}

}  // namespace ferry::base
