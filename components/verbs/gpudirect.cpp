#include "gpudirect.hpp"

#include "parameters.hpp"

namespace ferry::verbs {

GpuDirect::GpuDirect(const kit::Scope& scope, const Device& device) : scope_{scope}, device_{device} {
    if (!scope.get<bool>(parameters::gpudirect)) {
        why_unavailable_ = "btl_verbs_gpudirect is off";
        return;
    }
    // A device that has the call objects to the descriptor instead.
    const Owned<ibv_mr> none{ibv_reg_dmabuf_mr(device.domain(), 0, 0, 0, -1, 0)};
    has_dmabuf_ = errno != EOPNOTSUPP && errno != EPROTONOSUPPORT;
    has_peer_memory_ = access("/sys/module/nvidia_peermem/version", F_OK) == 0 ||
                       access("/sys/kernel/mm/memory_peers/nv_mem/version", F_OK) == 0;
    if (!has_dmabuf_ && !has_peer_memory_) {
        why_unavailable_ = "the NIC's driver takes no dma-buf, and the module nvidia_peermem is not loaded";
    }
}

Owned<ibv_mr> GpuDirect::pin(void* memory, std::size_t size, std::uint64_t iova, unsigned access) const {
    const kit::Accelerator accelerator = scope_.accelerator();
    const ferry_device_allocation allocation = kit::pinnable_allocation(accelerator, memory);
    if (has_dmabuf_ && accelerator.operations->export_dmabuf != nullptr) {
        try {
            const std::size_t offset = reinterpret_cast<std::uintptr_t>(memory) % kit::page_size();
            int exported = -1;
            if (accelerator.operations->export_dmabuf(allocation.device, static_cast<std::byte*>(memory) - offset,
                                                      kit::round_up(offset + size, kit::page_size()), &exported) < 0) {
                throw Error{FERRY_ERR_UNSUPPORTED, kit::host().last_error()};
            }
            const kit::Descriptor file{exported};
            return device_.own(
                ibv_reg_dmabuf_mr(device_.domain(), offset, size, iova, file.get(), static_cast<int>(access)),
                "register a dma-buf", 0);
        } catch (const Error&) {
            if (!has_peer_memory_) {
                throw;
            }
        }
    }
    return device_.pin(memory, size, iova, access);
}

}  // namespace ferry::verbs
