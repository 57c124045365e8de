// The pieces of a Transfer that pass through a staging buffer. There are two reasons for that.
//
// A module may be unable to copy between devices. Each end then stages its own device's memory, several pieces at a
// time, and an ordinary transfer moves each chunk.
//
// A transfer that serves a peer works on a region, which may end at any time, and a module's transfer cannot be
// stopped. So that memory is staged too, unless the module copies at once.
#include "rma/emulation_initiator.hpp"
#include "rma/transfers.hpp"

namespace ferry::rma {
namespace {

constexpr std::uint64_t piece_size = 512U << 10U;
// Beyond this, only an endpoint that has no piece gets one; so a peer that does not progress holds up no other.
constexpr std::uint32_t most_pieces = 16;
// The staged data is aligned like the remote memory up to this, for the modules that need it.
constexpr std::uint64_t kept_alignment = 64;

// Pieces that serve a peer have a limit of their own, since ours may be waiting for that peer to stage.
std::size_t side_of(const Transfer::State& state) { return state.for_peer ? 1 : 0; }

}  // namespace

ferry_status Transfers::issue_for_device(Transfer& transfer, std::uint64_t& length) {
    Transfer::State& state = transfer.state;
    const core::Lane& lane = state.endpoint->lane;
    if (state.device != nullptr && transfer.key.memory_kind == FERRY_MEMORY_DEVICE &&
        transfer.limits(lane).reaches(FERRY_MEMORY_DEVICE) && lane.config().can_use(transfer.key) &&
        state.device_path != DevicePath::staged && state.first.size > lane.module().tuning.device_eager_limit) {
        std::uint64_t piece = length;
        if (const ferry_status status = issue_native(transfer, piece); status != FERRY_ERR_UNSUPPORTED) {
            state.device_path = DevicePath::ipc;
            length = piece;
            return status;
        }
    }
    state.device_path = DevicePath::staged;
    staging_.log_why_staged(*state.endpoint);
    if (state.device != nullptr) {
        return issue_staged(transfer, length);
    }
    return state.for_peer ? support::fail(FERRY_ERR_UNSUPPORTED, "the module cannot move this memory")
                          : emulate_piece(transfer, length);
}

ferry_status Transfers::check_region(const Transfer::State& state) const {
    void* start = nullptr;
    return state.region_stamp == 0 ||
                   regions_.resolve(state.region_slot, state.region_stamp, 0, 0, 0, start) == FERRY_DONE
               ? FERRY_DONE
               : support::fail(FERRY_ERR_BAD_KEY, "the region has ended");
}

ferry_status Transfers::issue_in_region(Transfer& transfer, std::uint64_t& length) {
    const Transfer::State& state = transfer.state;
    if (state.device != nullptr || state.endpoint->lane.operations->copies_at_once == 0) {
        return issue_staged(transfer, length);
    }
    const memory::RegionInUse in_use{regions_.hazards_of(worker_.index), state.region_stamp};
    const ferry_status status = check_region(state);
    return status < 0 ? status : issue_for_host(transfer, length);
}

ferry_status Transfers::issue_staged(Transfer& transfer, std::uint64_t& length) {
    Transfer::State& state = transfer.state;
    std::uint32_t& endpoint_pieces = state_of(*state.endpoint).staged_pieces[side_of(state)];
    if (staged_pieces_[side_of(state)] >= most_pieces && endpoint_pieces != 0) {
        state.awaits = state.for_peer ? core::Resource::peer_staging_buffer : core::Resource::staging_buffer;
        return FERRY_RETRY;
    }
    const std::uint64_t skew = (transfer.key.address + state.rest.offset) % kept_alignment;
    length = std::min(length, piece_size - skew);
    device::Chunk chunk = staging_.take_chunk(state.device, skew + length);
    StagedPiece& piece = staged_pool_.take();
    piece.resume = [](core::Continuation& self, ferry_status status) noexcept {
        Transfer& whole = *static_cast<StagedPiece&>(self).whole;
        if (status = whole.owner->step(static_cast<StagedPiece&>(self), status); status != FERRY_POSTED) {
            piece_finished(whole, status);
        }
    };
    piece.whole = &transfer;
    piece.local = state.rest.local;
    piece.staged = {state.rest.offset, chunk.get() + skew, length};
    piece.chunk = std::move(chunk);
    piece.steps_begun = 0;
    ++staged_pieces_[side_of(state)];
    ++endpoint_pieces;
    state.emulated_bytes += length;
    return step(piece, FERRY_DONE);
}

ferry_status Transfers::copy(StagedPiece& piece) {
    const Transfer::State& state = piece.whole->state;
    const memory::RegionInUse in_use{regions_.hazards_of(worker_.index), state.region_stamp};
    support::check(check_region(state));
    if (state.device != nullptr && state.region_stamp != 0) {
        regions_.note_device_copy(state.region_slot, *worker_.resources.accelerators.require().operations);
    }
    const device::Buffer local{{piece.local, piece.staged.size}, state.device};
    const std::span staged{piece.staged.local, piece.staged.size};
    return state.kind == Transfer::Kind::put ? staging_.download(local, 0, staged, piece)
                                             : staging_.upload(local, 0, staged, piece);
}

// A put copies first, and a get last. `status` is how the piece's last step ended; FERRY_POSTED means that it goes on.
ferry_status Transfers::step(StagedPiece& piece, ferry_status status) noexcept {
    const Transfer::State& state = piece.whole->state;
    Endpoint& endpoint = *state.endpoint;
    const auto transfer_chunk = [&] {
        Transfer& part = create(state.kind, endpoint, piece.whole->key, piece.staged, nullptr);
        part.state.wants_remote = state.wants_remote;
        part.state.for_peer = state.for_peer;
        part.state.parent = &piece;
        return start(part);
    };
    while (status == FERRY_DONE && piece.steps_begun < 2) {
        const bool copies = (piece.steps_begun++ == 0) == (state.kind == Transfer::Kind::put);
        status = endpoint.has_failed() ? endpoint.status()
                                       : support::guard([&] { return copies ? copy(piece) : transfer_chunk(); });
    }
    if (status != FERRY_POSTED) {
        --staged_pieces_[side_of(state)];
        --state_of(endpoint).staged_pieces[side_of(state)];
        endpoint.wake(state.for_peer ? core::Resource::peer_staging_buffer : core::Resource::staging_buffer);
        piece.chunk.reset();
        staged_pool_.give_back(piece);
    }
    return status;
}

}  // namespace ferry::rma
