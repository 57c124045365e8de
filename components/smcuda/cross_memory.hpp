#pragma once

#include <atomic>

#include <ferry/kit/blocks.hpp>
#include <ferry/kit/plugin.hpp>

#include "copy_permit.hpp"

namespace ferry::smcuda {

class PeerProcess;

/// Copies to and from a neighbour's ordinary memory by cross-memory attach (CMA). Thread-safe.
class CrossMemory {
public:
    enum class Direction { to_peer, from_peer };

    CrossMemory(const PeerProcess& peer, kit::Scope scope) : peer_{peer}, scope_{scope} {}

    /// Finds out whether the kernel allows it, by reading a word whose value is known.
    bool probe(std::uint64_t address, std::uint64_t expected);

    [[nodiscard]] bool allowed() const { return allowed_.load(std::memory_order_relaxed); }

    /// Returns FERRY_ERR_UNSUPPORTED if the kernel denies CMA, which it may start to do at any time, and
    /// FERRY_ERR_BAD_KEY if the permit has ended.
    ferry_status copy(const CopyPermit& permit, Direction direction, std::uint64_t remote, void* local,
                      std::size_t size);

    /// The same for blocks in the peer, which lie side by side here.
    ferry_status copy_blocks(const CopyPermit& permit, Direction direction, std::uint64_t remote, kit::Blocks blocks,
                             std::byte* local, std::size_t size);

private:
    bool pid_still_valid();
    ferry_status deny(int code);

    const PeerProcess& peer_;
    kit::Scope scope_;
    std::atomic<bool> allowed_{false};
    std::atomic<std::int64_t> verified_at_ms_{0};
};

}  // namespace ferry::smcuda
