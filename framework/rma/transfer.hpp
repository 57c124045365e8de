#pragma once

#include "core/core.hpp"
#include "rma/block_cursor.hpp"
#include "rma/get_method.hpp"

namespace ferry::rma {

using core::Bytes;
using core::DevicePath;
using core::Endpoint;

class Transfers;

/// A range of a region, and the local memory that corresponds to it.
struct Range {
    std::uint64_t offset;
    std::byte* local;
    std::uint64_t size;
};

/// How the data of a protocol's transfers has travelled.
struct DataPath {
    DevicePath device_path = DevicePath::none;
    bool prefers_single_copy = false;  // for gets of this size, by measurement
    std::uint64_t streamed_bytes = 0;  // of gets
};

/// A one-sided operation or a flush that does not end within one call of a module. Each piece that it has posted
/// resumes it.
struct Transfer final : core::Continuation, core::PendingOperation {
    enum class Kind : std::uint8_t { put, get, atomic, flush, flush_group };
    static constexpr std::array access_names{"put", "get", "atomic"};  // of the first three kinds

    /// A stage begins when the pieces of the one before have ended.
    enum class Stage : std::uint8_t {
        behind_others,  // a flush waits for the endpoint's earlier transfers
        streaming,      // a get is in the endpoint's GetStream
        moving,
        completing_remotely,
        notifying,
        behind_messages,  // a flush waits for the endpoint's queued messages
        draining,         // and then for the module to need no more polls for them
        finished
    };

    /// What is reset for each use of the record.
    struct State {
        Kind kind = Kind::put;
        Stage stage = Stage::moving;
        core::Resource awaits = core::Resource::rma_room;  // after FERRY_RETRY
        bool wants_remote = false;                         // it must be remotely complete
        bool for_peer = false;        // it serves a peer's request, and so must not need that peer's credits
        bool unassisted = false;      // the target could not move the data for it
        bool unregistrable = false;   // its local memory could not be registered
        bool flush_repeated = false;  // after an error from a peer that may merely have finished
        bool must_restart = false;
        bool has_notice = false;
        bool issued = false;   // at least one piece has been issued
        bool posted = false;   // its caller has been given FERRY_POSTED
        bool pending = false;  // it is in the endpoint's pending queue
        bool needs_flush = false;
        DevicePath device_path = DevicePath::none;
        std::optional<GetMethod> method{};  // of a get that is being timed
        support::Clock::time_point started{};
        std::uint16_t stripes_to_flush = 0;  // 1 << index for each
        std::uint32_t pieces = 0;            // in flight
        // If it serves a peer: the region that holds its local memory, and that may end at any time.
        std::uint32_t region_slot = 0;
        std::uint64_t region_stamp = 0;
        ferry_status status = FERRY_DONE;
        ferry_status earlier_failure = FERRY_DONE;  // which a flush reports once it has done its work
        Endpoint* endpoint = nullptr;
        ferry_completion* completion = nullptr;
        core::Continuation* parent = nullptr;  // in place of a completion
        ferry_device* device = nullptr;        // of the local memory
        DataPath* data_path = nullptr;         // the parent's
        Range first{};                         // the first block
        Range rest{};                          // what has not been issued of the current block
        core::Counters* counters = nullptr;    // null if it is not counted
        std::uint64_t native_bytes = 0;
        std::uint64_t emulated_bytes = 0;
        std::uint64_t staged_bytes = 0;
    };

    /// All of the local memory that it touches.
    [[nodiscard]] std::span<std::byte> local_memory() const {
        const BlockCursor::Extent extent =
            blocks.strided() ? blocks.local_extent() : BlockCursor::Extent{0, state.first.size};
        return {state.first.local - extent.before, extent.before + extent.after};
    }

    [[nodiscard]] bool involves_device() const {
        return state.device != nullptr || key.memory_kind == FERRY_MEMORY_DEVICE;
    }

    /// Makes its range the first of a row of blocks.
    void set_row(ferry_stride row) {
        blocks.set({state.first.size, &row, 1});
        state.first.size = state.rest.size = blocks.block_size();
    }

    /// The blocks that are left in the current row, if the next piece is a whole block. Otherwise that piece alone.
    [[nodiscard]] ferry_stride rest_of_row() const {
        return blocks.strided() && state.rest.size == state.first.size ? blocks.rest_of_row() : ferry_stride{1, 0, 0};
    }

    /// The module's limits for it.
    [[nodiscard]] const wireup::TransferLimits& limits(const core::Lane& lane) const {
        return state.kind == Kind::put ? lane.config().put : lane.config().get;
    }

    /// Whether the module reaches the region from host memory.
    [[nodiscard]] bool is_native_from_host() const {
        const core::Lane& lane = state.endpoint->lane;
        return key.memory_kind != FERRY_MEMORY_DEVICE && limits(lane).reaches(key.memory_kind) &&
               lane.config().can_use(key);
    }

    std::optional<core::Resource> retry() noexcept override;
    void dequeued() noexcept override;

    State state;
    support::ListHook<Transfer> hook;
    Transfer* next_streamed = nullptr;
    Transfers* owner = nullptr;
    ferry_btl_key key{};
    ferry_atomic_args atomic{};
    ferry_atomic_value discarded{};
    BlockCursor blocks;
    memory::Registration registration;  // of the local memory, for the module
    memory::OwnedRegion exposed;        // the same memory, for a target that assists
    core::Header notice_header{0};
    std::vector<std::byte> notice;
    std::string reason;  // for `status`
};

/// The completion level to ask of the module for a put or a non-fetching atomic.
inline std::uint32_t level_for(Transfer::State& state, const wireup::EndpointConfig& config) {
    // Without a flush to catch up later, every put must be remotely complete by itself.
    const bool by_module = config.remote == FERRY_REMOTE_NATIVE && (state.wants_remote || !config.has_flush());
    state.needs_flush = state.needs_flush || !by_module;
    return by_module ? FERRY_COMPLETE_REMOTE : FERRY_COMPLETE_LOCAL;
}

/// Makes the thread's last error say which operation failed and why. Returns the status.
[[gnu::cold]] ferry_status explain(ferry_status status, Transfer::Kind kind, const Endpoint& endpoint,
                                   const ferry_btl_key& key, std::uint64_t offset, std::uint64_t size) noexcept;

}  // namespace ferry::rma
