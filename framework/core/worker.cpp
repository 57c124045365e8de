#include "core/worker.hpp"

namespace ferry::core {
namespace {

using namespace std::chrono_literals;

static_assert(2 * base::most_credits <= Header::slots);

constexpr support::Duration check_interval = 10ms;
// An inactive interface's poll may be a system call, which would delay each message on the others.
constexpr support::Duration inactive_poll_interval = 20us;
// On one that has never had a peer, only a first contact can be waiting.
constexpr support::Duration unused_poll_interval = 500us;
constexpr std::uint32_t most_polls_between_checks = 64;
constexpr std::uint32_t most_polls_before_purge = 4096;

}  // namespace

Worker::Worker(const ContextResources& its_resources, std::uint32_t its_index)
    : resources{its_resources},
      index{its_index},
      completions_{resources.log},
      stall_clock_{resources.settings.stall_time},
      interfaces_{resources.modules, *this, its_index, upcalls()} {
    set_handler<hello_service, &Departures::serve_hello, Header::control>(departures_, "a hello");
    set_handler<goodbye_service, &Departures::serve_goodbye, Header::control>(departures_, "a goodbye");
}

void Worker::end_reservation() noexcept {
    if (Endpoint* const endpoint = std::exchange(reserved_, nullptr)) {
        endpoint->reserved_ = false;
        endpoint->update_send_limit();
        if (std::exchange(endpoint->refused_while_reserved_, false) || !endpoint->pending_.empty()) [[unlikely]] {
            scheduler_.room_freed = scheduler_.due = true;
            endpoint->wake_for_room();
        }
    }
}

ferry_status Worker::watch(const Endpoint* endpoint, ferry_completion& completion) {
    endpoints_.check_open();
    if (endpoint != nullptr && endpoint->ended_) {
        return endpoint->status();
    }
    watches_.add(endpoint, completion);
    scheduler_.due = true;
    return FERRY_POSTED;
}

ferry_status Worker::watch_time(support::Duration delay, ferry_completion& completion) {
    endpoints_.check_open();
    watches_.add(support::Clock::now().time_since_epoch() + delay, completion);
    return FERRY_POSTED;
}

void Worker::detach(const ferry_completion& completion) {
    const auto clear = [&](ferry_completion*& reference) {
        reference = reference != &completion ? reference : nullptr;
    };
    for (Endpoint& endpoint : endpoints_.all()) {
        for (RequestSlot& slot : endpoint.credits.slots()) {
            clear(slot.completion);
        }
    }
    for (PendingSend& message : pending_sends_.all()) {
        clear(message.on_release);
    }
    for (Layer* layer : layers_) {
        layer->for_each_completion(clear);
    }
    departures_.for_each_completion(clear);
    completions_.for_each_completion(clear);
}

// ---- Progress ----

int Worker::poll_deferring() noexcept {
    completions_.set_deferring(true);
    const int events = poll();
    completions_.set_deferring(false);
    // One of the events may be room after a FERRY_RETRY, so the user's next poll must report one too.
    if (events != 0 && deferred_bytes() == 0) {
        support::guard([&] { defer([] {}); });
    }
    return events;
}

support::Duration Worker::longest_sleep() const {
    const support::Duration for_stalls = stall_clock_.longest_sleep();
    support::Duration longest =
        (for_stalls < 0s || for_stalls > 1s) && std::ranges::any_of(layers_, &Layer::needs_check) ? 1s : for_stalls;
    if (const std::optional<support::Duration> time = watches_.next_time()) {
        const auto left = std::max<support::Duration>(*time - support::Clock::now().time_since_epoch(), 1ns);
        longest = longest < 0s ? left : std::min(longest, left);
    }
    return longest;
}

// Polls the inactive interfaces every few microseconds, and every few milliseconds does the slow work.
int Worker::check() noexcept {
    const support::Duration now = support::Clock::now().time_since_epoch();
    // A program that polls seldom is checked at every poll, or it would learn late of a message or a peer's death.
    const bool polls_seldom =
        now - std::exchange(last_clock_reading_, now) > polls_between_checks_ * inactive_poll_interval;
    polls_until_check_ = polls_between_checks_ =
        polls_seldom ? 1 : std::min(2 * polls_between_checks_, most_polls_between_checks);
    int events = 0;
    if (now >= next_inactive_poll_) {
        next_inactive_poll_ = now + inactive_poll_interval;
        const bool unused_too = now >= next_unused_poll_;
        next_unused_poll_ = unused_too ? now + unused_poll_interval : next_unused_poll_;
        events = interfaces_.poll_inactive(unused_too);
    }
    events += now >= next_check_ ? check_slowly(now) : 0;
    events += watches_.next_time() ? watches_.notify_time(now) : 0;
    if (std::exchange(events_at_check_, events_) == events_ && events == 0 &&
        polls_between_checks_ == most_polls_between_checks) {
        idle_words_.collect(interfaces_.all());
    }
    return events;
}

int Worker::check_slowly(support::Duration now) noexcept {
    next_check_ = now + check_interval;
    interfaces_.adopt();
    departures_.check();
    resources.cache.release_unmapped();
    support::guard([&] {
        for (Layer* layer : layers_) {
            layer->check(now);
        }
        // The progress thread polls for a program that is not waiting.
        if (!is_deferring() && stall_clock_.has_run_out(now, events_)) {
            report_stall();
        }
    });
    const int checked = interfaces_.check();
    // All blocked endpoints are retried here: a check may have freed room, and no module reports that memory is back.
    for (Endpoint* endpoint : scheduler_.blocked) {
        endpoint->wake_for_room();
    }
    return checked;
}

// Adds to the events of this poll.
int Worker::run_scheduled(int events) noexcept {
    const bool any_events = events != 0;
    events += std::exchange(scheduler_.room_freed, false) ? 1 : 0;
    if (!scheduler_.failed.empty() && may_purge(any_events)) {
        purge_failed();
        ++events;
    }
    if (std::exchange(scheduler_.layer_polls, false)) {
        for (Layer* layer : layers_) {
            events += layer->poll();
        }
    }
    if (std::exchange(scheduler_.woken, false) || any_events) {
        events += run_pending_queues();
    }
    if (departures_.is_due()) {
        idle_words_.forget();  // a release may unmap them
        events += departures_.run();
    }
    events += watches_.notify_room(events_ + static_cast<std::uint64_t>(events));
    scheduler_.due = scheduler_.woken || scheduler_.room_freed || scheduler_.layer_polls ||
                     !scheduler_.blocked.empty() || !scheduler_.failed.empty() || watches_.any_for_room() ||
                     departures_.is_due();
    return events;
}

int Worker::run_pending_queues() noexcept {
    int events = 0;
    // By index, since a callback may block another endpoint.
    for (std::size_t position = 0; position < scheduler_.blocked.size(); ++position) {
        Endpoint& endpoint = *scheduler_.blocked[position];
        if (endpoint.modules_had_events()) {
            endpoint.pending_.wake(Resource::message_room, Resource::bulk_room);
        }
        events += endpoint.pending_.run();
    }
    std::erase_if(scheduler_.blocked,
                  [](Endpoint* endpoint) { return !(endpoint->blocked_ = !endpoint->pending_.empty()); });
    for (Interface& interface : interfaces_.all()) {
        interface.had_events = false;
    }
    return events;
}

// ---- Failure ----

// A peer's last messages come before its failure. They may still be in a module, or deferred.
bool Worker::may_purge(bool any_events) {
    const auto all_received = [](const Endpoint* endpoint) {
        return endpoint->muted_ || (endpoint->all_received_ && endpoint->other_lanes_.empty());
    };
    return !is_deferring() && (!any_events || std::ranges::all_of(scheduler_.failed, all_received) ||
                               ++polls_since_failure_ > most_polls_before_purge);
}

void Worker::purge_failed() noexcept {
    polls_since_failure_ = 0;
    for (std::size_t left = scheduler_.failed.size(); left != 0; --left) {
        Endpoint& endpoint = *scheduler_.failed.front();
        scheduler_.failed.erase(scheduler_.failed.begin());
        if (support::guard([&] { purge(endpoint); }) < 0) {
            scheduler_.purge_later(endpoint);
        }
    }
}

void Worker::purge(Endpoint& endpoint) {
    endpoint.purge();
    for (Layer* layer : layers_) {
        layer->purge(endpoint);
    }
    // The end of a retired endpoint cannot wait for a handler, since a new connection's start may follow.
    if (endpoint.has_undelivered_ && !endpoint.retired_) {
        return;
    }
    endpoint.ended_ = true;
    departures_.on_end(endpoint);
    watches_.notify_end(endpoint);
    if (!std::exchange(endpoint.end_announced_, true) && endpoint.failure_->status() != FERRY_ERR_CANCELLED &&
        completions_.announce(endpoint.peer, endpoint.peer_finished_ ? FERRY_PEER_LEFT : FERRY_PEER_FAILED,
                              endpoint.failure_->what())) {
        endpoint.failure_raised_ = true;
        endpoint.raise_due_ = false;
    }
    if (endpoint.raise_due_) {
        completions_.raise(endpoint.peer, *endpoint.failure_);
        endpoint.raise_due_ = false;
    }
}

// ---- The end of a worker ----

void Worker::close() { std::ranges::for_each(layers_, &Layer::close); }

bool Worker::is_busy_with(const Endpoint& endpoint) const {
    return !endpoint.pending_.empty() ||
           std::ranges::any_of(layers_, [&](const Layer* layer) { return layer->is_busy_with(endpoint); });
}

bool Worker::is_sending() {
    return scheduler_.layer_polls || departures_.has_removals() ||
           std::ranges::any_of(endpoints_.all(), [this](const Endpoint& endpoint) { return is_busy_with(endpoint); });
}

void Worker::reset() {
    polling_ = true;
    completions_.run_deferred();
    endpoints_.set_closed(true);
    departures_.cancel_removals();
    for (Endpoint& endpoint : endpoints_.all()) {
        if (is_busy_with(endpoint)) {
            endpoint.set_failed(support::error(FERRY_ERR_CANCELLED,
                                               "a worker was destroyed before its operations with {} had completed",
                                               describe(endpoint.peer)),
                                false);
            endpoint.failure_raised_ = true;  // the module's later `failed` upcall is only the echo of this
            endpoint.disconnect();
            purge_failed();
            for (Layer* layer : layers_) {
                layer->abandon(endpoint);
            }
        }
        endpoint.cancel_requests();
    }
    watches_.cancel_all();
    completions_.run_deferred();
    std::ranges::for_each(layers_, &Layer::reset);
    endpoints_.set_closed(false);
    end_reservation();
    completions_.reset();
    for (Interface& interface : interfaces_.all()) {
        interface.counters = {};
    }
    polling_ = false;
}

void Worker::visit_counters(const std::function<void(const ferry_counter&)>& visit) const {
    for (const Interface& interface : interfaces_.all()) {
        interface.counters.visit(interface.module->component.c_str(), interface.module->device.c_str(), visit);
    }
}

}  // namespace ferry::core
