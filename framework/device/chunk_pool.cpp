#include "device/chunk_pool.hpp"

namespace ferry::device {

ChunkPool::~ChunkPool() {
    for (const Slab& slab : pinned_slabs_) {
        resources_.accelerators.find()->operations->unpin(slab.device, slab.memory);
    }
}

Chunk ChunkPool::take(ferry_device* device, std::size_t size) {
    const auto size_class = static_cast<std::size_t>(std::bit_width((std::max(size, std::size_t{1}) - 1) / smallest));
    std::vector<std::byte*>& spare = (device != nullptr ? spare_ : spare_unpinned_).at(size_class);
    if (device != nullptr && std::ranges::count(devices_seen_, device) == 0) {
        pin_again(device);
    }
    if (spare.empty()) {
        add_slab(device, smallest << size_class, spare);
    }
    Chunk chunk{spare.back(), {&spare}};
    spare.pop_back();
    return chunk;
}

void ChunkPool::add_slab(ferry_device* device, std::size_t block_size, std::vector<std::byte*>& spare) {
    spare.reserve(spare.capacity() + largest / block_size);
    pinned_slabs_.reserve(pinned_slabs_.size() + 1);
    auto* const slab = static_cast<std::byte*>(resources_.heap.allocate(largest, kit::page_size()));
    for (std::size_t offset = 0; offset < largest; offset += block_size) {
        spare.push_back(slab + offset);
    }
    const auto pin = device != nullptr ? accelerator().pin : nullptr;
    if (pin == nullptr) {
        return;
    }
    if (pin(device, slab, largest) == FERRY_DONE) {
        pinned_slabs_.push_back({device, slab});
    } else {
        resources_.log.warn(
            fmt::format("device memory is staged slowly, through memory that could not be pinned ({}); check that the "
                        "host has free memory",
                        support::last_error()));
    }
}

// A new device may be an old one that was reset, which has dropped its pins. A slab that is still pinned is refused.
void ChunkPool::pin_again(ferry_device* device) {
    devices_seen_.push_back(device);
    for (Slab& slab : pinned_slabs_) {
        if (accelerator().pin(device, slab.memory, largest) == FERRY_DONE) {
            slab.device = device;
        }
    }
}

}  // namespace ferry::device
