// What the stages of a Transfer do.
#include <ferry/kit/memcheck.hpp>

#include "rma/emulation_initiator.hpp"
#include "rma/transfers.hpp"
#include "rma/wire.hpp"

namespace ferry::rma {
namespace {

using core::Lane;
using wireup::EndpointConfig;
using Kind = Transfer::Kind;
using Stage = Transfer::Stage;

void* token_of(Transfer& transfer) { return static_cast<core::Continuation*>(&transfer); }

ferry_btl_access access_of(Transfer& transfer, const Lane& lane, std::uint64_t length, std::uint32_t flags) {
    const Range& rest = transfer.state.rest;
    return {&transfer.key,
            transfer.key.module_data + lane.key_offset,
            rest.offset,
            rest.local,
            length,
            flags,
            token_of(transfer),
            nullptr,
            nullptr};
}

void use_local_key(ferry_btl_access& access, const ferry_btl_key& key, const Lane& lane) {
    access.local_key = &key;
    access.local_key_data = key.module_data + lane.module().key_offset;
}

// Each lane carries a share of the block in proportion to its bandwidth. Gives the stripe whose share comes next, or
// nothing for the main lane, and lowers `length` to what is left of that share.
std::optional<std::size_t> choose_stripe(const Transfer::State& state, std::uint64_t& length) {
    const Endpoint& endpoint = *state.endpoint;
    const EndpointConfig& config = endpoint.lane.config();
    // An acknowledgement travels by the main lane, and says nothing about the others.
    if (state.kind == Kind::put && config.remote == FERRY_REMOTE_BY_ACKNOWLEDGEMENT) {
        return std::nullopt;
    }
    const auto has_gpudirect = [](const Lane* lane) { return lane->config().has_gpudirect(); };
    if (state.device != nullptr && !std::ranges::all_of(endpoint.stripes, has_gpudirect)) {
        return std::nullopt;
    }
    const auto weight = [](const Lane& lane) { return std::max<double>(lane.capabilities().bandwidth, 1); };
    double total = weight(endpoint.lane);
    for (const Lane* lane : endpoint.stripes) {
        total += weight(*lane);
    }
    // Shares are measured in local addresses, and end at a multiple of every alignment.
    const auto here = reinterpret_cast<std::uintptr_t>(state.rest.local);
    const auto start = here + state.rest.size - state.first.size;
    const std::uint64_t alignment = std::max({config.put.alignment, config.get.alignment, std::uint64_t{64}});
    double before = 0;
    for (std::size_t index = 0; index < endpoint.stripes.size(); ++index) {
        before += weight(index == 0 ? endpoint.lane : *endpoint.stripes[index - 1]);
        const std::uintptr_t end = kit::round_up(
            start + 1 + static_cast<std::uint64_t>(static_cast<double>(state.first.size) * before / total), alignment);
        if (here < end) {
            length = std::min(length, end - here);
            return index == 0 ? std::nullopt : std::optional{index - 1};
        }
    }
    return endpoint.stripes.size() - 1;
}

// For a stage that takes one call: counts that call, and moves on unless it was refused.
ferry_status stage_issued(Transfer::State& state, ferry_status status, Stage next) {
    if (status == FERRY_RETRY || status < 0) {
        return status;
    }
    state.pieces += status == FERRY_POSTED ? 1 : 0;
    state.stage = next;
    return FERRY_DONE;
}

ferry_status issue_atomic(Transfer& transfer) {
    Transfer::State& state = transfer.state;
    const ferry_btl_key& key = transfer.key;
    Endpoint& endpoint = *state.endpoint;
    const Lane* const lane = key.atomic_domain != 0                               ? endpoint.atomic_lane(key)
                             : endpoint.lane.config().atomics_coherent_with_cpu() ? &endpoint.lane
                                                                                  : nullptr;
    if (lane != nullptr && lane->config().can_use(key) && wireup::has(lane->config().atomics, transfer.atomic) &&
        lane->config().has_atomics(key.memory_kind, transfer.atomic.result != nullptr)) {
        const EndpointConfig& config = lane->config();
        // A fetched value proves remote completion at once, and a flush covers only the main lane.
        const bool prefers_fetch = lane != &endpoint.lane || !config.has(FERRY_BTL_ATOMICS) ||
                                   !config.can_complete_remotely() ||
                                   (state.wants_remote && config.remote != FERRY_REMOTE_NATIVE);
        ferry_atomic_args atomic = transfer.atomic;
        if (atomic.result == nullptr && prefers_fetch && config.has(FERRY_BTL_FETCHING_ATOMICS)) {
            atomic.result = &transfer.discarded;
        }
        const ferry_btl_access access =
            access_of(transfer, *lane, state.rest.size, atomic.result == nullptr ? level_for(state, config) : 0);
        if (const ferry_status status = lane->operations->atomic(lane->btl_endpoint, &access, &atomic);
            status != FERRY_ERR_UNSUPPORTED) {
            state.native_bytes = state.rest.size;
            state.counters = state.counters != nullptr ? lane->counters : nullptr;
            return status;
        }
    }
    std::uint64_t length = state.rest.size;
    return state.for_peer ? support::fail(FERRY_ERR_UNSUPPORTED, "the region's NIC does not have this atomic")
                          : emulate_piece(transfer, length);
}

}  // namespace

// FERRY_DONE once the stage has issued all that it has to.
ferry_status Transfers::run_stage(Transfer& transfer) {
    Transfer::State& state = transfer.state;
    Endpoint& endpoint = *state.endpoint;
    if (state.stage == Stage::behind_others) {
        EndpointState& of_endpoint = state_of(endpoint);
        if (of_endpoint.transfers.first() != &transfer && !of_endpoint.transfers.empty()) {
            return FERRY_POSTED;
        }
        if (const std::optional<Error> earlier = std::exchange(of_endpoint.error_for_flush, std::nullopt)) {
            state.earlier_failure = earlier->status();
            transfer.reason = earlier->what();
        }
        state.wants_remote = true;
        state.needs_flush = std::exchange(endpoint.needs_flush, false);
        state.stage = Stage::completing_remotely;
    }
    if (state.stage == Stage::streaming) {
        return stream(transfer);
    }
    if (endpoint.has_failed()) [[unlikely]] {
        // A peer that has finished in good order has no more use for what was put there.
        const bool nothing_lost = state.kind == Kind::flush && endpoint.queued_messages() == 0 &&
                                  (!state.needs_flush || endpoint.peer_finished());
        state.needs_flush = false;
        return stage_issued(state, nothing_lost ? FERRY_DONE : endpoint.status(), Stage::finished);
    }
    if (endpoint.is_connecting() && state.kind != Kind::flush) [[unlikely]] {
        return FERRY_RETRY;
    }
    switch (state.stage) {
        case Stage::moving: return move(transfer);
        case Stage::completing_remotely: return complete_remotely(transfer);
        case Stage::notifying:
            support::check(endpoint.send_or_queue(transfer.notice_header, transfer.notice));
            if (state.parent == nullptr) {
                endpoint.count_message(transfer.notice.size());
            }
            return stage_issued(state, FERRY_DONE, Stage::finished);
        case Stage::behind_messages:
            return stage_issued(state, endpoint.after_queued_messages(transfer), Stage::draining);
        default: {
            const auto drain = endpoint.is_connecting() ? nullptr : endpoint.lane.operations->drain;
            return stage_issued(state,
                                drain != nullptr ? drain(endpoint.lane.btl_endpoint, token_of(transfer)) : FERRY_DONE,
                                Stage::finished);
        }
    }
}

// ---- Moving ----

// It runs twice for a get that is streamed. What the stream has left is moved in the next stage.
ferry_status Transfers::stream(Transfer& transfer) {
    Transfer::State& state = transfer.state;
    std::unique_ptr<GetStream>& stream = state_of(*state.endpoint).get_stream;
    if (!stream) {
        stream = std::make_unique<GetStream>(*state.endpoint);
    }
    streams_.reserve(streams_.size() + 1);
    if (const bool has_streamed = state.issued; has_streamed || !stream->start(transfer)) {
        state.stage = state.rest.size != 0 ? Stage::moving : Stage::finished;
        return FERRY_DONE;
    }
    if (!stream->is_polled()) {
        stream->set_polled(true);
        streams_.push_back(stream.get());
    }
    worker_.poll_later();
    state.issued = true;
    ++state.pieces;
    return FERRY_POSTED;
}

ferry_status Transfers::move(Transfer& transfer) {
    Transfer::State& state = transfer.state;
    Range& rest = state.rest;
    while (rest.size != 0) {
        std::uint64_t length = rest.size;
        const ferry_status status = state.kind == Kind::atomic   ? issue_atomic(transfer)
                                    : state.region_stamp != 0    ? issue_in_region(transfer, length)
                                    : transfer.involves_device() ? issue_for_device(transfer, length)
                                    : transfer.blocks.strided()  ? issue_blocks(transfer, length)
                                                                 : issue_for_host(transfer, length);
        if (status == FERRY_RETRY || status < 0) {
            return status;
        }
        state.issued = true;
        state.pieces += status == FERRY_POSTED ? 1 : 0;
        rest = {rest.offset + length, rest.local + length, rest.size - length};
        if (rest.size == 0 && transfer.blocks.strided()) [[unlikely]] {
            const std::uint64_t block = state.first.size;
            rest = {rest.offset - block, rest.local - block, 0};
            rest.size = transfer.blocks.advance(rest.offset, rest.local) ? block : 0;
        }
    }
    state.stage = state.has_notice || state.stripes_to_flush != 0 || (state.wants_remote && state.needs_flush)
                      ? Stage::completing_remotely
                      : Stage::finished;
    return FERRY_DONE;
}

// This and its kin issue one piece from the start of the transfer's rest, and lower `length` to its size.
ferry_status Transfers::issue_for_host(Transfer& transfer, std::uint64_t& length) {
    const Transfer::State& state = transfer.state;
    const Lane& lane = state.endpoint->lane;
    if (transfer.is_native_from_host() && !state.unregistrable) {
        const auto piece =
            transfer.limits(lane).first_piece(transfer.key.address + state.rest.offset, state.rest.local, length);
        length = piece.length;
        if (const ferry_status status = piece.native ? issue_native(transfer, length) : FERRY_ERR_UNSUPPORTED;
            status != FERRY_ERR_UNSUPPORTED) {
            return status;
        }
        length = piece.length;
    }
    return state.for_peer ? support::fail(FERRY_ERR_UNSUPPORTED, "the module cannot move this memory")
                          : emulate_piece(transfer, length);
}

ferry_status Transfers::issue_native(Transfer& transfer, std::uint64_t& length) {
    Transfer::State& state = transfer.state;
    const bool is_put = state.kind == Kind::put;
    const std::optional<std::size_t> stripe = state.first.size >= stripe_from_ && !state.endpoint->stripes.empty()
                                                  ? choose_stripe(state, length)
                                                  : std::nullopt;
    const Lane& lane = stripe ? *state.endpoint->stripes[*stripe] : state.endpoint->lane;
    length = std::min(length, transfer.limits(lane).limit);
    std::uint32_t level = FERRY_COMPLETE_LOCAL;
    if (is_put && !stripe) {
        level = level_for(state, lane.config());
    } else if (is_put && lane.config().remote == FERRY_REMOTE_NATIVE) {
        level = FERRY_COMPLETE_REMOTE;
    } else if (is_put) {
        state.stripes_to_flush |= static_cast<std::uint16_t>(1U << *stripe);
    }
    ferry_btl_access access = access_of(transfer, lane, length, level);
    // With no token, a module that copies at once may not post; see issue_in_region().
    access.token = state.region_stamp == 0 || state.device != nullptr ? access.token : nullptr;
    if (state.device != nullptr ? lane.config().has_gpudirect() : length >= transfer.limits(lane).registers_from) {
        if (!register_local(transfer)) {
            return FERRY_ERR_UNSUPPORTED;
        }
        use_local_key(access, transfer.registration->key, lane);
    }
    const ferry_status status = (is_put ? lane.operations->put : lane.operations->get)(lane.btl_endpoint, &access);
    if (status != FERRY_DONE && status != FERRY_POSTED) {
        return status;
    }
    if (!is_put && state.device == nullptr) {
        kit::mark_defined(access.local, length);
    }
    if (!stripe) {
        state.native_bytes += length;
    } else if (state.counters != nullptr) {
        (is_put ? lane.counters->puts : lane.counters->gets).native.bytes += length;
    }
    return status;
}

bool Transfers::register_local(Transfer& transfer) {
    const std::uint32_t access = transfer.state.kind == Kind::put ? 0 : FERRY_BTL_ACCESS_LOCAL_WRITE;
    const auto acquire = [&] {
        const core::ContextResources& resources = worker_.resources;
        transfer.registration =
            transfer.state.device != nullptr
                ? resources.cache.acquire(resources.accelerators, transfer.local_memory(), access, worker_.index)
                : resources.cache.acquire(transfer.local_memory(), access, worker_.index);
    };
    transfer.state.unregistrable = !transfer.registration && support::guard(acquire) != FERRY_DONE;
    return !transfer.state.unregistrable;
}

// ---- Remote completion ----

ferry_status Transfers::complete_remotely(Transfer& transfer) {
    Transfer::State& state = transfer.state;
    const Endpoint& endpoint = *state.endpoint;
    // A later flush or notice covers only the main lane, so the stripes are always flushed here.
    while (state.stripes_to_flush != 0) {
        const ferry_status status =
            flush_lane(transfer, *endpoint.stripes[static_cast<std::size_t>(std::countr_zero(state.stripes_to_flush))]);
        if (status == FERRY_RETRY || status < 0) {
            return status;
        }
        state.pieces += status == FERRY_POSTED ? 1 : 0;
        state.stripes_to_flush &= static_cast<std::uint16_t>(state.stripes_to_flush - 1);
    }
    const Stage next = state.kind == Kind::flush ? Stage::behind_messages
                       : state.has_notice        ? Stage::notifying
                                                 : Stage::finished;
    if (!state.wants_remote || !state.needs_flush) {
        return stage_issued(state, FERRY_DONE, next);
    }
    const ferry_status status = flush_lane(transfer, endpoint.lane);
    state.needs_flush = status == FERRY_RETRY;
    return stage_issued(state, status, next);
}

// Makes the lane's puts remotely complete, in the way that its module allows.
ferry_status Transfers::flush_lane(Transfer& transfer, const Lane& lane) {
    Endpoint& endpoint = *transfer.state.endpoint;
    if (lane.config().remote == FERRY_REMOTE_BY_GET) {
        const ferry_btl_key& flush_target = endpoint.route->address.flush_target.value();
        auto* const sink =
            reinterpret_cast<std::byte*>(flush_target_->address) + flush_target_stride * (worker_.index + 1);
        ferry_btl_access access{&flush_target,
                                flush_target.module_data + lane.key_offset,
                                0,
                                sink,
                                lane.config().get.alignment,
                                0,
                                token_of(transfer),
                                nullptr,
                                nullptr};
        use_local_key(access, *flush_target_, lane);
        return lane.operations->get(lane.btl_endpoint, &access);
    }
    if (lane.config().remote == FERRY_REMOTE_BY_ACKNOWLEDGEMENT) {
        transfer.state.awaits = core::Resource::request_room;
        return endpoint.request(Service::echo, {}, {.continuation = &transfer});
    }
    return lane.config().has_flush() ? lane.operations->flush(lane.btl_endpoint, token_of(transfer)) : FERRY_DONE;
}

}  // namespace ferry::rma
