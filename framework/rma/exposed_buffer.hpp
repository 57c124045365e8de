#pragma once

#include <span>

#include "core/worker.hpp"

namespace ferry::base {

/// Opens a caller's buffer to a peer's gets or puts.
class ExposedBuffer {
public:
    /// For a protocol of ferry's. False if the memory cannot be registered, or the endpoint's module cannot reach it. A
    /// device's always can be.
    bool open(const Worker::ContextResources& commons, const Endpoint& endpoint, std::span<std::byte> memory,
              ferry_device* device, std::uint32_t access) noexcept;
    /// For the program, so the key reaches nothing else and ends with the loan.
    void open_lease(const Worker::ContextResources& commons, const EndpointConfig& config, std::uint32_t worker,
                    std::span<std::byte> memory, ferry_device* device, std::uint32_t access);

    [[nodiscard]] const ferry_btl_key& key() const { return own_ ? own_->key : cached_->key; }
    /// Of the buffer, in the key's region.
    [[nodiscard]] std::uint64_t offset() const {
        return reinterpret_cast<std::uintptr_t>(memory_.data()) - key().address;
    }
    void close() {
        own_.reset();
        cached_.reset();
    }
    /// After a failure. A peer that was given up may still try, and must not read whatever lies there by then.
    void recall(memory::RegistrationCache& cache);

private:
    void register_exactly(const Worker::ContextResources& commons, std::uint32_t worker, ferry_device* device,
                          std::uint32_t access);

    memory::Registration cached_;  // what the peer reads, or else the parent of `own_`
    memory::OwnedRegion own_;
    std::span<std::byte> memory_;
    const Endpoint* endpoint_ = nullptr;
};

}  // namespace ferry::base
