// What the stages of a Transfer do. transfers.cpp has its life.
#include "base/messenger.hpp"
#include "base/transfers.hpp"

namespace ferry::base {
namespace {

using Kind = Transfer::Kind;
using Stage = Transfer::Stage;

ferry_btl_access access_of(Transfer& transfer, const Lane& lane, std::uint64_t length, std::uint32_t flags) {
    const Transfer::Rest& rest = transfer.now.rest;
    return {&transfer.key, transfer.key.module_data + lane.key_offset, rest.offset, rest.local, length,
            flags,         static_cast<Continuation*>(&transfer),      nullptr,     nullptr};
}

void use_local_key(ferry_btl_access& access, const ferry_btl_key& key, const Lane& lane) {
    access.local_key = &key;
    access.local_key_data = key.module_data + lane.contact->module->key_offset;
}

// The level to ask of the module for a put or a non-fetching atomic.
std::uint32_t level_for(Transfer::State& now, const Plan& plan) {
    // Without a flush to catch up later, every put must be remotely complete by itself.
    const bool by_module = plan.remote == FERRY_REMOTE_NATIVE && (now.remote || !plan.has_flush());
    now.unsettled = now.unsettled || !by_module;
    return by_module ? FERRY_COMPLETE_REMOTE : FERRY_COMPLETE_LOCAL;
}

// Takes note of a call that does a whole stage, and moves on unless it was refused.
ferry_status stage_issued(Transfer::State& now, ferry_status status, Stage next) {
    if (status == FERRY_RETRY || status < 0) {
        return status;
    }
    now.pieces += status == FERRY_POSTED ? 1 : 0;
    now.stage = next;
    return FERRY_DONE;
}

}  // namespace

// FERRY_DONE once the stage has issued all that it has to.
ferry_status Transfers::run_stage(Transfer& transfer) {
    Transfer::State& now = transfer.now;
    Link& link = *now.link;
    if (now.stage == Stage::queued) {
        if (link.transfers.first() != &transfer && !link.transfers.empty()) {
            return FERRY_POSTED;
        }
        if (const std::optional<Error> earlier = std::exchange(link.error_for_flush, std::nullopt)) {
            now.status_at_end = earlier->status();
            transfer.reason = earlier->what();
        }
        now.remote = true;
        now.unsettled = std::exchange(link.unsettled, false);
        now.stage = Stage::settling;
    }
    if (link.failure) [[unlikely]] {
        // A peer that has finished in good order has no more use for what was put there.
        const bool nothing_lost = now.kind == Kind::flush && link.backlog.empty() && (!now.unsettled || link.finished);
        now.unsettled = false;
        return stage_issued(now, nothing_lost ? FERRY_DONE : link.refuse(), Stage::finished);
    }
    switch (now.stage) {
        case Stage::moving: return move(transfer);
        case Stage::settling: return settle(transfer);
        case Stage::notifying:
            support::check(outbox_.insist(link, Tag{transfer.notice_handler}, transfer.notice));
            Messenger::count(link, transfer.notice.size());
            return stage_issued(now, FERRY_DONE, Stage::finished);
        case Stage::emptying_backlog: return stage_issued(now, Outbox::after_backlog(link, transfer), Stage::draining);
        default: {
            const auto drain = link.lane.operations->drain;
            return stage_issued(
                now, drain != nullptr ? drain(link.lane.endpoint, static_cast<Continuation*>(&transfer)) : FERRY_DONE,
                Stage::finished);
        }
    }
}

ferry_status Transfers::move(Transfer& transfer) {
    Transfer::State& now = transfer.now;
    Transfer::Rest& rest = now.rest;
    while (rest.size != 0) {
        std::uint64_t length = rest.size;
        const ferry_status status = now.kind == Kind::atomic ? issue_atomic(transfer) : issue_piece(transfer, length);
        if (status == FERRY_RETRY || status < 0) {
            return status;
        }
        now.touched = true;
        now.pieces += status == FERRY_POSTED ? 1 : 0;
        rest = {rest.offset + length, rest.local + length, rest.size - length};
        if (rest.size == 0 && transfer.blocks.strided()) [[unlikely]] {
            const std::uint64_t block = now.first.size;
            rest = {rest.offset - block, rest.local - block, 0};
            rest.size = transfer.blocks.advance(rest.offset, rest.local) ? block : 0;
        }
    }
    now.stage = now.has_notice || (now.remote && now.unsettled) ? Stage::settling : Stage::finished;
    return FERRY_DONE;
}

ferry_status Transfers::issue_piece(Transfer& transfer, std::uint64_t& length) {
    const Transfer::State& now = transfer.now;
    const Plan& plan = now.link->lane.plan();
    const Direction& direction = now.kind == Kind::put ? plan.put : plan.get;
    if (direction.reaches(transfer.key.memory_kind)) {
        const Direction::Stretch stretch =
            direction.first_stretch(transfer.key.address + now.rest.offset, now.rest.local, length);
        length = stretch.length;
        if (stretch.native) {
            const std::uint64_t piece = std::min(length, direction.limit);
            if (const ferry_status status = issue_native(transfer, direction, piece); status != FERRY_ERR_UNSUPPORTED) {
                length = piece;
                return status;
            }
        }
    }
    if (now.native_only) {
        return support::fail(FERRY_ERR_UNSUPPORTED, "the module cannot move this memory");
    }
    return fallback_->issue(transfer, length);
}

ferry_status Transfers::issue_native(Transfer& transfer, const Direction& direction, std::uint64_t length) {
    Transfer::State& now = transfer.now;
    const Lane& lane = now.link->lane;
    const bool is_put = now.kind == Kind::put;
    ferry_btl_access access = access_of(transfer, lane, length, is_put ? level_for(now, lane.plan()) : 0);
    if (length >= direction.registers_from) {
        if (!register_local(transfer, transfer.registration, is_put ? 0 : FERRY_BTL_ACCESS_LOCAL_WRITE)) {
            return FERRY_ERR_UNSUPPORTED;
        }
        use_local_key(access, transfer.registration->key, lane);
    }
    const ferry_status status = (is_put ? lane.operations->put : lane.operations->get)(lane.endpoint, &access);
    now.native_bytes += status == FERRY_DONE || status == FERRY_POSTED ? length : 0;
    return status;
}

bool Transfers::register_local(Transfer& transfer, memory::OwnedRegion& region, std::uint32_t access) {
    const std::span<std::byte> memory = transfer.local_memory();
    return region || support::guard([&] {
                         region.reset(&regions_.borrow(memory.data(), memory.size(), access, worker_));
                     }) == FERRY_DONE;
}

const ferry_btl_key* Transfers::lend(Transfer& transfer) {
    return register_local(transfer, transfer.loan,
                          transfer.now.kind == Kind::put ? FERRY_ACCESS_READ : FERRY_ACCESS_WRITE)
               ? &transfer.loan->key
               : nullptr;
}

ferry_status Transfers::issue_atomic(Transfer& transfer) {
    Transfer::State& now = transfer.now;
    const ferry_btl_key& key = transfer.key;
    Link& link = *now.link;
    const Lane* lane = key.atomic_domain != 0                   ? links_.atomic_lane(link, key)
                       : link.lane.plan().atomics_exclude_cpu() ? &link.lane
                                                                : nullptr;
    if (lane != nullptr && has(lane->plan().atomics, transfer.atomic) &&
        lane->plan().has_atomics(key.memory_kind, transfer.atomic.result != nullptr)) {
        const Plan& plan = lane->plan();
        // A value that comes back proves completion at once, and a flush covers only the link's main lane.
        const bool prefers_fetch = lane != &link.lane || !plan.has(FERRY_BTL_ATOMICS) || !plan.can_settle() ||
                                   (now.remote && plan.remote != FERRY_REMOTE_NATIVE);
        ferry_atomic_args atomic = transfer.atomic;
        if (atomic.result == nullptr && prefers_fetch && plan.has(FERRY_BTL_FETCHING_ATOMICS)) {
            atomic.result = &transfer.discarded;
        }
        const ferry_btl_access access =
            access_of(transfer, *lane, now.rest.size, atomic.result == nullptr ? level_for(now, plan) : 0);
        if (const ferry_status status = lane->operations->atomic(lane->endpoint, &access, &atomic);
            status != FERRY_ERR_UNSUPPORTED) {
            now.native_bytes = now.rest.size;
            now.tallies = now.tallies != nullptr ? lane->tallies : nullptr;
            return status;
        }
    }
    if (now.native_only) {
        return support::fail(FERRY_ERR_UNSUPPORTED, "the region's NIC does not have this atomic");
    }
    std::uint64_t length = now.rest.size;
    return fallback_->issue(transfer, length);
}

ferry_status Transfers::settle(Transfer& transfer) {
    Transfer::State& now = transfer.now;
    Link& link = *now.link;
    const Lane& lane = link.lane;
    const Stage next = now.kind == Kind::flush ? Stage::emptying_backlog
                       : now.has_notice        ? Stage::notifying
                                               : Stage::finished;
    if (!now.remote || !now.unsettled) {
        return stage_issued(now, FERRY_DONE, next);
    }

    ferry_status status = FERRY_DONE;
    if (lane.plan().remote == FERRY_REMOTE_BY_GET) {
        status = read_probe(transfer);
    } else if (lane.plan().remote == FERRY_REMOTE_BY_ACKNOWLEDGEMENT) {
        status = outbox_.request(link, Service::echo, 0, {.continuation = &transfer}, [](std::byte*) {});
    } else if (lane.plan().has_flush()) {
        status = lane.operations->flush(lane.endpoint, static_cast<Continuation*>(&transfer));
    }
    now.unsettled = status == FERRY_RETRY;
    return stage_issued(now, status, next);
}

ferry_status Transfers::read_probe(Transfer& transfer) {
    const Lane& lane = transfer.now.link->lane;
    const ferry_btl_key& key = transfer.now.link->route->address.probe.value();
    auto* const sink = reinterpret_cast<std::byte*>(probe_->address) + probe_stride * (worker_ + 1);
    ferry_btl_access access{&key, key.module_data + lane.key_offset,     0,       sink,   lane.plan().get.alignment,
                            0,    static_cast<Continuation*>(&transfer), nullptr, nullptr};
    use_local_key(access, *probe_, lane);
    return lane.operations->get(lane.endpoint, &access);
}

}  // namespace ferry::base
