#pragma once

#include <array>
#include <cstddef>
#include <memory>

namespace ferry::support {

/// Uninitialised bytes.
struct Block {
    std::unique_ptr<std::byte[]> bytes{};  // NOLINT(*-avoid-c-arrays)
    std::size_t size = 0;
};

/// Keeps the two largest blocks that come back, since malloc hands a large one to the kernel and faults it in again.
class BlockCache {
public:
    Block take(std::size_t at_least) {
        for (Block& spare : spares_) {
            if (at_least >= smallest_kept && spare.bytes && spare.size >= at_least) {
                return std::move(spare);
            }
        }
        return {std::make_unique_for_overwrite<std::byte[]>(at_least), at_least};  // NOLINT(*-avoid-c-arrays)
    }

    void give_back(Block block) {
        for (Block& spare : spares_) {
            if (block.bytes && block.size >= smallest_kept && (!spare.bytes || spare.size < block.size)) {
                std::swap(spare, block);
            }
        }
    }

private:
    static constexpr std::size_t smallest_kept = 16384;

    std::array<Block, 2> spares_;
};

}  // namespace ferry::support
