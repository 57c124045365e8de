// What a worker waits for, and from whom.
#include <fmt/ranges.h>

#include "core/worker.hpp"

namespace ferry::core {

// With null, what it awaits from any peer.
std::vector<std::string> Worker::awaited_from(Endpoint* endpoint) {
    const auto has_room = [&] {
        void* buffer = nullptr;
        return endpoint->has_failed() || endpoint->packets_sent == 0 || endpoint->reserved_ ||
               (endpoint->can_send() && endpoint->reserve_packet(endpoint->send_below_ - 1, buffer) != FERRY_RETRY);
    };
    std::vector<std::string> awaited;
    if (endpoint == nullptr) {
        awaited.resize(in_collective ? 1 : 0, "a collective");
    } else if (endpoint->is_connecting()) {
        awaited.emplace_back("an answer to first contact");
    } else if (endpoint->said_goodbye_) {
        awaited.emplace_back("the end of a removal in order");
    } else if (!has_room()) {
        awaited.emplace_back("room for messages");
    }
    for (Layer* layer : layers_) {
        layer->list_awaited(endpoint, awaited);
    }
    return awaited;
}

std::string Worker::report() {
    const auto waits = [&](Endpoint* endpoint) {
        const std::vector<std::string> awaited = awaited_from(endpoint);
        return awaited.empty() ? "nothing is pending" : fmt::format("waits for {}", fmt::join(awaited, "; "));
    };
    const std::string self = describe({resources.job.rank, index});
    std::string text = fmt::format("{} -> anyone: {}", self, waits(nullptr));
    for (Endpoint& to : endpoints_.all()) {
        const std::uint32_t credits = to.credits.limit();
        text +=
            fmt::format("\n{} -> {}: {}, packets sent {}, received {}, credits free {} and {} of {}: {}", self,
                        describe(to.peer), to.route != nullptr ? to.lane.module().name() : "no route", to.packets_sent,
                        to.packets_received, credits - to.credits.spent(false), credits - to.credits.spent(true),
                        credits, to.has_failed() && !to.has_undelivered_ ? to.failure_->what() : waits(&to));
    }
    return text;
}

bool StallClock::has_run_out(support::Duration now, std::uint64_t events) {
    // Time that the program spent computing does not count as waiting.
    const bool was_away = now - std::exchange(last_asked_, now) > limit_;
    if (const bool moved = std::exchange(events_, events) != events; moved || was_away) {
        quiet_since_ = now;
        reported_ = reported_ && !moved;
    }
    return limit_.count() != 0 && now - quiet_since_ >= limit_ && !std::exchange(reported_, true);
}

}  // namespace ferry::core
