#include "shared_copy.hpp"

#include <algorithm>
#include <chrono>
#include <utility>
#include <vector>

#include <ferry/kit/memcheck.hpp>
#include <ferry/kit/spin.hpp>

#include "remote.hpp"

namespace ferry::smcuda {
namespace {

using Clock = std::chrono::steady_clock;
using Direction = CrossMemory::Direction;

constexpr std::uint64_t largest_piece = std::uint64_t{1} << 20U;
constexpr unsigned max_skipped = 16;

std::uint64_t piece_of(std::uint64_t size) { return std::min(kit::round_up(size / 2 + 1, 64), largest_piece); }
std::uint64_t pieces_in(std::uint64_t size) { return (size + piece_of(size) - 1) / piece_of(size); }

template <class Condition>
void spin_while(Condition condition, Clock::duration longest) {
    for (const auto deadline = Clock::now() + longest; condition() && Clock::now() < deadline;) {
        kit::spin_hint();
    }
}

bool claim(CopyOffer& offer) {
    std::uint64_t left = offer.unclaimed.load();
    while (left != 0 && !offer.unclaimed.compare_exchange_weak(left, left - 1)) {
    }
    return left != 0;
}

ferry_status help_with_blocks(const CopyOffer& offer, const CopyPermit& permit, CrossMemory& initiator) {
    std::vector<std::byte> packed(offer.size);
    auto* const first = reinterpret_cast<std::byte*>(offer.at_target);
    if (offer.direction == Direction::from_peer) {
        kit::pack(packed.data(), first, offer.blocks, packed.size());
        return initiator.copy(permit, Direction::to_peer, offer.at_initiator, packed.data(), packed.size());
    }
    const ferry_status status =
        initiator.copy(permit, Direction::from_peer, offer.at_initiator, packed.data(), packed.size());
    if (status == FERRY_DONE) {
        kit::unpack(first, offer.blocks, packed.data(), packed.size());
    }
    return status;
}

}  // namespace

bool help(CopyOffer& offer, const Segment& own, std::uint32_t worker, Remote& initiator) {
    if (CopyPermit::can_restart() && offer.helper_copy.is_restartable == 0) [[unlikely]] {
        offer.helper_copy.is_restartable = 1;
    }
    if ((!offer.between_heaps && !initiator.cross_memory().allowed()) || offer.help_failed != 0 || !claim(offer)) {
        return false;
    }
    const std::uint64_t start = std::min(offer.size, (pieces_in(offer.size) - 1 - offer.helped) * piece_of(offer.size));
    const std::uint64_t size = std::min(piece_of(offer.size), offer.size - start);
    const Direction direction = offer.direction == Direction::to_peer ? Direction::from_peer : Direction::to_peer;
    const std::uint64_t theirs = offer.at_initiator + start;
    auto* const ours = reinterpret_cast<std::byte*>(offer.at_target + start);
    const CopyPermit permit{&offer.helper_copy, &offer.revoked};
    ferry_status status = FERRY_ERR_BAD_KEY;
    // The initiator's own hazard may be gone before this piece is done.
    if (RegionEntry* const entry = own.entry(offer.slot)) {
        const CountedAccess counted{own.control_block(worker).helper, *entry, offer.stamp};
        std::byte* const mapped =
            offer.between_heaps && own.is_in_shared_heap(ours, size) ? initiator.mapping_of(theirs, size) : nullptr;
        if (entry->stamp == offer.stamp && offer.blocks.size != 0) {
            status = kit::guard([&] { return help_with_blocks(offer, permit, initiator.cross_memory()); });
        } else if (entry->stamp == offer.stamp && mapped != nullptr) {
            status = copy_mapped(permit, direction, mapped, ours, size);
        } else if (entry->stamp == offer.stamp) {
            status = kit::guard([&] { return initiator.cross_memory().copy(permit, direction, theirs, ours, size); });
        }
    }
    if (status != FERRY_DONE) {
        offer.help_failed = 1;
    }
    ++offer.helped;
    return true;
}

bool SharedCopy::is_worthwhile(std::uint64_t size) {
    if (size < smallest_) {
        return false;
    }
    to_skip_ -= to_skip_ != 0 ? 1 : 0;
    return to_skip_ == 0 || size >= largest_piece;
}

void SharedCopy::describe(CopyOffer& offer, Direction direction, std::uint64_t remote, std::byte* mapped,
                          kit::Blocks blocks, const ferry_btl_access& access) {
    offer.blocks = blocks_ = blocks;
    mapped_ = mapped;
    offer.between_heaps.store(mapped != nullptr, std::memory_order_relaxed);
    offer_ = &offer;
    offer.direction = direction_ = direction;
    offer.at_target = remote_ = remote;
    offer.at_initiator = reinterpret_cast<std::uintptr_t>(local_ = static_cast<std::byte*>(access.local));
    offer.size = size_ = access.size;
    offer.stamp = access.key->stamp;
    offer.slot = access.key->slot;
    offer.helped.store(0, std::memory_order_relaxed);
    offer.help_failed.store(0, std::memory_order_relaxed);
}

void SharedCopy::publish(CopyOffer& offer, Direction direction, std::uint64_t remote, std::byte* mapped,
                         const ferry_btl_access& access) {
    describe(offer, direction, remote, mapped, {}, access);
    offer.unclaimed.store(pieces_in(size_) - 1, std::memory_order_release);
}

void SharedCopy::publish_blocks(CopyOffer& offer, Direction direction, std::uint64_t remote, kit::Blocks blocks,
                                const ferry_btl_access& access) {
    describe(offer, direction, remote, nullptr, blocks, access);
    offer.unclaimed.store(1, std::memory_order_release);
}

void SharedCopy::work_on_blocks() {
    // A tenth of what the kernel would take for them.
    const std::chrono::nanoseconds patience{10 * (size_ / blocks_.size)};
    spin_while([&] { return offer_->unclaimed != 0; }, patience);
    left_to_helper_ = claim(*offer_) ? 0 : 1;
    copied_ = 0;
    failed_ = left_to_helper_ == 0 && copy(0, size_) != FERRY_DONE;
    spin_while([&] { return awaits_helper(); }, 10 * patience);
}

void SharedCopy::work() {
    if (blocks_.size != 0) {
        work_on_blocks();
        return;
    }
    const std::uint64_t piece = piece_of(size_);
    const std::uint64_t pieces = pieces_in(size_);
    const Clock::time_point start = Clock::now();
    std::uint64_t taken = 0;
    failed_ = false;
    copied_ = 0;
    do {
        const std::uint64_t end = std::min(size_, ++taken * piece);
        failed_ = failed_ || copy(copied_, end) != FERRY_DONE;
        copied_ = failed_ ? copied_ : end;
    } while (taken < pieces && claim(*offer_));
    left_to_helper_ = pieces - taken;
    unanswered_ = left_to_helper_ != 0 ? 0 : std::min(unanswered_ + 1, max_skipped);
    to_skip_ = unanswered_;
    // Wait for about one piece's time, which is what a running helper needs. Then the next copy can be shared too.
    spin_while([&] { return awaits_helper(); }, (Clock::now() - start) / static_cast<std::int64_t>(taken));
}

// After any failure, copy the rest alone: that either succeeds or gives the error text.
ferry_status SharedCopy::finish() {
    const bool complete = is_complete();
    if (complete && direction_ == Direction::from_peer) {
        kit::mark_defined(local_, size_);
    }
    offer_ = nullptr;
    if (std::exchange(given_up_, false) && !complete) {
        return kit::fail(FERRY_ERR_PEER_FAILED, "the peer, or the connection to it, ended during a copy");
    }
    return complete ? FERRY_DONE : copy(copied_, size_);
}

ferry_status SharedCopy::copy(std::uint64_t from, std::uint64_t to) {
    if (blocks_.size != 0) {
        return kit::guard([&] { return target_.copy_blocks(permit_, direction_, remote_, blocks_, local_, size_); });
    }
    if (mapped_ != nullptr) {
        return copy_mapped(permit_, direction_, mapped_ + from, local_ + from, to - from);
    }
    return kit::guard([&] { return target_.copy(permit_, direction_, remote_ + from, local_ + from, to - from); });
}

}  // namespace ferry::smcuda
