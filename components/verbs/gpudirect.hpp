#pragma once

#include "device.hpp"

namespace ferry::verbs {

/// Registers a GPU's memory with a NIC: by dma-buf, or else through the peer-memory module.
class GpuDirect {
public:
    /// It asks the kernel what it has, and leaves the GPU's driver alone.
    GpuDirect(const kit::Scope& scope, const Device& device);

    /// Null if it is available.
    [[nodiscard]] const char* why_unavailable() const { return why_unavailable_; }
    /// Like Device::pin().
    [[nodiscard]] Owned<ibv_mr> pin(void* memory, std::size_t size, std::uint64_t iova, unsigned access) const;

private:
    kit::Scope scope_;
    const Device& device_;
    bool has_dmabuf_ = false;
    bool has_peer_memory_ = false;
    const char* why_unavailable_ = nullptr;
};

}  // namespace ferry::verbs
