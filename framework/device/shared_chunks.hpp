#pragma once

#include <map>

#include "device/chunk_pool.hpp"

namespace ferry::device {

/// Staging buffers on the devices, each with an IPC handle. They are made on demand, and last as long as the context.
class SharedChunks {
public:
    static constexpr std::size_t size = std::size_t{2} << 20U;

    explicit SharedChunks(const core::ContextResources& resources) : resources_{resources} {}
    SharedChunks(const SharedChunks&) = delete;
    SharedChunks& operator=(const SharedChunks&) = delete;
    ~SharedChunks();

    /// Whether a neighbour can open that memory of the program's, and so needs no chunk.
    [[nodiscard]] bool is_shareable(std::span<const std::byte> memory) const;
    /// Null if the device has no room for one, which has then been logged.
    Chunk take(ferry_device* device);

private:
    struct OfDevice {
        std::vector<std::byte*> all;
        std::vector<std::byte*> spare;
    };

    void add(ferry_device* device, OfDevice& chunks) const;

    const core::ContextResources& resources_;
    std::map<ferry_device*, OfDevice> by_device_;
};

}  // namespace ferry::device
