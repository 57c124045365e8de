#pragma once

#include <array>
#include <cstdint>

namespace ferry::base {

struct Tally {
    void add(std::uint64_t size) {
        ++count;
        bytes += size;
    }

    std::uint64_t count = 0;
    std::uint64_t bytes = 0;
};

struct MessageTallies {
    Tally eager;
    Tally streamed;
};

struct TransferTallies {
    Tally native;
    Tally emulated;
    std::uint64_t staged_bytes = 0;
};

/// What one module has carried for one worker's user.
struct Tallies {
    MessageTallies sent;
    MessageTallies received;
    TransferTallies puts;
    TransferTallies gets;
    TransferTallies atomics;
};

}  // namespace ferry::base
