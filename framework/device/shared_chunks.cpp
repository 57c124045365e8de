#include "device/shared_chunks.hpp"

namespace ferry::device {

SharedChunks::~SharedChunks() {
    for (const auto& [device, chunks] : by_device_) {
        for (std::byte* const chunk : chunks.all) {
            resources_.accelerators.find()->operations->deallocate(device, chunk);
        }
    }
}

bool SharedChunks::is_shareable(std::span<const std::byte> memory) const {
    const ferry_device_allocation allocation = resources_.accelerators.recall(memory.data());
    return (allocation.flags & FERRY_ALLOCATION_PRIVATE) == 0 && kit::covers(allocation, memory.data(), memory.size());
}

Chunk SharedChunks::take(ferry_device* device) {
    OfDevice& chunks = by_device_[device];
    if (chunks.spare.empty() && support::guard([&] { add(device, chunks); }) < 0) {
        resources_.log.warn(fmt::format(
            "device memory without an IPC handle is staged through the host, since the device has no buffer for it: {}",
            support::last_error()));
        return nullptr;
    }
    Chunk chunk{chunks.spare.back(), {&chunks.spare}};
    chunks.spare.pop_back();
    return chunk;
}

void SharedChunks::add(ferry_device* device, OfDevice& chunks) const {
    const auto allocate = resources_.accelerators.require().operations->allocate;
    if (allocate == nullptr) {
        throw Error{FERRY_ERR_UNSUPPORTED, "its plugin cannot allocate"};
    }
    chunks.all.reserve(chunks.all.size() + 1);
    chunks.spare.reserve(chunks.all.size() + 1);
    void* memory = nullptr;
    support::check(allocate(device, size, &memory));
    std::byte* const chunk = chunks.all.emplace_back(static_cast<std::byte*>(memory));
    // The plugin may still remember another allocation at this address.
    if (resources_.accelerators.device_of({chunk, size}) == nullptr || !is_shareable({chunk, size})) {
        resources_.accelerators.require().operations->deallocate(device, chunk);
        chunks.all.pop_back();
        throw Error{FERRY_ERR_UNSUPPORTED, "it has no IPC"};
    }
    chunks.spare.push_back(chunk);
}

}  // namespace ferry::device
