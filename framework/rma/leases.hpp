#pragma once

#include <unordered_map>

#include "rma/exposed_buffer.hpp"

namespace ferry::api {

/// The loans that a context's user has made. Thread-safe.
class Leases {
public:
    explicit Leases(const base::Worker::ContextResources& commons) : commons_{commons} {}

    ferry_lease begin(std::uint32_t rank, std::span<std::byte> memory, const ferry_region_options& options);
    void end(std::uint64_t id);

private:
    base::Worker::ContextResources commons_;
    std::mutex mutex_;
    std::unordered_map<std::uint64_t, base::ExposedBuffer> loans_;
    std::uint64_t last_id_ = 0;
};

}  // namespace ferry::api
