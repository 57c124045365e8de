#pragma once

#include "core/core.hpp"

namespace ferry::rma {

/// A caller's buffer, registered so that a peer can get from it or put into it.
class ExposedBuffer {
public:
    /// For a protocol. False if the memory cannot be registered, or the endpoint's module cannot reach it. Device
    /// memory need not be within its reach, since it can be staged.
    bool open(const core::Endpoint& endpoint, std::span<std::byte> memory, ferry_device* device,
              std::uint32_t access) noexcept;
    /// For the program, so the key reaches nothing else and ends with close().
    void open_lease(const core::ContextResources& resources, const wireup::EndpointConfig& config, std::uint32_t worker,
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

    /// Closes it, and revokes a cached key if the endpoint has failed. That peer may be alive and still read.
    void revoke();

private:
    void register_exactly(const core::ContextResources& resources, std::uint32_t worker, ferry_device* device,
                          std::uint32_t access);

    memory::Registration cached_;  // what the peer reads, or else the parent of `own_`
    memory::OwnedRegion own_;
    std::span<std::byte> memory_;
    const core::Endpoint* endpoint_ = nullptr;
};

}  // namespace ferry::rma
