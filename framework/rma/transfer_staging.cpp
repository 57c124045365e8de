// The pieces of a Transfer that has device memory at either end, or that serves a peer from a region.
//
// What the module cannot copy between devices is staged. Each end does that for its own device: here, a leg at a time
// passes through pinned memory, from or to which an ordinary transfer runs. Several legs are under way at once.
//
// A module's transfer cannot be stopped when a region ends. So a region is staged too, unless the module copies at
// once.
#include "rma/transfers.hpp"
#include "support/copy.hpp"

namespace ferry::base {
namespace {

constexpr std::uint64_t leg_size = 512U << 10U;
// Beyond this, only an endpoint that has none gets one; so a peer that does not progress holds up no other.
constexpr std::uint32_t most_legs = 16;
// Pinned memory is aligned like the remote memory up to this, for the modules that care.
constexpr std::uint64_t kept_alignment = 64;

}  // namespace

ferry_status Transfers::issue_for_device(Transfer& transfer, std::uint64_t& length) {
    Transfer::State& now = transfer.now;
    const Lane& lane = now.endpoint->lane;
    const TransferLimits& direction = now.kind == Transfer::Kind::put ? lane.config().put : lane.config().get;
    if (now.device != nullptr && transfer.key.memory_kind == FERRY_MEMORY_DEVICE &&
        direction.reaches(FERRY_MEMORY_DEVICE) && lane.config().can_use(transfer.key) &&
        now.device_path != DevicePath::staged && now.first.size > lane.contact->module->tuning.device_eager_limit) {
        std::uint64_t piece = length;
        if (const ferry_status status = issue_native(transfer, piece); status != FERRY_ERR_UNSUPPORTED) {
            now.device_path = DevicePath::ipc;
            length = piece;
            return status;
        }
    }
    now.device_path = DevicePath::staged;
    copier_.explain_staging(*now.endpoint);
    if (now.device != nullptr) {
        return issue_leg(transfer, length);
    }
    return now.native_only ? support::fail(FERRY_ERR_UNSUPPORTED, "the module cannot move this memory")
                           : fallback_->issue(transfer, length);
}

ferry_status Transfers::check_region(const Transfer::State& now) const {
    void* start = nullptr;
    return now.region_stamp == 0 || regions_.resolve(now.region_slot, now.region_stamp, 0, 0, 0, start) == FERRY_DONE
               ? FERRY_DONE
               : support::fail(FERRY_ERR_BAD_KEY, "the region has ended");
}

ferry_status Transfers::issue_in_region(Transfer& transfer, std::uint64_t& length) {
    const Transfer::State& now = transfer.now;
    if (now.device != nullptr || now.endpoint->lane.operations->copies_at_once == 0) {
        return issue_leg(transfer, length);
    }
    const memory::RegionInUse in_use{regions_.hazards_of(worker_), now.region_stamp};
    const ferry_status status = check_region(now);
    return status < 0 ? status : issue_for_host(transfer, length);
}

ferry_status Transfers::issue_leg(Transfer& transfer, std::uint64_t& length) {
    Transfer::State& now = transfer.now;
    // Those that serve a peer are counted apart, since our own may be waiting for the like from that peer.
    const std::size_t side = now.native_only ? 1 : 0;
    if (legs_under_way_[side] >= most_legs && now.endpoint->legs[side] != 0) {
        return FERRY_RETRY;
    }
    const std::uint64_t skew = (transfer.key.address + now.rest.offset) % kept_alignment;
    length = std::min(length, leg_size - skew);
    DeviceCopier::Pinned pinned = copier_.take(now.device, skew + length);
    StagedPiece& leg = legs_.take();
    leg.resume = leg_resumed;
    leg.whole = &transfer;
    leg.local = now.rest.local;
    leg.staged = {now.rest.offset, pinned.get() + skew, length};
    leg.pinned = std::move(pinned);
    leg.steps_begun = 0;
    ++legs_under_way_[side];
    ++now.endpoint->legs[side];
    now.emulated_bytes += length;
    return step(leg, FERRY_DONE);
}

ferry_status Transfers::copy_leg(StagedPiece& leg) {
    const Transfer::State& now = leg.whole->now;
    const bool is_put = now.kind == Transfer::Kind::put;
    std::byte* const to = is_put ? leg.staged.local : leg.local;
    const std::byte* const from = is_put ? leg.local : leg.staged.local;
    const memory::RegionInUse in_use{regions_.hazards_of(worker_), now.region_stamp};
    support::check(check_region(now));
    if (now.device == nullptr) {
        support::copy(to, from, leg.staged.size);
        return FERRY_DONE;
    }
    if (now.region_stamp != 0) {
        regions_.note_device_copy(now.region_slot, copier_.accelerator());
    }
    copier_.start(now.device, is_put ? FERRY_COPY_FROM_DEVICE : FERRY_COPY_TO_DEVICE, to, from, leg.staged.size, leg);
    return FERRY_POSTED;
}

// FERRY_POSTED while it goes on. `status` is how its last step ended.
ferry_status Transfers::step(StagedPiece& leg, ferry_status status) noexcept {
    const Transfer::State& now = leg.whole->now;
    const bool is_put = now.kind == Transfer::Kind::put;
    while (status == FERRY_DONE && leg.steps_begun < 2) {
        const bool copies = (leg.steps_begun++ == 0) == is_put;
        status = now.endpoint->failure ? now.endpoint->refuse() : support::guard([&] {
            if (copies) {
                return copy_leg(leg);
            }
            Transfer& part = create(now.kind, now.endpoint, leg.staged);
            part.key = leg.whole->key;
            part.now.remote = now.remote;
            part.now.native_only = now.native_only;
            part.now.parent = &leg;
            return start(part);
        });
    }
    if (status != FERRY_POSTED) {
        const std::size_t side = now.native_only ? 1 : 0;
        --legs_under_way_[side];
        --now.endpoint->legs[side];
        leg.pinned.reset();
        legs_.give_back(leg);
    }
    return status;
}

void Transfers::leg_resumed(Continuation& self, ferry_status status) noexcept {
    auto& leg = static_cast<StagedPiece&>(self);
    Transfer& whole = *leg.whole;
    if (status = whole.owner->step(leg, status); status != FERRY_POSTED) {
        piece_finished(whole, status);
    }
}

}  // namespace ferry::base
