#pragma once

#include <functional>

#include <ferry/ferry.h>

#include "base/protocol.hpp"

namespace ferry::base {

struct Tally {
    void add(std::uint64_t size) {
        ++count;
        bytes += size;
    }

    std::uint64_t count = 0;
    std::uint64_t bytes = 0;
};

/// How data with a device at either end has travelled. Of several ways, the last here counts.
enum class DevicePath : std::uint8_t { none, ipc, staged };

struct DeviceTallies {
    void add(DevicePath path, std::uint64_t size) { (path == DevicePath::ipc ? ipc : staged).add(size); }

    Tally ipc;
    Tally staged;
};

struct MessageTallies {
    Tally eager;
    Tally streamed;
};

struct TransferTallies {
    Tally native;
    Tally emulated;
    std::uint64_t staged_bytes = 0;
    DeviceTallies device;
};

struct TaggedTallies {
    void add(Protocol protocol, std::uint64_t size, std::uint64_t staged) {
        carried[static_cast<std::size_t>(protocol)].add(size);
        staged_bytes[static_cast<std::size_t>(protocol)] += staged;
    }

    std::array<Tally, protocol_names.size()> carried{};
    std::array<std::uint64_t, protocol_names.size()> staged_bytes{};
    DeviceTallies device;
};

struct LongTallies {
    Tally packed;
    Tally rdma;
    DeviceTallies device;
};

/// What one module has carried for one worker's user.
struct Tallies {
    /// Shows each that is not zero.
    void visit(const char* component, const char* device,
               const std::function<void(const ferry_counter&)>& visitor) const;

    MessageTallies sent;
    MessageTallies received;
    TransferTallies puts;
    TransferTallies gets;
    TransferTallies atomics;
    TaggedTallies tagged_sent;
    TaggedTallies tagged_received;
    LongTallies longs_sent;
    LongTallies longs_received;
};

}  // namespace ferry::base
