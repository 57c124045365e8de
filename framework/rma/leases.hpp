#pragma once

#include <unordered_map>

#include "rma/exposed_buffer.hpp"

namespace ferry::rma {

/// The buffers that a context's user has exposed with ferry_lease_begin(). Thread-safe.
class Leases {
public:
    explicit Leases(const core::ContextResources& resources) : resources_{resources} {}

    ferry_lease begin(std::uint32_t rank, std::span<std::byte> memory, const ferry_region_options& options);
    void end(std::uint64_t id);

private:
    core::ContextResources resources_;
    std::mutex mutex_;
    std::unordered_map<std::uint64_t, ExposedBuffer> buffers_;
    std::uint64_t last_id_ = 0;
};

}  // namespace ferry::rma
