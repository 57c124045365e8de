// A large copy that both ends work on, by CMA or between their heaps. The initiator copies pieces from the front. If
// the target is polling, it helps by copying pieces from the back. A busy target takes none, and so delays nothing.
//
// The kernel is slow with many short blocks, so those are a single piece that the target is asked to do whole. It moves
// them packed by CMA, and packs or unpacks them itself.
#pragma once

#include <algorithm>
#include <atomic>

#include "cross_memory.hpp"

namespace ferry::smcuda {

/// The descriptor of a shared copy, in shared memory. The initiator writes the plain fields only while no piece is
/// unclaimed or held by the helper, and the helper reads them only while it holds a piece.
struct alignas(128) CopyOffer {
    std::atomic<std::uint64_t> unclaimed;  // pieces
    std::atomic<std::uint64_t> helped;
    std::atomic<std::uint32_t> help_failed;
    CrossMemory::Direction direction;  // as the initiator sees it
    std::uint64_t at_initiator;
    std::uint64_t at_target;
    std::uint64_t size;
    kit::Blocks blocks;   // at the target; of size 0 for a contiguous copy
    std::uint64_t stamp;  // of the target's region
    std::uint32_t slot;
    std::atomic<bool> between_heaps;
    std::atomic<std::uint64_t> revoked;  // not 0 ends the helper's permit
    CopySlot helper_copy;
};

inline ferry_status copy_mapped(const CopyPermit& permit, CrossMemory::Direction direction, void* theirs, void* ours,
                                std::uint64_t size) {
    const bool outwards = direction == CrossMemory::Direction::to_peer;
    return permit.copy(outwards ? theirs : ours, outwards ? ours : theirs, size) ? FERRY_DONE : FERRY_ERR_BAD_KEY;
}

class Remote;
class Segment;

/// The target's side. Copies at most one piece, so that a poll stays short, and returns whether it did.
bool help(CopyOffer& offer, const Segment& own, std::uint32_t worker, Remote& initiator);

/// The initiator's part: one copy at a time.
class SharedCopy {
public:
    /// With `smallest` 0, nothing is shared. `permit` is kept for the region whenever this copies.
    SharedCopy(CrossMemory& target, const CopyPermit& permit, std::uint64_t smallest)
        : target_{target},
          permit_{permit},
          smallest_{smallest != 0 ? smallest : UINT64_MAX},
          smallest_between_heaps_{std::max(smallest_, 2 * smallest)} {}

    /// A copy between heaps needs no system call, so it must be larger to repay the synchronization.
    [[nodiscard]] std::uint64_t smallest_between_heaps() const { return smallest_between_heaps_; }
    /// Whether to share this copy. Backs off if the target has not helped lately, since each piece costs a system call.
    bool is_worthwhile(std::uint64_t size);
    /// `mapped` is where `remote` lies here, for a copy between heaps; otherwise null.
    void publish(CopyOffer& offer, CrossMemory::Direction direction, std::uint64_t remote, std::byte* mapped,
                 const ferry_btl_access& access);
    void publish_blocks(CopyOffer& offer, CrossMemory::Direction direction, std::uint64_t remote, kit::Blocks blocks,
                        const ferry_btl_access& access);
    /// Copies the pieces that the target leaves, and gives it a moment to finish its own.
    void work();

    [[nodiscard]] bool under_way() const { return offer_ != nullptr; }
    [[nodiscard]] bool awaits_helper() const { return !given_up_ && lacks_pieces(); }
    /// Whether all has been copied, so that finish() will touch nothing.
    [[nodiscard]] bool is_complete() const { return !failed_ && !lacks_pieces() && offer_->help_failed == 0; }
    /// Call it once the helper is done or gone. Returns what CrossMemory::copy() returns.
    ferry_status finish();
    /// Replaces finish() if the region has been deregistered.
    void cancel() {
        offer_ = nullptr;
        given_up_ = false;
    }
    /// Tells the helper to stop. True if it can touch nothing more, even if it never runs again.
    bool cut_off_helper(pid_t helper) {
        offer_->revoked = 1;
        return cut_off(offer_->helper_copy, mapped_ != nullptr, helper);
    }
    /// Makes finish() fail without touching the local memory, unless the copy is complete.
    void give_up() { given_up_ = true; }

private:
    [[nodiscard]] bool lacks_pieces() const { return offer_->helped.load() < left_to_helper_; }
    void describe(CopyOffer& offer, CrossMemory::Direction direction, std::uint64_t remote, std::byte* mapped,
                  kit::Blocks blocks, const ferry_btl_access& access);
    void work_on_blocks();
    ferry_status copy(std::uint64_t from, std::uint64_t to);

    CrossMemory& target_;
    const CopyPermit& permit_;
    std::uint64_t smallest_;
    std::uint64_t smallest_between_heaps_;
    CopyOffer* offer_ = nullptr;
    // Private copies of the offer's fields, which the peer could overwrite.
    CrossMemory::Direction direction_{};
    std::uint64_t remote_ = 0;
    std::byte* mapped_ = nullptr;
    std::byte* local_ = nullptr;
    std::uint64_t size_ = 0;
    kit::Blocks blocks_{};
    std::uint64_t copied_ = 0;  // from the front
    std::uint64_t left_to_helper_ = 0;
    bool failed_ = false;
    bool given_up_ = false;
    unsigned unanswered_ = 0;
    unsigned to_skip_ = 0;
};

}  // namespace ferry::smcuda
