#include "core/worker.hpp"

namespace ferry::core {
namespace {

using support::error;

constexpr int most_freed_in_a_check = 256;

Error removal_of(std::uint32_t rank) {
    return error(FERRY_ERR_PEER_FAILED, "rank {} was removed; add it again to reach it", rank);
}

}  // namespace

template <class Visit>
void Departures::for_each_retired(Visit visit) {
    for (const support::List<Endpoint>* list : {&closing_, &held_}) {
        for (Endpoint* endpoint = list->first(); endpoint != nullptr; endpoint = endpoint->hook.next) {
            visit(*endpoint);
        }
    }
}

// ---- Removing ----

void Departures::Removal::fail(ferry_status status) noexcept {
    // A drain fails if both sides remove each other, and the peer is the first to disconnect.
    if (status < 0 && !failure && stage != Stage::draining) {
        support::guard([&] {
            failure = error(status, "rank {} could not be removed in an orderly way: {}", rank, support::last_error());
        });
    }
}

ferry_status Departures::remove(std::uint32_t rank, ferry_removal how, ferry_completion* completion) {
    if (rank == worker_.resources.job.rank) {
        throw error(FERRY_ERR_ARGUMENT, "rank {} is this process, which cannot be removed", rank);
    }
    if (worker_.reserved() != nullptr && worker_.reserved()->peer.rank == rank) {
        worker_.reserved()->throw_unusable();
    }
    std::list<Removal> added(1);
    Removal& removal = added.front();
    worker_.endpoints_.for_each(rank, [&](Endpoint& endpoint) { removal.endpoints.push_back(&endpoint); });
    for_each_retired([&](Endpoint& endpoint) {
        if (endpoint.peer.rank == rank) {
            removal.endpoints.push_back(&endpoint);
        }
    });
    worker_.resources.directory.remove(rank, {removal_of(rank), how == FERRY_REMOVE_IN_ORDER});
    if (removal.endpoints.empty()) {
        return FERRY_DONE;
    }
    for (Endpoint* endpoint : removal.endpoints) {
        if (how == FERRY_REMOVE_AT_ONCE || endpoint->has_failed()) {
            close(*endpoint);
        }
    }
    for (Endpoint* endpoint : removal.endpoints) {
        endpoint->end_announced_ = endpoint->is_leaving_ = true;
        ++endpoint->holds;
    }
    removal.resume = [](Continuation& self, ferry_status status) noexcept {
        auto& resumed = static_cast<Removal&>(self);
        resumed.fail(status);
        --resumed.steps;
    };
    removal.stage =
        std::ranges::all_of(removal.endpoints, &Endpoint::removed_) ? Removal::Stage::purging : removal.stage;
    removal.rank = rank;
    add_pending(removal.completion = completion);
    removals_.splice(removals_.end(), added);
    worker_.poll_later();
    return FERRY_POSTED;
}

// False while the stage has to wait for this endpoint.
bool Departures::run_stage(Removal& removal, Endpoint& endpoint) {
    using Stage = Removal::Stage;
    const auto start = [&](ferry_status status) {
        removal.steps += status == FERRY_POSTED ? 1 : 0;
        removal.fail(status);
        return status != FERRY_RETRY;
    };
    if (removal.stage == Stage::purging) {
        return endpoint.ended_ && !endpoint.has_undelivered_ && !worker_.is_busy_with(endpoint);
    }
    if (removal.stage == Stage::closing) {
        removal.fail(endpoint.heard_goodbye_ || endpoint.peer_finished_ ? FERRY_DONE : endpoint.status());
        close(endpoint);
        return true;
    }
    if (endpoint.has_failed()) {
        return true;
    }
    if (removal.stage == Stage::saying_goodbye) {
        say_goodbye(endpoint);
        return true;
    }
    if (removal.stage == Stage::draining) {
        const auto drain = endpoint.lane.operations->drain;
        if (!endpoint.heard_goodbye_ || endpoint.queued_messages() != 0) {
            return false;
        }
        return drain == nullptr || start(drain(endpoint.lane.btl_endpoint, static_cast<Continuation*>(&removal)));
    }
    if (worker_.is_busy_with(endpoint) || endpoint.credits.spent(false) != 0) {
        return false;
    }
    for (Layer* layer : worker_.layers_) {
        start(layer->flush(endpoint, removal));
    }
    return true;
}

// True once it has ended.
bool Departures::advance(Removal& removal) {
    for (;; removal.stage = static_cast<Removal::Stage>(static_cast<int>(removal.stage) + 1), removal.next = 0) {
        for (; removal.next < removal.endpoints.size(); ++removal.next) {
            if (!run_stage(removal, *removal.endpoints[removal.next])) {
                return false;
            }
        }
        if (removal.steps != 0 || removal.stage == Removal::Stage::purging) {
            return removal.steps == 0;
        }
    }
}

void Departures::say_goodbye(Endpoint& endpoint) noexcept {
    if (!endpoint.said_goodbye_) {
        endpoint.send_control({goodbye_service, Header::control}, {});
        endpoint.said_goodbye_ = true;
        endpoint.update_send_limit();
    }
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): a handler is a member
void Departures::serve_goodbye(Endpoint& endpoint, Header, Bytes) {
    endpoint.heard_goodbye_ = true;
    if (!endpoint.is_leaving_) {
        say_goodbye(endpoint);
    }
}

void Departures::close(Endpoint& endpoint) {
    endpoint.set_failed(removal_of(endpoint.peer.rank), false);
    endpoint.removed_ = endpoint.failure_raised_ = true;
    endpoint.raise_due_ = false;
    discard(endpoint);
    endpoint.is_replaceable() ? retire(endpoint) : mute(endpoint);
}

void Departures::cancel_removals() {
    for (Removal& removal : removals_) {
        if (!std::exchange(removal.cancelled, true)) {
            removal.stage = Removal::Stage::purging;
            removal.next = 0;
            for (Endpoint* endpoint : removal.endpoints) {
                close(*endpoint);
            }
            worker_.completions_.complete(
                std::exchange(removal.completion, nullptr), {removal.rank, 0},
                support::fail(FERRY_ERR_CANCELLED, "the worker was destroyed before rank {} was removed",
                              removal.rank));
        }
    }
}

void Departures::for_each_completion(const CompletionVisitor& visit) {
    for (Removal& removal : removals_) {
        visit(removal.completion);
    }
}

// ---- Retiring ----

void Departures::mute(Endpoint& endpoint) noexcept {
    if (!std::exchange(endpoint.muted_, true) && muted_++ == 0) {
        worker_.set_checked_delivery(true);
    }
    endpoint.disconnect();
}

void Departures::discard(Endpoint& endpoint) {
    for (Layer* layer : worker_.layers_) {
        layer->discard(endpoint);
    }
    endpoint.discarded_ = true;
}

void Departures::retire(Endpoint& endpoint) noexcept {
    if (endpoint.retired_) {
        return;
    }
    if (endpoint.is_discarded()) {
        support::guard([&] { discard(endpoint); });
    }
    endpoint.retired_ = true;
    worker_.endpoints_.unlink(endpoint);
    closing_.push_back(endpoint);
    mute(endpoint);
    for (Layer* layer : worker_.layers_) {
        layer->retire(endpoint);
    }
    worker_.scheduler_.purge_later(endpoint);
}

// The old connection's end is reported before the new one's start.
void Departures::supersede(Endpoint& endpoint) {
    endpoint.peer_ended(false, "it has closed the connection, and opened a new one");
    if (!endpoint.peer_finished_) {
        discard(endpoint);
    }
    retire(endpoint);
    worker_.run_or_defer([this, &endpoint] { support::guard([&] { worker_.purge(endpoint); }); });
}

void Departures::on_end(Endpoint& endpoint) {
    if (wireup::Directory& directory = worker_.resources.directory;
        !endpoint.retired_ && endpoint.is_replaceable() && !directory.keeps(*endpoint.process)) {
        retire(endpoint);
        directory.let_go(*endpoint.process, {*endpoint.failure_, endpoint.peer_finished_});
    }
}

void Departures::discard_earlier(ferry_peer peer) {
    for_each_retired([&](Endpoint& endpoint) {
        if (endpoint.peer.rank == peer.rank && endpoint.peer.worker == peer.worker && !endpoint.peer_finished_) {
            discard(endpoint);
        }
    });
}

// ---- Freeing ----

// False if the endpoint must be tried again.
bool Departures::release(Endpoint& endpoint) noexcept {
    if (!endpoint.purged_ || worker_.is_busy_with(endpoint)) {
        return false;
    }
    std::erase_if(endpoint.linked_, [&](const Interface* interface) {
        return interface->module->operations.release(interface->port, &endpoint) == FERRY_DONE;
    });
    if (endpoint.linked_.empty() && --muted_ == 0) {
        worker_.set_checked_delivery(false);
    }
    return endpoint.linked_.empty();
}

bool Departures::free(Endpoint& endpoint) noexcept {
    if (!endpoint.ended_ || endpoint.has_undelivered_ || endpoint.holds != 0 || endpoint.blocked_ ||
        worker_.is_busy_with(endpoint) || worker_.reserved() == &endpoint ||
        std::ranges::count(worker_.scheduler_.failed, &endpoint) != 0) {
        return false;
    }
    for (Layer* layer : worker_.layers_) {
        layer->forget(endpoint);
    }
    worker_.endpoints_.erase(endpoint);
    return true;
}

int Departures::run() noexcept {
    int events = 0;
    for (auto removal = removals_.begin(); removal != removals_.end();) {
        bool has_ended = false;
        if (support::guard([&] { has_ended = advance(*removal); }) < 0 || !has_ended) {
            ++removal;
            continue;
        }
        for (Endpoint* endpoint : removal->endpoints) {
            --endpoint->holds;
        }
        if (const std::optional<Error>& failure = removal->failure; !removal->cancelled) {
            worker_.completions_.complete(
                removal->completion, {removal->rank, 0},
                failure ? support::fail(failure->status(), "{}", failure->what()) : FERRY_DONE);
        }
        removal = removals_.erase(removal);
        ++events;
    }
    // Work that the progress thread has deferred may refer to an endpoint.
    for (Endpoint* next = worker_.is_deferring() ? nullptr : closing_.first(); next != nullptr;) {
        if (Endpoint& endpoint = *std::exchange(next, next->hook.next); release(endpoint)) {
            closing_.remove(endpoint);
            if (!free(endpoint)) {
                held_.push_back(endpoint);
            }
        }
    }
    return events;
}

void Departures::check() noexcept {
    const Endpoint* const last = held_.last();
    bool is_last = last == nullptr || worker_.is_deferring();
    for (int count = 0; count < most_freed_in_a_check && !is_last; ++count) {
        Endpoint& endpoint = *held_.first();
        is_last = &endpoint == last;
        held_.remove(endpoint);
        if (!free(endpoint)) {
            held_.push_back(endpoint);
        }
    }
}

}  // namespace ferry::core
