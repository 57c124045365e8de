// The path of a Transfer that has a device at either end. It takes the first of these that works:
//
//   1. The module copies between the devices, by IPC or GPUDirect RDMA.
//   2. On a node, the target's memory has no IPC handle, so the target is asked to copy from or to ours.
//   3. Ours has none either, so it passes through a shared chunk on our device, and that goes as in 2.
//   4. Each end stages its own device's memory through the host.
#include "rma/emulation_initiator.hpp"
#include "rma/transfers.hpp"

namespace ferry::rma {
namespace {

// Below these sizes, a block of a strided transfer costs less to pack through the host than to move by itself.
constexpr std::uint64_t shortest_block_for_nic = 2048;
constexpr std::uint64_t shortest_block_for_target = 32U << 10U;

bool is_in_reach(const Transfer& transfer) {
    const core::Lane& lane = transfer.state.endpoint->lane;
    return transfer.key.memory_kind == FERRY_MEMORY_DEVICE && transfer.limits(lane).reaches(FERRY_MEMORY_DEVICE) &&
           lane.config().can_use(transfer.key);
}

bool has_blocks_below(const Transfer& transfer, std::uint64_t size) {
    return transfer.blocks.strided() && transfer.state.first.size < size;
}

// A named region's memory is unknown here. If it is the host's, the target refuses, and the transfer starts again.
bool may_ask_target(const Transfer& transfer) {
    const Transfer::State& state = transfer.state;
    const wireup::EndpointConfig& config = state.endpoint->lane.config();
    return transfer.key.memory_kind >= FERRY_MEMORY_DEVICE && !state.unassisted &&
           (state.kind == Transfer::Kind::put ? config.get : config.put).reaches(FERRY_MEMORY_DEVICE) &&
           !has_blocks_below(transfer, shortest_block_for_target);
}

}  // namespace

ferry_status Transfers::issue_for_device(Transfer& transfer, std::uint64_t& length) {
    Transfer::State& state = transfer.state;
    const core::Lane& lane = state.endpoint->lane;
    if (state.device != nullptr && lane.config().shares_devices() && state.device_path != DevicePath::staged &&
        state.first.size > lane.module().tuning.device_eager_limit) {
        std::uint64_t piece = length;
        const ferry_status status =
            lane.config().has_ipc() ? issue_by_ipc(transfer, piece) : issue_by_gpudirect(transfer, piece);
        if (status != FERRY_ERR_UNSUPPORTED && status != FERRY_ERR_UNREACHABLE) {
            length = piece;
            return status;
        }
    }
    state.device_path = DevicePath::staged;
    if (state.data_path != nullptr) {
        state.data_path->device_path = DevicePath::staged;
    }
    staging_.log_why_staged(*state.endpoint);
    if (state.device != nullptr) {
        return issue_staged(transfer, length);
    }
    return transfer.blocks.strided() ? issue_blocks(transfer, length) : issue_for_host(transfer, length);
}

ferry_status Transfers::issue_by_gpudirect(Transfer& transfer, std::uint64_t& length) {
    if (!is_in_reach(transfer) || has_blocks_below(transfer, shortest_block_for_nic)) {
        return FERRY_ERR_UNSUPPORTED;
    }
    transfer.state.device_path = DevicePath::gpudirect;
    return issue_native(transfer, length);
}

ferry_status Transfers::issue_by_ipc(Transfer& transfer, std::uint64_t& length) {
    Transfer::State& state = transfer.state;
    const bool has_asked_target = transfer.exposed || state.device_path == DevicePath::device_staged;
    state.device_path = std::max(state.device_path, DevicePath::ipc);
    if (is_in_reach(transfer) && !has_asked_target) {
        const ferry_stride row = transfer.rest_of_row();
        const bool is_2d =
            row.count > 1 && row.local > 0 && row.remote > 0 && state.endpoint->lane.operations->copy_rows != nullptr;
        std::uint64_t piece = length;
        if (const ferry_status status = is_2d ? issue_rows(transfer, row) : issue_native(transfer, piece);
            status != FERRY_ERR_UNSUPPORTED) {
            length = piece;
            return status;
        }
    }
    if (state.unassisted && transfer.key.memory_kind == FERRY_MEMORY_DEVICE) {
        worker_.resources.log.warn(
            fmt::format("device memory is staged through the host, which is slower than CUDA IPC, since neither this "
                        "process nor rank {} can open the other's; btl_base_verbose = 1 gives the reason",
                        state.endpoint->peer.rank));
    }
    if (!may_ask_target(transfer)) {
        return FERRY_ERR_UNSUPPORTED;
    }
    if (staging_.shared_chunks().is_shareable(transfer.local_memory())) {
        return emulate_between_devices(transfer, length);
    }
    state.device_path = DevicePath::device_staged;
    return issue_staged(transfer, length, true);
}

// Issues the rest of the current row, and moves on to its last block.
// NOLINTNEXTLINE(readability-convert-member-functions-to-static): it is one of the family of issue functions
ferry_status Transfers::issue_rows(Transfer& transfer, ferry_stride row) {
    Transfer::State& state = transfer.state;
    const core::Lane& lane = state.endpoint->lane;
    const bool is_put = state.kind == Transfer::Kind::put;
    const ferry_btl_access access{&transfer.key,
                                  transfer.key.module_data + lane.key_offset,
                                  state.rest.offset,
                                  state.rest.local,
                                  state.rest.size,
                                  is_put ? level_for(state, lane.config()) : 0,
                                  static_cast<core::Continuation*>(&transfer),
                                  nullptr,
                                  nullptr};
    const ferry_btl_rows rows{row.count, static_cast<std::uint64_t>(row.local), static_cast<std::uint64_t>(row.remote)};
    const ferry_status status = lane.operations->copy_rows(lane.btl_endpoint, &access, &rows, is_put ? 1 : 0);
    if (status == FERRY_DONE || status == FERRY_POSTED) {
        state.native_bytes += row.count * access.size;
        transfer.blocks.skip(row.count - 1, state.rest.offset, state.rest.local);
    }
    return status;
}

}  // namespace ferry::rma
