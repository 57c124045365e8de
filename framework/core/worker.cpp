#include "core/worker.hpp"

#include "support/text.hpp"

namespace ferry::base {
namespace {

using namespace std::chrono_literals;

constexpr support::Duration check_interval = 10ms;
constexpr std::uint32_t polls_between_clock_readings = 64;
constexpr std::uint32_t most_polls_before_burial = 4096;

}  // namespace

Worker::Worker(const ContextResources& commons, std::uint32_t its_index)
    : finder{commons.accelerators},
      copier{commons.accelerators, commons.heap, commons.log, scheduler},
      endpoints{*this, commons.directory, interfaces, scheduler},
      messenger{endpoints, outbox, inbox, scheduler},
      one_sided{endpoints, transfers, finder},
      completions{commons.log},
      outbox{endpoints, completions, scheduler, commons.settings.credits},
      transfers{endpoints, scheduler,       outbox,        completions,
                copier,    commons.regions, commons.cache, commons.settings.stripe_from,
                its_index},
      inbox{endpoints, outbox, completions, scheduler, commons.log},
      interfaces{commons.modules, *this, its_index, upcalls(commons.settings.checksum)},
      index{its_index},
      stall_clock_{commons.settings.stall_time},
      log_{commons.log},
      cache_{commons.cache} {}

support::Duration Worker::longest_sleep() const {
    const support::Duration for_stalls = stall_clock_.longest_sleep();
    return inbox.owes_warning() && (for_stalls < 0s || for_stalls > 1s) ? 1s : for_stalls;
}

int Worker::check() noexcept {
    const support::Duration now = support::coarse_now();
    // A program that seldom polls would otherwise learn of a death only after many of its turns.
    polls_until_check_ = now < next_check_ ? polls_between_clock_readings : 1;
    if (now < next_check_) {
        return 0;
    }
    next_check_ = now + check_interval;
    cache_.sweep();
    support::guard([&] { inbox.warn_of_early(now); });
    // The progress thread polls for a program that is not waiting.
    if (!completions.postponing() && stall_clock_.has_run_out(now, events_)) {
        support::guard([&] {
            for (const std::string& line : support::split(report_state(*this), "\n")) {
                log_.report("stall: " + line);
            }
        });
    }
    return interfaces.check();
}

// Adds to the events of this poll.
int Worker::attend_to_chores(int events) noexcept {
    events += do_chores(events == 0);
    events += watches.announce_room(events_ + static_cast<std::uint64_t>(events));
    scheduler.due = outbox.has_backlog() || transfers.any_parked() || endpoints.any_condemned() || layer_needs_room ||
                    copier.busy() || watches.any_for_room() || inbox.has_early_due() ||
                    scheduler.room_after_reservation;
    return events;
}

int Worker::do_chores(bool ports_quiet) noexcept {
    int events = std::exchange(scheduler.room_after_reservation, false) ? 1 : 0;
    if (inbox.has_early_due() && !completions.postponing()) {
        events += inbox.deliver_early();
    }
    // The progress thread leaves a failure for later, since messages that came before it are waiting too.
    if (endpoints.any_condemned() && !completions.postponing() &&
        (ports_quiet || !endpoints.any_condemned_with_news() || ++burials_put_off_ > most_polls_before_burial)) {
        burials_put_off_ = 0;
        bury_condemned();
        ++events;
    }
    events += copier.poll();
    events += outbox.drain_backlogs();
    events += transfers.resume_parked();
    return events + (layer_needs_room ? layer_->resume() : 0);
}

void Worker::bury_condemned() noexcept {
    for (std::size_t left = endpoints.condemned_count(); left != 0; --left) {
        Endpoint& endpoint = endpoints.take_condemned();
        if (support::guard([&] { purge(endpoint); }) < 0) {
            endpoints.put_back(endpoint);
        }
    }
}

void Worker::purge(Endpoint& endpoint) {
    if (!endpoint.other_lanes.empty()) {
        EndpointTable::disconnect(endpoint);
    }
    outbox.abort(endpoint);
    layer_->abort(endpoint);
    // The inbox puts the endpoint back once its early messages have been handled.
    if (!endpoint.early.empty()) {
        return;
    }
    endpoint.ended = true;
    watches.announce_end(endpoint);
    if (endpoint.raise_due && endpoint.failure) {
        completions.raise(endpoint.peer, *endpoint.failure);
        endpoint.raise_due = false;
    }
}

bool Worker::is_busy_with(const Endpoint& endpoint) const {
    return !endpoint.backlog.empty() || !endpoint.transfers.empty() || layer_->is_busy_with(endpoint);
}

bool Worker::is_sending() {
    return copier.busy() ||
           std::ranges::any_of(endpoints.all(), [this](const Endpoint& endpoint) { return is_busy_with(endpoint); });
}

void Worker::detach(const ferry_completion& completion) {
    const auto clear = [&](ferry_completion*& reference) {
        reference = reference != &completion ? reference : nullptr;
    };
    for (Endpoint& endpoint : endpoints.all()) {
        for (RequestSlot& claim : endpoint.slots) {
            clear(claim.completion);
        }
        for (PendingSend& parcel : endpoint.backlog) {
            clear(parcel.lender);
        }
    }
    transfers.for_each_completion(clear);
    layer_->for_each_completion(clear);
    completions.for_each_completion(clear);
}

void Worker::release() {
    polling_ = true;
    completions.run_postponed();
    inbox.deliver_early();
    endpoints.set_closed(true);
    for (Endpoint& endpoint : endpoints.all()) {
        if (is_busy_with(endpoint)) {
            endpoints.set_failed(
                endpoint,
                support::error(FERRY_ERR_CANCELLED, "a worker was destroyed before {} had taken all that was under way",
                               describe(endpoint.peer)),
                false);
            endpoint.failure_raised = true;  // what the module says of it later is no news
            EndpointTable::disconnect(endpoint);
            do_chores(true);
            copier.finish_all();
            transfers.disown(endpoint);
        }
        outbox.cancel_requests(endpoint);
    }
    copier.finish_all();
    watches.cancel_all();
    endpoints.set_closed(false);
    messenger.abandon();
    inbox.reopen();
    completions.reset();
    for (Interface& port : interfaces.all()) {
        port.counters = {};
    }
    polling_ = false;
}

void Worker::visit_counters(const std::function<void(const ferry_counter&)>& visit) const {
    for (const Interface& port : interfaces.all()) {
        port.counters.visit(port.module->component.c_str(), port.module->device.c_str(), visit);
    }
}

}  // namespace ferry::base
