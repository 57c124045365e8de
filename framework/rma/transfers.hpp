#pragma once

#include "device/device.hpp"
#include "rma/get_stream.hpp"

namespace ferry::rma {

/// Pieces in staging buffers: those of our own transfers on the host and on a device, and those that serve a peer.
using StagedCounts = std::array<std::uint32_t, 3>;

/// What rma keeps for one endpoint.
struct EndpointState : core::LayerState {
    static constexpr std::size_t slot = 0;

    support::List<Transfer> transfers;  // the oldest first
    StagedCounts staged_pieces{};
    std::optional<Error> error_for_flush;   // of an operation that had no completion
    std::unique_ptr<GetStream> get_stream;  // made at first use
};

inline EndpointState& state_of(const Endpoint& endpoint) { return endpoint.state<EndpointState>(); }

/// A message that follows a put.
struct Notice {
    core::Header header;
    Bytes data;  // copied
};

/// A put or get for a protocol. If it is posted, `next` resumes at its end.
struct ProtocolTransfer {
    Endpoint& endpoint;
    const ferry_btl_key& key;
    Range range;
    ferry_device* device;  // of the local memory
    core::Continuation& next;
    DataPath& data_path;
    /// Return FERRY_RETRY, rather than emulate, if the module needs the memory registered and that cannot be done.
    bool must_register = false;
    ferry_stride row{1, 0, 0};  // if `range` is the first of several blocks
};

/// Runs a worker's Transfers. transfers.cpp has the life of one, transfer_stages.cpp what its stages do,
/// transfer_device.cpp the choice of a path for device memory, transfer_staging.cpp the pieces that pass through a
/// staging buffer, and transfer_packing.cpp those of many blocks.
class Transfers final : public core::Layer {
public:
    Transfers(core::Worker& worker, device::Staging& staging);

    // ---- For am and tag. These return FERRY_RETRY only as `must_register` says. ----

    ferry_status get(const ProtocolTransfer& get);

    /// Put-then-notify. When the put has ended, no message can overtake its data. The notice, if there is one, has then
    /// been sent; a caller whose message reports the outcome sends that itself.
    ferry_status put_notify(const ProtocolTransfer& put, std::optional<Notice> notice);

    /// Gives the key of Address::flush_target. Part 0 is what peers read, and worker n's flushing gets land in part 1 +
    /// n.
    void set_flush_target(const ferry_btl_key& flush_target) { flush_target_ = &flush_target; }
    static constexpr std::size_t flush_target_stride = 64;

    // ---- For the rest of rma ----

    /// A record to fill in, and then to start() or give_back().
    Transfer& create(Transfer::Kind kind, Endpoint& endpoint, const ferry_btl_key& key, Range range,
                     ferry_device* device) {
        Transfer& transfer = create(kind, &endpoint, range);
        transfer.key = key;
        transfer.state.device = device;
        return transfer;
    }

    void give_back(Transfer& transfer) {
        transfer.registration.reset();
        transfer.exposed.reset();
        pool_.give_back(transfer);
    }

    /// Returns as a post does. One that has a parent is queued rather than refused.
    ferry_status start(Transfer& transfer) noexcept;
    /// Starts a put so that it is put-then-notify.
    ferry_status put_notify(Transfer& transfer, std::optional<Notice> notice) noexcept;

    /// A fast path needs a spare record, whose token it passes to the module.
    [[nodiscard]] bool has_spare() const { return pool_.spare() != nullptr; }
    void make_spare() { pool_.give_back(pool_.take()); }
    [[nodiscard]] core::Continuation* spare_token() const { return &static_cast<core::Continuation&>(*pool_.spare()); }
    /// For such a call that was posted: the spare record becomes its Transfer.
    void adopt(Transfer::Kind kind, Endpoint& endpoint, const ferry_btl_access& access, ferry_completion* completion,
               ferry_path path) noexcept;

    /// Flushes the endpoints to one rank, or with no rank all, as one operation.
    ferry_status flush(std::optional<std::uint32_t> rank, ferry_completion* completion);

    void add_endpoint(Endpoint& endpoint) override;
    ferry_status flush(Endpoint& endpoint, core::Continuation& next) override;
    void forget(Endpoint& endpoint) noexcept override;
    int poll() noexcept override;
    [[nodiscard]] bool is_busy_with(const Endpoint& endpoint) const override {
        return !state_of(endpoint).transfers.empty();
    }
    void report(const Endpoint* endpoint, core::PendingReport& pending) override;
    void for_each_completion(const core::CompletionVisitor& visit) override;
    void abandon(Endpoint& endpoint) override;

private:
    friend struct Transfer;

    /// A piece of local memory on its way through a chunk, in two steps: a copy, and a transfer of the chunk.
    struct StagedPiece : core::Continuation {
        Transfer* whole = nullptr;
        std::byte* local = nullptr;
        Range staged{};
        ferry_stride row{};         // of its blocks, which lie side by side in the chunk
        core::Resource resource{};  // the kind of its chunk
        DataPath data_path;
        device::Chunk chunk;
        int steps_begun = 0;
        support::ListHook<StagedPiece> hook;
    };

    /// Blocks of a strided transfer, side by side.
    struct PackedPiece : core::Continuation {
        Transfer* whole = nullptr;
        std::byte* local = nullptr;  // the first block
        kit::Blocks local_blocks{};
        std::vector<std::byte> packed;
        support::ListHook<PackedPiece> hook;
    };

    Transfer& create(Transfer::Kind kind, Endpoint* endpoint, Range range = {}) {
        Transfer& transfer = pool_.take();
        transfer.resume = piece_finished;
        transfer.owner = this;
        transfer.state = {.kind = kind, .endpoint = endpoint, .first = range, .rest = range};
        transfer.blocks.clear();
        return transfer;
    }

    // transfers.cpp
    Transfer* create(Transfer::Kind kind, const ProtocolTransfer& wanted);
    ferry_status step(Transfer& transfer) noexcept;
    static void record_error(Transfer& transfer, ferry_status status) noexcept;
    static void queue_if_refused(Transfer& transfer, ferry_status status) noexcept;
    static void piece_finished(core::Continuation& self, ferry_status status) noexcept;
    static void only_piece_finished(core::Continuation& self, ferry_status status) noexcept;
    void resume(Transfer& first) noexcept;
    ferry_status conclude(Transfer& transfer) noexcept;

    // transfer_stages.cpp
    ferry_status run_stage(Transfer& transfer);
    ferry_status stream(Transfer& transfer);
    ferry_status move(Transfer& transfer);
    ferry_status issue_for_host(Transfer& transfer, std::uint64_t& length);
    ferry_status issue_native(Transfer& transfer, std::uint64_t& length);
    bool register_local(Transfer& transfer);
    ferry_status complete_remotely(Transfer& transfer);
    ferry_status flush_lane(Transfer& transfer, const core::Lane& lane);

    // transfer_packing.cpp
    ferry_status issue_blocks(Transfer& transfer, std::uint64_t& length);
    ferry_status issue_packed(Transfer& transfer, bool natively, std::uint64_t count);
    void end_packed(PackedPiece& piece, ferry_status status) noexcept;

    // transfer_device.cpp
    ferry_status issue_for_device(Transfer& transfer, std::uint64_t& length);
    ferry_status issue_by_gpudirect(Transfer& transfer, std::uint64_t& length);
    ferry_status issue_by_ipc(Transfer& transfer, std::uint64_t& length);
    ferry_status issue_rows(Transfer& transfer, ferry_stride row);

    // transfer_staging.cpp
    ferry_status issue_in_region(Transfer& transfer, std::uint64_t& length);
    [[nodiscard]] ferry_status check_region(const Transfer::State& state) const;
    /// FERRY_ERR_UNSUPPORTED if it is `on_device`, and the device has no chunk.
    ferry_status issue_staged(Transfer& transfer, std::uint64_t& length, bool on_device = false);
    ferry_status copy(StagedPiece& piece);
    ferry_status step(StagedPiece& piece, ferry_status status) noexcept;

    support::Pool<Transfer> pool_;
    core::Worker& worker_;
    device::Staging& staging_;
    memory::Regions& regions_;
    support::Pool<PackedPiece> packed_pool_;
    support::Pool<StagedPiece> staged_pool_;
    StagedCounts staged_pieces_{};  // over all endpoints
    std::vector<Endpoint*> to_flush_;
    std::optional<Error> error_for_flush_;  // of an endpoint that has been freed
    std::vector<GetStream*> streams_;       // those that need polls
    const ferry_btl_key* flush_target_ = nullptr;
    std::uint64_t stripe_from_;
};

}  // namespace ferry::rma
