#pragma once

#include <array>
#include <memory>
#include <vector>

#include "core/core.hpp"

namespace ferry::device {

/// Page-aligned staging buffers. They lie on the registered heap, so that every module can move them natively.
class ChunkPool {
    struct GiveBack {
        std::vector<std::byte*>* spare;

        void operator()(std::byte* block) const { spare->push_back(block); }  // its capacity holds all blocks
    };

public:
    using Chunk = std::unique_ptr<std::byte, GiveBack>;
    static constexpr std::size_t largest = FERRY_MAX_MESSAGE;

    explicit ChunkPool(const core::ContextResources& resources) : resources_{resources} {}
    ChunkPool(const ChunkPool&) = delete;
    ChunkPool& operator=(const ChunkPool&) = delete;
    ~ChunkPool();

    /// The chunk is pinned for the device, unless that is null.
    Chunk take(ferry_device* device, std::size_t size);

private:
    struct Slab {
        ferry_device* device;
        std::byte* memory;
    };

    static constexpr std::size_t smallest = 4096;
    static constexpr std::size_t size_classes = 9;
    static_assert(smallest << (size_classes - 1) == largest);

    [[nodiscard]] const ferry_accelerator_operations& accelerator() const {
        return *resources_.accelerators.require().operations;
    }
    void add_slab(ferry_device* device, std::size_t block_size, std::vector<std::byte*>& spare);
    void pin_again(ferry_device* device);

    const core::ContextResources& resources_;
    std::vector<Slab> pinned_slabs_;
    std::vector<ferry_device*> devices_seen_;
    std::array<std::vector<std::byte*>, size_classes> spare_;
    std::array<std::vector<std::byte*>, size_classes> spare_unpinned_;
};

using Chunk = ChunkPool::Chunk;

}  // namespace ferry::device
