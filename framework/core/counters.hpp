#pragma once

#include <functional>

#include <ferry/ferry.h>

#include "base/base.hpp"

namespace ferry::core {

using base::Protocol;
using base::protocol_names;

struct Counter {
    void add(std::uint64_t size) {
        ++count;
        bytes += size;
    }

    std::uint64_t count = 0;
    // Between the two, or g++ would merge their additions into vector code that takes three times the instructions.
    std::uint64_t staged_bytes = 0;
    std::uint64_t bytes = 0;
};

/// How data with a device at either end has travelled. If several were used, the last of them counts.
enum class DevicePath : std::uint8_t { none, ipc, gpudirect, device_staged, staged };

struct DeviceCounters {
    static constexpr std::array names{"cuda-ipc", "gpudirect", "device-staged", "staged"};

    void add(DevicePath path, std::uint64_t size) { by_path[static_cast<std::size_t>(path) - 1].add(size); }

    std::array<Counter, names.size()> by_path{};
};

struct MessageCounters {
    void add(bool fragmented, std::uint64_t size) { (fragmented ? streamed : eager).add(size); }
    Counter eager;
    Counter streamed;
};

struct TransferCounters {
    Counter native;
    Counter emulated;
    DeviceCounters device;
};

struct TaggedCounters {
    Counter& of(Protocol protocol) { return carried[static_cast<std::size_t>(protocol)]; }

    std::array<Counter, protocol_names.size()> carried{};
    DeviceCounters device;
};

struct LongCounters {
    Counter packed;
    Counter rdma;
    DeviceCounters device;
};

/// What one module has carried for one worker's user, by the operations and protocols of ferry_counter.
struct Counters {
    /// Visits each counter that is not zero.
    void visit(const char* component, const char* device,
               const std::function<void(const ferry_counter&)>& visitor) const;

    MessageCounters sent;
    MessageCounters received;
    TransferCounters puts;
    TransferCounters gets;
    TransferCounters atomics;
    TaggedCounters tagged_sent;
    TaggedCounters tagged_received;
    LongCounters longs_sent;
    LongCounters longs_received;
};

}  // namespace ferry::core
