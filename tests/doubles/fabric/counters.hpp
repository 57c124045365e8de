#pragma once

#include <atomic>
#include <cstdint>

namespace ferry::fabric_double {

/// What the double has seen in this process. It exports them as `fabric_double_counters`.
struct Counters {
    std::atomic<std::uint64_t> pins{0};           // of buffers that came without a usable descriptor
    std::atomic<std::uint64_t> emulated_rma{0};   // efa's, without its device's RDMA
    std::atomic<std::uint64_t> async_errors{0};   // written to an event queue
    std::atomic<std::uint64_t> unread_errors{0};  // of those
    std::atomic<std::uint64_t> shm_endpoints{0};  // that efa has opened beside its own
    std::atomic<bool> has_started_cuda{false};
};

}  // namespace ferry::fabric_double
