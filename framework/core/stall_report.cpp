// What a worker waits for, and from whom.
#include <unistd.h>

#include <fmt/ranges.h>

#include "core/worker.hpp"
#include "support/host.hpp"

namespace ferry::core {

void PendingReport::add(const std::string& oldest, std::size_t count) {
    if (count != 0) {
        clauses.push_back(count == 1 ? oldest : fmt::format("{}, and {} more", oldest, count - 1));
    }
}

std::string stall_heading(const std::string& who, support::Duration stall_time, const char* call) {
    return fmt::format("stall: {} (process {} on {}) has made no progress for {:g} s{}", who, getpid(),
                       support::host_name(), std::chrono::duration<double>{stall_time}.count(),
                       call != nullptr ? fmt::format(" in {}", call) : "");
}

// With null, what is pending with no peer in particular.
PendingReport Worker::pending_with(Endpoint* endpoint) {
    const auto has_room = [&] {
        void* buffer = nullptr;
        return endpoint->has_failed() || endpoint->packets_sent == 0 || endpoint->reserved_ ||
               (endpoint->can_send() && endpoint->reserve_packet(endpoint->send_below_ - 1, buffer) != FERRY_RETRY);
    };
    PendingReport pending;
    if (endpoint != nullptr) {
        if (endpoint->has_failed() && !endpoint->has_undelivered_) {
            return {{endpoint->failure_->what()}};
        }
        if (endpoint->is_connecting()) {
            pending.add("waits for the peer to accept the connection");
        } else if (endpoint->said_goodbye_) {
            pending.add("waits for the peer to confirm its removal");
        } else if (!has_room()) {
            pending.add("waits for room to send");
        }
    }
    for (Layer* layer : layers_) {
        layer->report(endpoint, pending);
    }
    return pending;
}

std::string Worker::name_in_report(ferry_peer peer) const {
    return describe({peer.rank, is_internal() ? 0 : peer.worker});
}

// Peers with something pending come first.
std::vector<std::string> Worker::report_lines() {
    const std::string self = name_in_report({resources.job.rank, index});
    std::vector<std::string> lines;
    std::vector<std::string> idle_lines;
    if (const PendingReport pending = pending_with(nullptr); !pending.clauses.empty()) {
        lines.push_back(fmt::format("{} -> anyone: {}", self, fmt::join(pending.clauses, "; ")));
    }
    for (Endpoint& to : endpoints_.all()) {
        const std::vector<std::string> clauses = pending_with(&to).clauses;
        const std::uint32_t credits = to.credits.limit();
        (clauses.empty() ? idle_lines : lines)
            .push_back(fmt::format("{} -> {}: {} ({}; packets sent {}, received {}; free credits {} and {} of {})",
                                   self, name_in_report(to.peer),
                                   clauses.empty() ? "nothing is pending" : fmt::to_string(fmt::join(clauses, "; ")),
                                   to.route != nullptr ? to.lane.module().name() : "no route", to.packets_sent,
                                   to.packets_received, credits - to.credits.spent(false),
                                   credits - to.credits.spent(true), credits));
    }
    if (!is_internal()) {
        lines.insert(lines.end(), idle_lines.begin(), idle_lines.end());
    }
    if (lines.empty() && blocking_call_ == nullptr && !is_internal()) {
        lines.push_back(self + " -> anyone: nothing is pending");
    }
    return lines;
}

std::string Worker::report() { return fmt::to_string(fmt::join(report_lines(), "\n")); }

// The heading for a blocking call comes from the one worker that has been told of it.
void Worker::report_stall() {
    if (!is_internal() || blocking_call_ != nullptr) {
        resources.log.report(
            stall_heading(name_in_report({resources.job.rank, index}), resources.settings.stall_time, blocking_call_));
    }
    for (const std::string& line : report_lines()) {
        resources.log.report("stall: " + line);
    }
}

bool StallClock::has_run_out(support::Duration now, std::uint64_t events) {
    // Time that the program spent computing does not count as waiting.
    const bool was_away = now - std::exchange(last_asked_, now) > limit_;
    const bool moved = std::exchange(events_, events) != events && checks_to_ignore_ == 0;
    checks_to_ignore_ -= checks_to_ignore_ != 0 ? 1 : 0;
    if (moved || was_away) {
        quiet_since_ = now;
        reported_ = reported_ && !moved;
    }
    return limit_.count() != 0 && now - quiet_since_ >= limit_ && !std::exchange(reported_, true);
}

}  // namespace ferry::core
