// The pieces of a Transfer that pass through a staging buffer. There are two reasons for that.
//
// A module may be unable to copy between devices. The memory is then staged, several pieces at a time, and an ordinary
// transfer moves each chunk; see transfer_device.cpp.
//
// A transfer that serves a peer works on a region, which may end at any time, and a module's transfer cannot be
// stopped. So that memory is staged too, unless the module copies at once.
#include "rma/transfers.hpp"

namespace ferry::rma {
namespace {

constexpr std::uint64_t piece_size = 512U << 10U;
// Beyond this, only an endpoint that has no piece gets one; so a peer that does not progress holds up no other.
constexpr std::uint32_t most_pieces = 16;
// The staged data is aligned like the remote memory up to this, for the modules that need it.
constexpr std::uint64_t kept_alignment = 64;

// Each kind of chunk has a limit of its own, since a piece in one may be waiting for a piece in another.
std::size_t index_of(core::Resource chunks) {
    return static_cast<std::size_t>(chunks) - static_cast<std::size_t>(core::Resource::staging_buffer);
}

}  // namespace

ferry_status Transfers::check_region(const Transfer::State& state) const {
    void* start = nullptr;
    return state.region_stamp == 0 ||
                   regions_.resolve(state.region_slot, state.region_stamp, 0, 0, 0, start) == FERRY_DONE
               ? FERRY_DONE
               : support::fail(FERRY_ERR_BAD_KEY, "the region has ended");
}

ferry_status Transfers::issue_in_region(Transfer& transfer, std::uint64_t& length) {
    const Transfer::State& state = transfer.state;
    const core::Lane& lane = state.endpoint->lane;
    const bool between_devices = transfer.key.memory_kind == FERRY_MEMORY_DEVICE;
    if (between_devices &&
        (state.device == nullptr || !lane.config().has_ipc() || !transfer.limits(lane).reaches(FERRY_MEMORY_DEVICE))) {
        return support::fail(FERRY_ERR_UNSUPPORTED, "the module cannot move this memory");
    }
    if (!between_devices && (state.device != nullptr || lane.operations->copies_at_once == 0)) {
        return issue_staged(transfer, length);
    }
    const memory::RegionInUse in_use{regions_.hazards_of(worker_.index), state.region_stamp};
    if (const ferry_status status = check_region(state); status < 0 || !between_devices) {
        return status < 0 ? status : issue_for_host(transfer, length);
    }
    // The end of the region waits for the device's copies, and so for this one.
    regions_.note_device_copy(state.region_slot, *worker_.resources.accelerators.require().operations);
    const ferry_status status = issue_native(transfer, length);
    return status == FERRY_ERR_UNREACHABLE ? FERRY_ERR_UNSUPPORTED : status;
}

// It takes as many blocks of a strided transfer as fit, and moves on to the last of those.
ferry_status Transfers::issue_staged(Transfer& transfer, std::uint64_t& length, bool on_device) {
    Transfer::State& state = transfer.state;
    const core::Resource resource = on_device        ? core::Resource::device_staging_buffer
                                    : state.for_peer ? core::Resource::peer_staging_buffer
                                                     : core::Resource::staging_buffer;
    std::uint32_t& endpoint_pieces = state_of(*state.endpoint).staged_pieces.at(index_of(resource));
    if (staged_pieces_.at(index_of(resource)) >= most_pieces && endpoint_pieces != 0) {
        state.awaits = resource;
        return FERRY_RETRY;
    }
    const std::uint64_t skew = on_device ? 0 : (transfer.key.address + state.rest.offset) % kept_alignment;
    const std::uint64_t room = (on_device ? device::SharedChunks::size : piece_size) - skew;
    ferry_stride row = transfer.rest_of_row();
    length = std::min(length, room);
    row.count = on_device ? 1 : std::min(row.count, room / length);
    device::Chunk chunk = on_device ? staging_.shared_chunks().take(state.device)
                                    : staging_.take_chunk(state.device, skew + row.count * length);
    if (!chunk) {
        return FERRY_ERR_UNSUPPORTED;
    }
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
    piece.row = row;
    piece.resource = resource;
    piece.data_path = {};
    piece.chunk = std::move(chunk);
    piece.steps_begun = 0;
    ++staged_pieces_.at(index_of(resource));
    ++endpoint_pieces;
    state.emulated_bytes += row.count * length;
    if (row.count > 1) {
        transfer.blocks.skip(row.count - 1, state.rest.offset, state.rest.local);
    }
    return step(piece, FERRY_DONE);
}

ferry_status Transfers::copy(StagedPiece& piece) {
    const Transfer::State& state = piece.whole->state;
    const memory::RegionInUse in_use{regions_.hazards_of(worker_.index), state.region_stamp};
    support::check(check_region(state));
    if (state.device != nullptr && state.region_stamp != 0) {
        regions_.note_device_copy(state.region_slot, *worker_.resources.accelerators.require().operations);
    }
    const bool is_put = state.kind == Transfer::Kind::put;
    const std::span staged{piece.staged.local, piece.row.count * piece.staged.size};
    if (piece.resource == core::Resource::device_staging_buffer) {
        return staging_.copy_on(state.device, is_put ? staged.data() : piece.local,
                                is_put ? piece.local : staged.data(), staged.size(), piece);
    }
    const device::Buffer local{
        piece.local, {piece.staged.size, static_cast<std::uint64_t>(piece.row.local)}, staged.size(), state.device};
    return is_put ? staging_.download(local, 0, staged, piece) : staging_.upload(local, 0, staged, piece);
}

// A put copies first, and a get last. `status` is how the piece's last step ended; FERRY_POSTED means that it goes on.
ferry_status Transfers::step(StagedPiece& piece, ferry_status status) noexcept {
    Transfer::State& state = piece.whole->state;
    Endpoint& endpoint = *state.endpoint;
    const auto transfer_chunk = [&] {
        const bool on_device = piece.resource == core::Resource::device_staging_buffer;
        Transfer& part =
            create(state.kind, endpoint, piece.whole->key, piece.staged, on_device ? state.device : nullptr);
        if (piece.row.count > 1) {
            part.set_row({piece.row.count, static_cast<std::int64_t>(piece.staged.size), piece.row.remote});
        }
        part.state.data_path = on_device ? &piece.data_path : nullptr;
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
        state.device_path = std::max(state.device_path, piece.data_path.device_path);
        --staged_pieces_[index_of(piece.resource)];
        --state_of(endpoint).staged_pieces[index_of(piece.resource)];
        endpoint.wake(piece.resource);
        piece.chunk.reset();
        staged_pool_.give_back(piece);
    }
    return status;
}

}  // namespace ferry::rma
