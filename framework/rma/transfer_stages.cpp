// What the stages of a Transfer do. transfers.cpp has its life.
#include <bit>

#include <ferry/kit/memcheck.hpp>

#include "am/sender.hpp"
#include "rma/transfers.hpp"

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
std::uint32_t level_for(Transfer::State& now, const EndpointConfig& config) {
    // Without a flush to catch up later, every put must be remotely complete by itself.
    const bool by_module = config.remote == FERRY_REMOTE_NATIVE && (now.remote || !config.has_flush());
    now.unsettled = now.unsettled || !by_module;
    return by_module ? FERRY_COMPLETE_REMOTE : FERRY_COMPLETE_LOCAL;
}

// Each lane has a run of the block, in proportion to its bandwidth. Gives the stripe whose run comes next, or nothing
// for the main lane, and lowers `length` to what is left of that run.
std::optional<std::size_t> choose_stripe(const Transfer::State& now, std::uint64_t& length) {
    const Endpoint& endpoint = *now.endpoint;
    // An acknowledgement travels by the main lane, and says nothing of the others.
    if (now.kind == Kind::put && endpoint.lane.config().remote == FERRY_REMOTE_BY_ACKNOWLEDGEMENT) {
        return std::nullopt;
    }
    const auto weight = [](const Lane& lane) { return std::max<double>(lane.config().capabilities.bandwidth, 1); };
    double total = weight(endpoint.lane);
    for (const Lane* lane : endpoint.stripes) {
        total += weight(*lane);
    }
    // Counted in memory from the block's start, and cut at a multiple of every alignment.
    const auto start = reinterpret_cast<std::uintptr_t>(now.rest.local) + now.rest.size - now.first.size;
    const auto here = reinterpret_cast<std::uintptr_t>(now.rest.local);
    const std::uint64_t alignment =
        std::max({endpoint.lane.config().put.alignment, endpoint.lane.config().get.alignment, std::uint64_t{64}});
    double before = 0;
    for (std::size_t index = 0; index < endpoint.stripes.size(); ++index) {
        before += weight(index == 0 ? endpoint.lane : *endpoint.stripes[index - 1]);
        const std::uintptr_t end = kit::round_up(
            start + 1 + static_cast<std::uint64_t>(static_cast<double>(now.first.size) * before / total), alignment);
        if (here < end) {
            length = std::min(length, end - here);
            return index == 0 ? std::nullopt : std::optional{index - 1};
        }
    }
    return endpoint.stripes.size() - 1;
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
    Endpoint& endpoint = *now.endpoint;
    if (now.stage == Stage::queued) {
        if (endpoint.transfers.first() != &transfer && !endpoint.transfers.empty()) {
            return FERRY_POSTED;
        }
        if (const std::optional<Error> earlier = std::exchange(endpoint.error_for_flush, std::nullopt)) {
            now.status_at_end = earlier->status();
            transfer.reason = earlier->what();
        }
        now.remote = true;
        now.unsettled = std::exchange(endpoint.unsettled, false);
        now.stage = Stage::settling;
    }
    if (endpoint.failure) [[unlikely]] {
        // A peer that has finished in good order has no more use for what was put there.
        const bool nothing_lost =
            now.kind == Kind::flush && endpoint.backlog.empty() && (!now.unsettled || endpoint.finished);
        now.unsettled = false;
        return stage_issued(now, nothing_lost ? FERRY_DONE : endpoint.refuse(), Stage::finished);
    }
    if (endpoint.connecting && now.kind != Kind::flush) [[unlikely]] {
        return FERRY_RETRY;
    }
    switch (now.stage) {
        case Stage::moving: return move(transfer);
        case Stage::settling: return settle(transfer);
        case Stage::notifying:
            support::check(outbox_.send_or_queue(endpoint, Header{transfer.notice_handler}, transfer.notice));
            Messenger::count(endpoint, transfer.notice.size());
            return stage_issued(now, FERRY_DONE, Stage::finished);
        case Stage::emptying_backlog:
            return stage_issued(now, Outbox::after_backlog(endpoint, transfer), Stage::draining);
        default: {
            const auto drain = endpoint.connecting ? nullptr : endpoint.lane.operations->drain;
            return stage_issued(now,
                                drain != nullptr
                                    ? drain(endpoint.lane.btl_endpoint, static_cast<Continuation*>(&transfer))
                                    : FERRY_DONE,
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
    now.stage = now.has_notice || now.unsettled_stripes != 0 || (now.remote && now.unsettled) ? Stage::settling
                                                                                              : Stage::finished;
    return FERRY_DONE;
}

ferry_status Transfers::issue_piece(Transfer& transfer, std::uint64_t& length) {
    if (transfer.now.region_stamp != 0) [[unlikely]] {
        return issue_in_region(transfer, length);
    }
    return transfer.involves_device() ? issue_for_device(transfer, length) : issue_for_host(transfer, length);
}

ferry_status Transfers::issue_for_host(Transfer& transfer, std::uint64_t& length) {
    const Transfer::State& now = transfer.now;
    const EndpointConfig& config = now.endpoint->lane.config();
    const TransferLimits& direction = now.kind == Kind::put ? config.put : config.get;
    if (direction.reaches(transfer.key.memory_kind) && config.can_use(transfer.key) && !now.unregistrable) {
        const TransferLimits::Stretch stretch =
            direction.first_stretch(transfer.key.address + now.rest.offset, now.rest.local, length);
        length = stretch.length;
        if (stretch.native) {
            std::uint64_t piece = length;
            if (const ferry_status status = issue_native(transfer, piece); status != FERRY_ERR_UNSUPPORTED) {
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

ferry_status Transfers::issue_native(Transfer& transfer, std::uint64_t& length) {
    Transfer::State& now = transfer.now;
    const bool is_put = now.kind == Kind::put;
    const std::optional<std::size_t> stripe =
        now.first.size >= stripe_from_ && !now.endpoint->stripes.empty() ? choose_stripe(now, length) : std::nullopt;
    const Lane& lane = stripe ? *now.endpoint->stripes[*stripe] : now.endpoint->lane;
    const TransferLimits& direction = is_put ? lane.config().put : lane.config().get;
    length = std::min(length, direction.limit);

    std::uint32_t level = FERRY_COMPLETE_LOCAL;
    if (is_put && !stripe) {
        level = level_for(now, lane.config());
    } else if (is_put && lane.config().remote == FERRY_REMOTE_NATIVE) {
        level = FERRY_COMPLETE_REMOTE;
    } else if (is_put) {
        now.unsettled_stripes |= static_cast<std::uint16_t>(1U << *stripe);
    }
    ferry_btl_access access = access_of(transfer, lane, length, level);
    access.token = now.region_stamp == 0 ? access.token : nullptr;
    if (length >= direction.registers_from && now.device == nullptr) {
        if (!register_local(transfer)) {
            return FERRY_ERR_UNSUPPORTED;
        }
        use_local_key(access, transfer.registration->key, lane);
    }
    const ferry_status status = (is_put ? lane.operations->put : lane.operations->get)(lane.btl_endpoint, &access);
    if (status != FERRY_DONE && status != FERRY_POSTED) {
        return status;
    }
    if (!is_put && now.device == nullptr) {
        kit::mark_defined(access.local, length);
    }
    if (!stripe) {
        now.native_bytes += length;
    } else if (now.counters != nullptr) {
        (is_put ? lane.counters->puts : lane.counters->gets).native.bytes += length;
    }
    return status;
}

bool Transfers::register_local(Transfer& transfer) {
    const std::uint32_t access = transfer.now.kind == Kind::put ? 0 : FERRY_BTL_ACCESS_LOCAL_WRITE;
    transfer.now.unregistrable =
        !transfer.registration && support::guard([&] {
                                      transfer.registration = cache_.acquire(transfer.local_memory(), access, worker_);
                                  }) != FERRY_DONE;
    return !transfer.now.unregistrable;
}

// Never from the cache, where it would stay open to peers.
const ferry_btl_key* Transfers::lend(Transfer& transfer) {
    const std::span<std::byte> memory = transfer.local_memory();
    const std::uint32_t access = transfer.now.kind == Kind::put ? FERRY_ACCESS_READ : FERRY_ACCESS_WRITE;
    if (!transfer.loan && !transfer.now.unregistrable) {
        support::guard([&] { transfer.loan.reset(&regions_.borrow(memory.data(), memory.size(), access, worker_)); });
    }
    return transfer.loan ? &transfer.loan->key : nullptr;
}

ferry_status Transfers::issue_atomic(Transfer& transfer) {
    Transfer::State& now = transfer.now;
    const ferry_btl_key& key = transfer.key;
    Endpoint& endpoint = *now.endpoint;
    const Lane* lane = key.atomic_domain != 0                         ? endpoints_.atomic_lane(endpoint, key)
                       : endpoint.lane.config().atomics_exclude_cpu() ? &endpoint.lane
                                                                      : nullptr;
    if (lane != nullptr && lane->config().can_use(key) && has(lane->config().atomics, transfer.atomic) &&
        lane->config().has_atomics(key.memory_kind, transfer.atomic.result != nullptr)) {
        const EndpointConfig& config = lane->config();
        // A value that comes back proves completion at once, and a flush covers only the endpoint's main lane.
        const bool prefers_fetch = lane != &endpoint.lane || !config.has(FERRY_BTL_ATOMICS) ||
                                   !config.can_complete_remotely() ||
                                   (now.remote && config.remote != FERRY_REMOTE_NATIVE);
        ferry_atomic_args atomic = transfer.atomic;
        if (atomic.result == nullptr && prefers_fetch && config.has(FERRY_BTL_FETCHING_ATOMICS)) {
            atomic.result = &transfer.discarded;
        }
        const ferry_btl_access access =
            access_of(transfer, *lane, now.rest.size, atomic.result == nullptr ? level_for(now, config) : 0);
        if (const ferry_status status = lane->operations->atomic(lane->btl_endpoint, &access, &atomic);
            status != FERRY_ERR_UNSUPPORTED) {
            now.native_bytes = now.rest.size;
            now.counters = now.counters != nullptr ? lane->counters : nullptr;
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
    Endpoint& endpoint = *now.endpoint;
    // Neither a flush nor a notice waits for the other rails, so what went by them is settled at once.
    while (now.unsettled_stripes != 0) {
        const ferry_status status =
            settle_lane(transfer, *endpoint.stripes[static_cast<std::size_t>(std::countr_zero(now.unsettled_stripes))]);
        if (status == FERRY_RETRY || status < 0) {
            return status;
        }
        now.pieces += status == FERRY_POSTED ? 1 : 0;
        now.unsettled_stripes &= static_cast<std::uint16_t>(now.unsettled_stripes - 1);
    }
    const Stage next = now.kind == Kind::flush ? Stage::emptying_backlog
                       : now.has_notice        ? Stage::notifying
                                               : Stage::finished;
    if (!now.remote || !now.unsettled) {
        return stage_issued(now, FERRY_DONE, next);
    }
    const ferry_status status = settle_lane(transfer, endpoint.lane);
    now.unsettled = status == FERRY_RETRY;
    return stage_issued(now, status, next);
}

ferry_status Transfers::settle_lane(Transfer& transfer, const Lane& lane) {
    if (lane.config().remote == FERRY_REMOTE_BY_GET) {
        return read_probe(transfer, lane);
    }
    if (lane.config().remote == FERRY_REMOTE_BY_ACKNOWLEDGEMENT) {
        return outbox_.request(*transfer.now.endpoint, Service::echo, 0, {.continuation = &transfer},
                               [](std::byte*) {});
    }
    return lane.config().has_flush() ? lane.operations->flush(lane.btl_endpoint, static_cast<Continuation*>(&transfer))
                                     : FERRY_DONE;
}

ferry_status Transfers::read_probe(Transfer& transfer, const Lane& lane) {
    const ferry_btl_key& key = transfer.now.endpoint->route->address.probe.value();
    auto* const sink = reinterpret_cast<std::byte*>(probe_->address) + probe_stride * (worker_ + 1);
    ferry_btl_access access{&key, key.module_data + lane.key_offset,     0,       sink,   lane.config().get.alignment,
                            0,    static_cast<Continuation*>(&transfer), nullptr, nullptr};
    use_local_key(access, *probe_, lane);
    return lane.operations->get(lane.btl_endpoint, &access);
}

}  // namespace ferry::base
