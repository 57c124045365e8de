// The life of a Transfer, from its start to its completion.
#include "rma/transfers.hpp"

namespace ferry::rma {
namespace {

using Kind = Transfer::Kind;
using Stage = Transfer::Stage;

[[gnu::always_inline]] inline void count(const Transfer::State& state) {
    if (state.counters == nullptr) {
        return;
    }
    core::TransferCounters& counters = state.kind == Kind::put   ? state.counters->puts
                                       : state.kind == Kind::get ? state.counters->gets
                                                                 : state.counters->atomics;
    if (state.device_path != DevicePath::none) [[unlikely]] {
        counters.device.add(state.device_path, state.native_bytes + state.emulated_bytes);
        if (state.data_path != nullptr) {
            state.data_path->device_path = std::max(state.data_path->device_path, state.device_path);
        }
        return;
    }
    if (state.native_bytes != 0) {
        counters.native.add(state.native_bytes);
    }
    if (state.emulated_bytes != 0) {
        counters.emulated.add(state.emulated_bytes);
    }
    counters.emulated.staged_bytes += state.staged_bytes;
}

bool has_anything_to_flush(const Endpoint& endpoint) {
    const EndpointState& of_endpoint = state_of(endpoint);
    return endpoint.needs_flush || of_endpoint.error_for_flush || !of_endpoint.transfers.empty() ||
           endpoint.queued_messages() != 0 ||
           (!endpoint.has_failed() && !endpoint.is_connecting() && !endpoint.has_sent_only_hello() &&
            endpoint.lane.operations->drain != nullptr);
}

}  // namespace

Transfers::Transfers(core::Worker& worker, device::Staging& staging)
    : worker_{worker},
      staging_{staging},
      regions_{worker.resources.regions},
      stripe_from_{worker.resources.settings.stripe_from != 0 ? worker.resources.settings.stripe_from : UINT64_MAX} {
    worker.add_layer(*this);
}

// ---- Starting ----

// Null if it must be registered and cannot be.
Transfer* Transfers::create(Kind kind, const ProtocolTransfer& wanted) {
    Transfer& transfer = create(kind, wanted.endpoint, wanted.key, wanted.range, wanted.device);
    transfer.state.parent = &wanted.next;
    transfer.state.data_path = &wanted.data_path;
    transfer.state.counters = wanted.endpoint.lane.counters;
    if (wanted.row.count > 1) [[unlikely]] {
        transfer.set_row(wanted.row);
    }
    const wireup::TransferLimits& limits = transfer.limits(wanted.endpoint.lane);
    if (wanted.must_register && !transfer.involves_device() &&
        std::min(wanted.range.size, limits.limit) >= limits.registers_from && !register_local(transfer)) {
        give_back(transfer);
        return nullptr;
    }
    return &transfer;
}

ferry_status Transfers::get(const ProtocolTransfer& get) {
    Transfer* const transfer = create(Kind::get, get);
    return transfer != nullptr ? start(*transfer) : FERRY_RETRY;
}

ferry_status Transfers::put_notify(const ProtocolTransfer& put, std::optional<Notice> notice) {
    Transfer* const transfer = create(Kind::put, put);
    return transfer != nullptr ? put_notify(*transfer, notice) : FERRY_RETRY;
}

ferry_status Transfers::put_notify(Transfer& transfer, std::optional<Notice> notice) noexcept {
    transfer.state.wants_remote = !transfer.state.endpoint->lane.config().messages_follow_puts();
    if (notice) {
        transfer.state.has_notice = true;
        transfer.notice_header = notice->header;
        if (const ferry_status status =
                support::guard([&] { transfer.notice.assign(notice->data.begin(), notice->data.end()); });
            status < 0) {
            give_back(transfer);
            return status;
        }
    }
    return start(transfer);
}

ferry_status Transfers::start(Transfer& transfer) noexcept {
    if (transfer.state.kind == Kind::get && GetStream::applies_to(transfer)) {
        transfer.state.stage = Stage::streaming;
    }
    const ferry_status status = step(transfer);
    if (status == FERRY_DONE) {
        return conclude(transfer);
    }
    if (status == FERRY_RETRY && !transfer.state.issued && transfer.state.parent == nullptr) {
        give_back(transfer);
        return FERRY_RETRY;
    }
    core::add_pending(transfer.state.completion);
    transfer.state.posted = true;
    state_of(*transfer.state.endpoint).transfers.push_back(transfer);
    queue_if_refused(transfer, status);
    return FERRY_POSTED;
}

void Transfers::adopt(Kind kind, Endpoint& endpoint, const ferry_btl_access& access, ferry_completion* completion,
                      ferry_path path) noexcept {
    Transfer& transfer = create(kind, &endpoint, {access.offset, static_cast<std::byte*>(access.local), access.size});
    Transfer::State& state = transfer.state;
    transfer.resume = only_piece_finished;
    transfer.key.size = access.key->size;  // all that explain() needs
    state.stage = Stage::finished;
    state.pieces = 1;
    state.posted = true;
    state.needs_flush = kind != Kind::get && path == FERRY_PATH_NATIVE;
    state.completion = completion;
    state.counters = endpoint.lane.counters;
    (path == FERRY_PATH_NATIVE ? state.native_bytes : state.emulated_bytes) = access.size;
    state.staged_bytes = kind != Kind::atomic ? state.emulated_bytes : 0;
    core::add_pending(completion);
    state_of(endpoint).transfers.push_back(transfer);
}

ferry_status Transfers::flush(std::optional<std::uint32_t> rank, ferry_completion* completion) {
    to_flush_.clear();
    bool is_connected = false;
    worker_.for_each_endpoint(rank, [&](Endpoint& endpoint) {
        is_connected = true;
        if (has_anything_to_flush(endpoint) && !endpoint.is_removed()) {
            to_flush_.push_back(&endpoint);
        }
    });
    if (wireup::Directory& directory = worker_.resources.directory;
        rank && !is_connected && !directory.has_left_in_order(*rank)) {
        static_cast<void>(directory.process(*rank));
    }
    if (to_flush_.empty() && (rank || !error_for_flush_)) {
        return FERRY_DONE;
    }
    Transfer& group = create(Kind::flush_group, nullptr);
    group.state.stage = Stage::finished;
    group.state.completion = completion;
    if (const std::optional<Error> earlier = rank ? std::nullopt : std::exchange(error_for_flush_, std::nullopt)) {
        record_error(group, support::fail(earlier->status(), "{}", earlier->what()));
    }
    for (Endpoint* endpoint : to_flush_) {
        const ferry_status status = support::guard([&] { return flush(*endpoint, group); });
        if (status == FERRY_POSTED) {
            ++group.state.pieces;
        } else if (status < 0) {
            record_error(group, status);
        }
    }
    if (group.state.pieces == 0) {
        return conclude(group);
    }
    core::add_pending(completion);
    return FERRY_POSTED;
}

ferry_status Transfers::flush(Endpoint& endpoint, core::Continuation& next) {
    Transfer& transfer = create(Kind::flush, &endpoint);
    transfer.state.stage = Stage::behind_others;
    transfer.state.parent = &next;
    return start(transfer);
}

// ---- Going on ----

// FERRY_DONE when it has ended, FERRY_POSTED while pieces are in flight, and FERRY_RETRY while it lacks a resource.
ferry_status Transfers::step(Transfer& transfer) noexcept {
    Transfer::State& state = transfer.state;
    while (state.pieces == 0 || (state.stage == Stage::moving && state.status >= 0 && !state.must_restart)) {
        if (state.must_restart) [[unlikely]] {
            state.must_restart = false;
            state.stage = Stage::moving;
            state.rest = state.first;
            state.native_bytes = state.emulated_bytes = state.staged_bytes = 0;
            transfer.blocks.rewind();
        }
        if (state.status < 0 || state.stage == Stage::finished) {
            return FERRY_DONE;
        }
        state.awaits = core::Resource::rma_room;
        const ferry_status status = support::guard([&] { return run_stage(transfer); });
        if (status < 0) [[unlikely]] {
            record_error(transfer, status);
        } else if (status != FERRY_DONE) {
            return status;
        }
    }
    return FERRY_POSTED;
}

void Transfers::record_error(Transfer& transfer, ferry_status status) noexcept {
    Transfer::State& state = transfer.state;
    if (transfer.exposed && (status == FERRY_ERR_UNSUPPORTED || status == FERRY_ERR_RESOURCE) &&
        (!state.unassisted || state.must_restart)) {
        // The target could not assist. Puts and gets may be repeated, so the whole goes again as messages.
        state.unassisted = state.must_restart = true;
    } else if (state.status >= 0) {
        state.status = status;
        support::guard([&] { transfer.reason = support::last_error(); });
    }
}

void Transfers::queue_if_refused(Transfer& transfer, ferry_status status) noexcept {
    if (status == FERRY_RETRY) {
        transfer.state.pending = true;
        transfer.state.endpoint->wait_for(transfer.state.awaits, transfer);
    }
}

std::optional<core::Resource> Transfer::retry() noexcept {
    return owner->step(*this) == FERRY_RETRY ? std::optional{state.awaits} : std::nullopt;
}

void Transfer::dequeued() noexcept {
    state.pending = false;
    owner->resume(*this);
}

void Transfers::piece_finished(core::Continuation& self, ferry_status status) noexcept {
    auto& transfer = static_cast<Transfer&>(self);
    Transfer::State& state = transfer.state;
    // Whether a flush has lost anything depends on how the peer has ended, which the module tells only after its
    // completions. So the flush runs again at the end of this poll.
    if (status == FERRY_ERR_PEER_FAILED && state.kind == Kind::flush && state.stage == Stage::behind_messages &&
        !std::exchange(state.flush_repeated, true)) [[unlikely]] {
        state.needs_flush = true;
        state.stage = Stage::completing_remotely;
        queue_if_refused(transfer, FERRY_RETRY);
        state.endpoint->wake(state.awaits);
    } else if (status < 0) [[unlikely]] {
        record_error(transfer, status);
    }
    if (--state.pieces == 0 && !state.pending) {
        transfer.owner->resume(transfer);
    }
}

// The fast path of piece_finished(), for an adopted operation that succeeded and has no flush behind it.
void Transfers::only_piece_finished(core::Continuation& self, ferry_status status) noexcept {
    auto& transfer = static_cast<Transfer&>(self);
    const Transfer::State& state = transfer.state;
    if (status < 0 || state.parent != nullptr || transfer.hook.next != nullptr) [[unlikely]] {
        piece_finished(self, status);
        return;
    }
    state_of(*state.endpoint).transfers.remove(transfer);
    state.endpoint->needs_flush = state.endpoint->needs_flush || state.needs_flush;
    count(state);
    transfer.owner->pool_.give_back(transfer);
    state.endpoint->complete(state.completion, status);
}

void Transfers::resume(Transfer& first) noexcept {
    for (Transfer* transfer = &first; transfer != nullptr;) {
        if (const ferry_status status = step(*transfer); status != FERRY_DONE) {
            queue_if_refused(*transfer, status);
            return;
        }
        const Endpoint* const endpoint = transfer->state.endpoint;
        ferry_completion* const completion = transfer->state.completion;
        core::Continuation* const parent = transfer->state.parent;
        // A flush begins when all transfers before it have ended.
        Transfer* flush = nullptr;
        if (endpoint != nullptr) {
            support::List<Transfer>& all = state_of(*endpoint).transfers;
            Transfer* const next = all.first() == transfer ? transfer->hook.next : nullptr;
            flush = next != nullptr && next->state.stage == Stage::behind_others ? next : nullptr;
            all.remove(*transfer);
        }
        const ferry_status status = conclude(*transfer);
        if (parent != nullptr) {
            parent->resume(*parent, status);
        } else if (endpoint != nullptr) {
            endpoint->complete(completion, status);
        } else {
            worker_.complete(completion, status);
        }
        transfer = flush;
    }
}

// ---- Ending ----

ferry_status Transfers::conclude(Transfer& transfer) noexcept {
    const Transfer::State& state = transfer.state;
    const ferry_status status = state.status < 0 ? state.status : state.earlier_failure;
    // A put for a peer needs no flush of ours: that peer has seen it complete.
    if (state.needs_flush && !state.for_peer && state.endpoint != nullptr) {
        state.endpoint->needs_flush = true;
    }
    if (status >= 0) [[likely]] {
        if (state.device != nullptr && state.kind == Kind::get && transfer.registration) [[unlikely]] {
            worker_.resources.accelerators.flush_writes(state.device);
        }
        count(state);
        if (state.method && state.endpoint != nullptr) {
            state_of(*state.endpoint).get_stream->record_time(transfer);
        }
    } else {
        support::set_last_error(transfer.reason);
        if (state.endpoint != nullptr) {
            explain(status, state.kind, *state.endpoint, transfer.key, state.first.offset, state.first.size);
            std::optional<Error>& for_flush = state_of(*state.endpoint).error_for_flush;
            if (state.completion == nullptr && state.parent == nullptr && state.posted && !for_flush) {
                support::guard([&] { for_flush.emplace(status, support::last_error()); });
            }
        }
    }
    give_back(transfer);
    return status;
}

// ---- For the worker ----

void Transfers::add_endpoint(Endpoint& endpoint) {
    endpoint.states[EndpointState::slot] = std::make_unique<EndpointState>();
}

// The next flush of all still reports what this one's would have.
void Transfers::forget(Endpoint& endpoint) noexcept {
    if (!error_for_flush_ && !endpoint.is_removed()) {
        error_for_flush_ = state_of(endpoint).error_for_flush;
        if (!error_for_flush_ && endpoint.needs_flush && !endpoint.peer_finished()) {
            const ferry_status status = explain(endpoint.status(), Kind::flush, endpoint, {}, 0, 0);
            support::guard([&] { error_for_flush_.emplace(status, support::last_error()); });
        }
    }
}

int Transfers::poll() noexcept {
    int events = 0;
    // By index, since a callback may add a stream.
    for (std::size_t index = 0; index < streams_.size();) {
        if (streams_[index]->poll()) {
            ++index;
            worker_.poll_later();
        } else {
            streams_[index]->set_polled(false);
            streams_[index] = streams_.back();
            streams_.pop_back();
            ++events;
        }
    }
    return events;
}

void Transfers::report(const Endpoint* endpoint, core::PendingReport& pending) {
    if (const Transfer* const oldest = endpoint != nullptr ? state_of(*endpoint).transfers.first() : nullptr) {
        const Transfer::State& state = oldest->state;
        pending.add(state.kind == Kind::flush
                        ? "waits for a flush"
                        : fmt::format("waits for the {} of {} bytes at offset {}",
                                      Transfer::access_names.at(static_cast<std::size_t>(state.kind)), state.first.size,
                                      state.first.offset));
    }
}

void Transfers::for_each_completion(const core::CompletionVisitor& visit) {
    for (Transfer& transfer : pool_.all()) {
        visit(transfer.state.completion);
    }
}

// The module still holds the tokens of these transfers, so the records stay, and only their owners are told.
void Transfers::abandon(Endpoint& endpoint) {
    for (Transfer* transfer = state_of(endpoint).transfers.first(); transfer != nullptr;
         transfer = transfer->hook.next) {
        transfer->state.data_path = nullptr;
        if (core::Continuation* const parent = std::exchange(transfer->state.parent, &core::no_op)) {
            parent->resume(*parent, endpoint.status());
        } else {
            endpoint.complete(transfer->state.completion, endpoint.status());
        }
    }
}

}  // namespace ferry::rma
