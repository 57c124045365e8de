// The short blocks of a strided transfer travel packed, many in one call of the module or in one request.
#include <ferry/kit/memcheck.hpp>

#include "rma/transfers.hpp"
#include "rma/wire.hpp"

namespace ferry::rma {
namespace {

using Kind = Transfer::Kind;

// A block up to these sizes costs less to pack than to move by itself.
constexpr std::uint64_t longest_packed_if_mapped = 128;
constexpr std::uint64_t longest_packed = 2048;

// So much stays in the cache between packing and unpacking.
constexpr std::uint64_t largest_native_piece = 32U << 10U;

}  // namespace

// Issues the current block and some that follow it in its row, and moves on to the last of those.
ferry_status Transfers::issue_blocks(Transfer& transfer, std::uint64_t& length) {
    Transfer::State& state = transfer.state;
    const core::Lane& lane = state.endpoint->lane;
    const bool is_native = transfer.is_native_from_host();
    const auto packs_in = [&](std::uint64_t room, std::uint64_t longest) {
        return length == state.first.size && length <= longest
                   ? std::min(transfer.blocks.rest_of_row().count, room / length)
                   : 0;
    };
    ferry_status status = FERRY_ERR_UNSUPPORTED;
    std::uint64_t count = 0;
    if (is_native && lane.operations->put_blocks != nullptr) {
        count = packs_in(std::min(largest_native_piece, transfer.limits(lane).limit),
                         transfer.key.memory_kind == FERRY_MEMORY_HEAP ? longest_packed_if_mapped : longest_packed);
        status = count > 1 ? issue_packed(transfer, true, count) : status;
    }
    if (status == FERRY_ERR_UNSUPPORTED && (!is_native || lane.capabilities().needs_target != 0 || count > 1)) {
        const std::uint64_t packet = std::min<std::uint64_t>(lane.capabilities().max_send_size, FERRY_MAX_MESSAGE);
        count = packs_in(std::min(packet - sizeof(RemoteBlocks), lane.module().tuning.fragment_size), longest_packed);
        status = count > 1 ? issue_packed(transfer, false, count) : status;
    }
    if (status == FERRY_ERR_UNSUPPORTED) {
        return issue_for_host(transfer, length);
    }
    if (status == FERRY_DONE || status == FERRY_POSTED) {
        transfer.blocks.skip(count - 1, state.rest.offset, state.rest.local);
    }
    return status;
}

ferry_status Transfers::issue_packed(Transfer& transfer, bool natively, std::uint64_t count) {
    Transfer::State& state = transfer.state;
    Endpoint& endpoint = *state.endpoint;
    const bool is_put = state.kind == Kind::put;
    const std::uint64_t size = count * state.first.size;
    // In the region the blocks go upwards, so a row that goes down is taken from its other end.
    ferry_stride row = transfer.blocks.rest_of_row();
    Range first = state.rest;
    if (row.remote < 0) {
        first.offset += (count - 1) * static_cast<std::uint64_t>(row.remote);
        first.local += static_cast<std::int64_t>(count - 1) * row.local;
        row = {count, -row.local, -row.remote};
    }
    const kit::Blocks local_blocks{first.size, static_cast<std::uint64_t>(row.local)};
    const RemoteBlocks remote{{transfer.key.stamp, first.offset, transfer.key.slot, static_cast<std::uint32_t>(size)},
                              {first.size, static_cast<std::uint64_t>(row.remote)}};

    PackedPiece& piece = packed_pool_.take();
    piece.resume = [](core::Continuation& self, ferry_status status) noexcept {
        Transfer& whole = *static_cast<PackedPiece&>(self).whole;
        whole.owner->end_packed(static_cast<PackedPiece&>(self), status);
        whole.resume(whole, status);
    };
    piece.whole = &transfer;
    piece.local = first.local;
    piece.local_blocks = local_blocks;
    const ferry_status status = support::guard([&] {
        if (is_put && !natively) {
            return endpoint.request(Service::put_blocks, sizeof remote + size, {.continuation = &piece},
                                    [&](std::byte* room) {
                                        new (room) RemoteBlocks{remote};
                                        kit::pack(room + sizeof remote, first.local, local_blocks, size);
                                    });
        }
        piece.packed.resize(size);
        if (!natively) {
            return endpoint.request(Service::get_blocks, kit::bytes_of(remote),
                                    {.continuation = &piece, .answer = piece.packed});
        }
        if (is_put) {
            kit::pack(piece.packed.data(), first.local, local_blocks, size);
        }
        const core::Lane& lane = endpoint.lane;
        const ferry_btl_access access{&transfer.key,
                                      transfer.key.module_data + lane.key_offset,
                                      first.offset,
                                      piece.packed.data(),
                                      size,
                                      is_put ? level_for(state, lane.config()) : 0,
                                      static_cast<core::Continuation*>(&piece),
                                      nullptr,
                                      nullptr};
        return (is_put ? lane.operations->put_blocks : lane.operations->get_blocks)(
            lane.btl_endpoint, &access, remote.blocks.size, remote.blocks.stride);
    });
    if (status != FERRY_POSTED) {
        end_packed(piece, status);
    }
    if (status == FERRY_DONE || status == FERRY_POSTED) {
        (natively ? state.native_bytes : state.emulated_bytes) += size;
        state.staged_bytes += natively ? 0 : size;
    } else if (!natively) {
        state.awaits = core::Resource::request_room;
    }
    return status;
}

void Transfers::end_packed(PackedPiece& piece, ferry_status status) noexcept {
    if (status == FERRY_DONE && piece.whole->state.kind == Kind::get && piece.whole->state.parent != &core::no_op) {
        kit::mark_defined(piece.packed.data(), piece.packed.size());
        kit::unpack(piece.local, piece.local_blocks, piece.packed.data(), piece.packed.size());
    }
    packed_pool_.give_back(piece);
}

}  // namespace ferry::rma
