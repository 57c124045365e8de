// Takes a Transfer through its stages: move the data in pieces, natively where the module can; make it
// remotely complete; send its notice.
#pragma once

#include "core/outbox.hpp"
#include "device/staging.hpp"
#include "rma/transfer.hpp"
#include "support/pool.hpp"

namespace ferry::base {

class Transfers {
public:
    Transfers(EndpointTable& endpoints, Scheduler& scheduler, Outbox& outbox, CompletionDispatcher& completions,
              DeviceCopier& copier, memory::Regions& regions, memory::RegistrationCache& cache,
              std::uint64_t stripe_from, std::uint32_t worker)
        : endpoints_{endpoints},
          scheduler_{scheduler},
          outbox_{outbox},
          completions_{completions},
          copier_{copier},
          regions_{regions},
          cache_{cache},
          stripe_from_{stripe_from != 0 ? stripe_from : UINT64_MAX},
          worker_{worker} {}

    void set_fallback(Fallback& fallback) { fallback_ = &fallback; }
    /// Our own Address::probe, which also receives what is read from a peer's.
    void set_probe(const ferry_btl_key& probe) { probe_ = &probe; }
    static constexpr std::size_t probe_stride = 64;  // the probe has one such part to read, and one for each worker

    /// A record to fill in and start().
    Transfer& create(Transfer::Kind kind, Endpoint* endpoint, Transfer::Rest range = {}) {
        Transfer& transfer = pool_.take();
        transfer.resume = piece_finished;
        transfer.owner = this;
        transfer.now = {.kind = kind, .endpoint = endpoint, .first = range, .rest = range};
        transfer.blocks.clear();
        return transfer;
    }
    void discard(Transfer& transfer) {
        transfer.registration.reset();
        transfer.loan.reset();
        pool_.give_back(transfer);
    }

    /// Answers as a post does. One that has a parent is never told to retry.
    ferry_status start(Transfer& transfer) noexcept;

    /// A token for a call that goes straight to the module or the fallback; null until the pool has a record.
    [[nodiscard]] Continuation* spare_token() const { return pool_.spare(); }
    /// For such a call that was posted: the spare record becomes its Transfer.
    void adopt(Transfer::Kind kind, Endpoint& endpoint, const ferry_btl_access& access, ferry_completion* completion,
               ferry_path path) noexcept;
    [[nodiscard]] Fallback& fallback() const { return *fallback_; }

    /// Flushes several endpoints as one operation.
    ferry_status flush(std::span<Endpoint* const> endpoints, ferry_completion* completion);
    [[nodiscard]] static bool needs_flush(const Endpoint& endpoint);

    [[nodiscard]] bool any_parked() const { return !parked_.empty(); }
    int resume_parked();

    void for_each_completion(const std::function<void(ferry_completion*&)>& visit) {
        for (Transfer& transfer : pool_.all()) {
            visit(transfer.now.completion);
        }
    }

    /// Ends the user's interest in what the endpoint's module still holds.
    void disown(Endpoint& endpoint);

    /// Before start(): false if the module needs the local memory registered, and that cannot be done.
    bool can_register(Transfer& transfer) {
        const EndpointConfig& config = transfer.now.endpoint->lane.config();
        const TransferLimits& direction = transfer.now.kind == Transfer::Kind::put ? config.put : config.get;
        return transfer.involves_device() ||
               std::min(transfer.now.first.size, direction.limit) < direction.registers_from ||
               register_local(transfer);
    }

    /// Registers the transfer's local memory for its target. Null if that cannot be done.
    const ferry_btl_key* lend(Transfer& transfer);

private:
    /// A stretch of local memory on its way through a staging buffer.
    struct StagedPiece : Continuation {
        Transfer* whole = nullptr;
        std::byte* local = nullptr;
        Transfer::Rest staged{};
        DeviceCopier::Pinned pinned;
        int steps_begun = 0;
        support::ListHook<StagedPiece> hook;
    };

    static void piece_finished(Continuation& self, ferry_status status) noexcept;
    static void only_piece_finished(Continuation& self, ferry_status status) noexcept;
    static void record(Transfer& transfer, ferry_status status) noexcept;
    ferry_status step(Transfer& transfer) noexcept;
    ferry_status run_stage(Transfer& transfer);
    ferry_status move(Transfer& transfer);
    ferry_status issue_piece(Transfer& transfer, std::uint64_t& length);
    ferry_status issue_for_host(Transfer& transfer, std::uint64_t& length);
    ferry_status issue_native(Transfer& transfer, std::uint64_t& length);
    ferry_status issue_for_device(Transfer& transfer, std::uint64_t& length);
    ferry_status issue_in_region(Transfer& transfer, std::uint64_t& length);
    [[nodiscard]] ferry_status check_region(const Transfer::State& now) const;
    ferry_status copy_leg(StagedPiece& leg);
    ferry_status issue_leg(Transfer& transfer, std::uint64_t& length);
    ferry_status step(StagedPiece& leg, ferry_status status) noexcept;
    static void leg_resumed(Continuation& self, ferry_status status) noexcept;
    ferry_status issue_atomic(Transfer& transfer);
    ferry_status settle(Transfer& transfer);
    ferry_status settle_lane(Transfer& transfer, const Lane& lane);
    ferry_status read_probe(Transfer& transfer, const Lane& lane);
    bool register_local(Transfer& transfer);
    void enlist(Transfer& transfer, ferry_status status) noexcept;
    void resume(Transfer& first) noexcept;
    ferry_status conclude(Transfer& transfer) noexcept;

    support::Pool<Transfer> pool_;
    support::Pool<StagedPiece> legs_;
    std::array<std::uint32_t, 2> legs_under_way_{};  // as in Endpoint::legs
    std::vector<Transfer*> parked_;                  // those that wait for room
    std::vector<Transfer*> resuming_;
    Fallback* fallback_ = nullptr;
    const ferry_btl_key* probe_ = nullptr;
    EndpointTable& endpoints_;
    Scheduler& scheduler_;
    Outbox& outbox_;
    CompletionDispatcher& completions_;
    DeviceCopier& copier_;
    memory::Regions& regions_;
    memory::RegistrationCache& cache_;
    std::uint64_t stripe_from_;
    std::uint32_t worker_;
};

}  // namespace ferry::base
