#include "base/worker.hpp"

#include "support/text.hpp"

namespace ferry::base {
namespace {

using namespace std::chrono_literals;

constexpr support::Duration check_interval = 10ms;
constexpr std::uint32_t polls_between_clock_readings = 64;
constexpr std::uint32_t most_polls_before_burial = 4096;

}  // namespace

Worker::Worker(const Commons& commons, std::uint32_t its_index)
    : finder{commons.accelerators},
      copier{commons.accelerators, commons.heap, commons.log, chores},
      links{*this, commons.directory, ports, chores},
      messenger{links, outbox, inbox, chores},
      one_sided{links, transfers, finder},
      reporter{commons.log},
      outbox{links, reporter, chores, commons.settings.credits},
      transfers{links,    chores,          outbox,        reporter,
                copier,   commons.regions, commons.cache, commons.settings.stripe_from,
                its_index},
      inbox{links, outbox, reporter, chores, commons.log},
      ports{commons.modules, *this, its_index, upcalls(commons.settings.checksum)},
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
    if (!reporter.postponing() && stall_clock_.has_run_out(now, events_)) {
        support::guard([&] {
            for (const std::string& line : support::split(report_state(*this), "\n")) {
                log_.report("stall: " + line);
            }
        });
    }
    return ports.check();
}

// Adds to the events of this poll.
int Worker::attend_to_chores(int events) noexcept {
    events += do_chores(events == 0);
    events += watches.announce_room(events_ + static_cast<std::uint64_t>(events));
    chores.due = outbox.has_backlog() || transfers.any_parked() || links.any_condemned() || layer_needs_room ||
                 copier.busy() || watches.any_for_room() || inbox.has_early_due() || chores.room_after_reservation;
    return events;
}

int Worker::do_chores(bool ports_quiet) noexcept {
    int events = std::exchange(chores.room_after_reservation, false) ? 1 : 0;
    if (inbox.has_early_due() && !reporter.postponing()) {
        events += inbox.deliver_early();
    }
    // The progress thread leaves a failure for later, since messages that came before it are waiting too.
    if (links.any_condemned() && !reporter.postponing() &&
        (ports_quiet || !links.any_condemned_with_news() || ++burials_put_off_ > most_polls_before_burial)) {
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
    for (std::size_t left = links.condemned_count(); left != 0; --left) {
        Link& link = links.take_condemned();
        if (support::guard([&] { bury(link); }) < 0) {
            links.put_back(link);
        }
    }
}

void Worker::bury(Link& link) {
    if (!link.other_lanes.empty()) {
        Links::disconnect(link);
    }
    outbox.abort(link);
    layer_->abort(link);
    // The inbox puts the link back once its early messages have been handled.
    if (!link.early.empty()) {
        return;
    }
    link.ended = true;
    watches.announce_end(link);
    if (link.raise_due && link.failure) {
        reporter.raise(link.peer, *link.failure);
        link.raise_due = false;
    }
}

bool Worker::is_busy_with(const Link& link) const {
    return !link.backlog.empty() || !link.transfers.empty() || layer_->is_busy_with(link);
}

bool Worker::is_sending() {
    return copier.busy() || std::ranges::any_of(links.all(), [this](const Link& link) { return is_busy_with(link); });
}

void Worker::detach(const ferry_completion& completion) {
    const auto clear = [&](ferry_completion*& reference) {
        reference = reference != &completion ? reference : nullptr;
    };
    for (Link& link : links.all()) {
        for (Claim& claim : link.claims) {
            clear(claim.completion);
        }
        for (Parcel& parcel : link.backlog) {
            clear(parcel.lender);
        }
    }
    transfers.for_each_completion(clear);
    layer_->for_each_completion(clear);
    reporter.for_each_completion(clear);
}

void Worker::release() {
    polling_ = true;
    reporter.run_postponed();
    inbox.deliver_early();
    links.set_closed(true);
    for (Link& link : links.all()) {
        if (is_busy_with(link)) {
            links.condemn(
                link,
                support::error(FERRY_ERR_CANCELLED, "a worker was destroyed before {} had taken all that was under way",
                               describe(link.peer)),
                false);
            link.failure_raised = true;  // what the module says of it later is no news
            Links::disconnect(link);
            do_chores(true);
            copier.finish_all();
            transfers.disown(link);
        }
        outbox.cancel_requests(link);
    }
    copier.finish_all();
    watches.cancel_all();
    links.set_closed(false);
    messenger.abandon();
    inbox.reopen();
    reporter.reset();
    for (Port& port : ports.all()) {
        port.tallies = {};
    }
    polling_ = false;
}

void Worker::visit_counters(const std::function<void(const ferry_counter&)>& visit) const {
    for (const Port& port : ports.all()) {
        port.tallies.visit(port.module->component.c_str(), port.module->device.c_str(), visit);
    }
}

}  // namespace ferry::base
