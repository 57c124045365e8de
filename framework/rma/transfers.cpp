// The life of a Transfer. transfer_steps.cpp has what its stages do.
#include "rma/transfers.hpp"

namespace ferry::base {
namespace {

using Kind = Transfer::Kind;
using Stage = Transfer::Stage;

[[gnu::always_inline]] inline void count(const Transfer::State& now) {
    if (now.counters == nullptr) {
        return;
    }
    TransferCounters& counters = now.kind == Kind::put   ? now.counters->puts
                                 : now.kind == Kind::get ? now.counters->gets
                                                         : now.counters->atomics;
    if (now.device_path != DevicePath::none) [[unlikely]] {
        counters.device.add(now.device_path, now.native_bytes + now.emulated_bytes);
        if (now.device_report != nullptr) {
            *now.device_report = std::max(*now.device_report, now.device_path);
        }
        return;
    }
    if (now.native_bytes != 0) {
        counters.native.add(now.native_bytes);
    }
    if (now.emulated_bytes != 0) {
        counters.emulated.add(now.emulated_bytes);
    }
    counters.staged_bytes += now.staged_bytes;
}

}  // namespace

ferry_status Transfers::start(Transfer& transfer) noexcept {
    const ferry_status status = step(transfer);
    if (status == FERRY_DONE) {
        return conclude(transfer);
    }
    if (status == FERRY_RETRY && !transfer.now.touched && transfer.now.parent == nullptr) {
        discard(transfer);
        return FERRY_RETRY;
    }
    CompletionDispatcher::begin(transfer.now.completion);
    transfer.now.posted = true;
    transfer.now.endpoint->transfers.push_back(transfer);
    enlist(transfer, status);
    return FERRY_POSTED;
}

void Transfers::adopt(Kind kind, Endpoint& endpoint, const ferry_btl_access& access, ferry_completion* completion,
                      ferry_path path) noexcept {
    Transfer& transfer = create(kind, &endpoint, {access.offset, static_cast<std::byte*>(access.local), access.size});
    Transfer::State& now = transfer.now;
    transfer.resume = only_piece_finished;
    transfer.key.size = access.key->size;  // all that explain() needs
    now.stage = Stage::finished;
    now.pieces = 1;
    now.posted = true;
    now.unsettled = kind != Kind::get && path == FERRY_PATH_NATIVE;
    now.completion = completion;
    now.counters = endpoint.lane.counters;
    (path == FERRY_PATH_NATIVE ? now.native_bytes : now.emulated_bytes) = access.size;
    now.staged_bytes = kind != Kind::atomic ? now.emulated_bytes : 0;
    CompletionDispatcher::begin(completion);
    endpoint.transfers.push_back(transfer);
}

// FERRY_DONE when it has ended, FERRY_POSTED while pieces are in flight, and FERRY_RETRY while it needs room.
ferry_status Transfers::step(Transfer& transfer) noexcept {
    Transfer::State& now = transfer.now;
    while (now.pieces == 0 || (now.stage == Stage::moving && now.status >= 0 && !now.must_restart)) {
        if (now.must_restart) [[unlikely]] {
            now.must_restart = false;
            now.stage = Stage::moving;
            now.rest = now.first;
            now.native_bytes = now.emulated_bytes = now.staged_bytes = 0;
            transfer.blocks.rewind();
        }
        if (now.status < 0 || now.stage == Stage::finished) {
            return FERRY_DONE;
        }
        const ferry_status status = support::guard([&] { return run_stage(transfer); });
        if (status < 0) [[unlikely]] {
            record(transfer, status);
        } else if (status != FERRY_DONE) {
            return status;
        }
    }
    return FERRY_POSTED;
}

void Transfers::record(Transfer& transfer, ferry_status status) noexcept {
    Transfer::State& now = transfer.now;
    if (transfer.loan && (status == FERRY_ERR_UNSUPPORTED || status == FERRY_ERR_RESOURCE) &&
        (!now.unassisted || now.must_restart)) {
        // Puts and gets may be repeated, so the whole goes again as messages.
        now.unassisted = now.must_restart = true;
    } else if (now.status >= 0) {
        now.status = status;
        support::guard([&] { transfer.reason = support::last_error(); });
    }
}

void Transfers::enlist(Transfer& transfer, ferry_status status) noexcept {
    if (status == FERRY_RETRY) {
        const ferry_status kept = support::guard([&] { parked_.push_back(&transfer); });
        scheduler_.due = true;
        transfer.now.parked = kept == FERRY_DONE;
        if (kept < 0) {
            endpoints_.set_failed(*transfer.now.endpoint, kept);
        }
    }
}

void Transfers::piece_finished(Continuation& self, ferry_status status) noexcept {
    auto& transfer = static_cast<Transfer&>(self);
    if (status < 0) [[unlikely]] {
        Transfer::State& now = transfer.now;
        // Whether anything is lost depends on how the peer has ended, which its module tells after the completions.
        if (status == FERRY_ERR_PEER_FAILED && now.kind == Kind::flush && now.stage == Stage::emptying_backlog &&
            !std::exchange(now.doubted, true)) {
            now.unsettled = true;
            now.stage = Stage::settling;
            transfer.owner->enlist(transfer, FERRY_RETRY);
        } else {
            record(transfer, status);
        }
    }
    if (--transfer.now.pieces == 0 && !transfer.now.parked) {
        transfer.owner->resume(transfer);
    }
}

// What resume() comes to for a lone operation of the user's that went well.
void Transfers::only_piece_finished(Continuation& self, ferry_status status) noexcept {
    auto& transfer = static_cast<Transfer&>(self);
    const Transfer::State& now = transfer.now;
    if (status < 0 || now.parent != nullptr || transfer.hook.next != nullptr) [[unlikely]] {
        piece_finished(self, status);
        return;
    }
    now.endpoint->transfers.remove(transfer);
    now.endpoint->unsettled = now.endpoint->unsettled || now.unsettled;
    count(now);
    transfer.owner->pool_.give_back(transfer);
    transfer.owner->completions_.finish(now.completion, now.endpoint->peer, status);
}

void Transfers::resume(Transfer& first) noexcept {
    for (Transfer* transfer = &first; transfer != nullptr;) {
        if (const ferry_status status = step(*transfer); status != FERRY_DONE) {
            enlist(*transfer, status);
            return;
        }
        Endpoint* const endpoint = transfer->now.endpoint;
        ferry_completion* const completion = transfer->now.completion;
        Continuation* const parent = transfer->now.parent;
        const bool was_oldest = endpoint != nullptr && endpoint->transfers.first() == transfer;
        if (endpoint != nullptr) {
            endpoint->transfers.remove(*transfer);
        }
        Transfer* const next = was_oldest ? endpoint->transfers.first() : nullptr;

        const ferry_status status = conclude(*transfer);
        if (parent != nullptr) {
            parent->resume(*parent, status);
        } else {
            completions_.finish(completion, endpoint != nullptr ? endpoint->peer : ferry_peer{}, status);
        }
        // A flush begins when all before it have ended.
        transfer = next != nullptr && next->now.stage == Stage::queued ? next : nullptr;
    }
}

ferry_status Transfers::conclude(Transfer& transfer) noexcept {
    const Transfer::State& now = transfer.now;
    const ferry_status status = now.status < 0 ? now.status : now.status_at_end;
    // What was put for a peer, that peer has seen complete.
    if (now.unsettled && !now.native_only && now.endpoint != nullptr) {
        now.endpoint->unsettled = true;
    }
    if (status >= 0) [[likely]] {
        count(now);
    } else {
        support::set_last_error(transfer.reason);
        if (now.endpoint != nullptr) {
            explain(status, now.kind, *now.endpoint, transfer.key, now.first.offset, now.first.size);
        }
        if (now.endpoint != nullptr && now.completion == nullptr && now.parent == nullptr && now.posted &&
            !now.endpoint->error_for_flush) {
            support::guard([&] { now.endpoint->error_for_flush.emplace(status, support::last_error()); });
        }
    }
    discard(transfer);
    return status;
}

int Transfers::resume_parked() {
    int events = 0;
    std::swap(parked_, resuming_);
    for (Transfer* transfer : resuming_) {
        const auto position = [&] {
            return std::tuple{transfer->now.parked, transfer->now.stage, transfer->now.rest.offset,
                              transfer->now.rest.local};
        };
        const auto before = position();
        transfer->now.parked = false;
        resume(*transfer);
        events += position() != before ? 1 : 0;
    }
    resuming_.clear();
    return events;
}

bool Transfers::needs_flush(const Endpoint& endpoint) {
    return endpoint.unsettled || endpoint.error_for_flush || !endpoint.transfers.empty() || !endpoint.backlog.empty() ||
           (!endpoint.failure && !endpoint.connecting && endpoint.lane.operations->drain != nullptr);
}

ferry_status Transfers::flush(std::span<Endpoint* const> endpoints, ferry_completion* completion) {
    Transfer& group = create(Kind::flush_group, nullptr);
    group.now.stage = Stage::finished;
    group.now.completion = completion;
    for (Endpoint* endpoint : endpoints) {
        const ferry_status status = support::guard([&] {
            Transfer& member = create(Kind::flush, endpoint);
            member.now.stage = Stage::queued;
            member.now.parent = &group;
            return start(member);
        });
        if (status == FERRY_POSTED) {
            ++group.now.pieces;
        } else if (status < 0) {
            record(group, status);
        }
    }
    if (group.now.pieces == 0) {
        return conclude(group);
    }
    CompletionDispatcher::begin(completion);
    return FERRY_POSTED;
}

void Transfers::disown(Endpoint& endpoint) {
    for (Transfer* transfer = endpoint.transfers.first(); transfer != nullptr; transfer = transfer->hook.next) {
        transfer->now.device_report = nullptr;
        Continuation* const parent = std::exchange(transfer->now.parent, &nobody);
        if (parent != nullptr) {
            parent->resume(*parent, endpoint.refuse());
        } else {
            completions_.finish(transfer->now.completion, endpoint.peer, endpoint.refuse());
        }
    }
}

}  // namespace ferry::base
