#include "core/stall_report.hpp"

#include <fmt/ranges.h>

#include "core/worker.hpp"
#include "support/text.hpp"

namespace ferry::base {
namespace {

std::string describe(const Transfer& transfer) {
    constexpr auto names = Transfer::access_names;
    const auto kind = static_cast<std::size_t>(transfer.now.kind);
    return kind >= names.size() ? "a flush"
                                : fmt::format("the {} of {} bytes at offset {}", names.at(kind),
                                              transfer.now.first.size, transfer.now.first.offset);
}

bool has_room(Endpoint& endpoint) {
    void* buffer = nullptr;
    return endpoint.reserved ||
           (endpoint.backlog.empty() && endpoint.reserve(endpoint.send_below - 1, buffer) != FERRY_RETRY);
}

std::vector<std::string> awaited_from(Worker& worker, Endpoint& endpoint) {
    std::vector<std::string> awaited;
    if (endpoint.connecting) {
        awaited.emplace_back("an answer to first contact");
    } else if (!endpoint.failure && endpoint.packets_sent != 0 && !has_room(endpoint)) {
        awaited.emplace_back("room for messages");
    }
    if (!endpoint.early.empty()) {
        awaited.push_back(fmt::format("its own handler {} to be set, for {} messages",
                                      endpoint.early.front().tag.handler(), endpoint.early.size()));
    }
    if (const Transfer* const oldest = endpoint.transfers.first()) {
        awaited.push_back(describe(*oldest));
    }
    if (endpoint.credits_spent[0] != 0) {
        awaited.push_back(fmt::format("answers to {} of its requests", endpoint.credits_spent[0]));
    }
    worker.layer().list_awaited(&endpoint, awaited);
    return awaited;
}

std::string verdict(const std::vector<std::string>& awaited) {
    return awaited.empty() ? "nothing is pending" : fmt::format("waits for {}", fmt::join(awaited, "; "));
}

}  // namespace

std::string report_state(Worker& worker) {
    const std::uint32_t credits = worker.outbox.credits();
    const std::string self = describe({worker.endpoints.directory().own_rank(), worker.index});
    std::vector<std::string> from_anyone;
    if (worker.in_collective) {
        from_anyone.emplace_back("a collective");
    }
    worker.layer().list_awaited(nullptr, from_anyone);
    std::string text = fmt::format("{} -> anyone: {}", self, verdict(from_anyone));
    for (Endpoint& endpoint : worker.endpoints.all()) {
        text += fmt::format("\n{} -> {}: {}, packets sent {}, received {}, credits free {} and {} of {}: {}", self,
                            describe(endpoint.peer),
                            endpoint.route != nullptr ? endpoint.lane.contact->module->name() : "no route",
                            endpoint.packets_sent, endpoint.packets_received, credits - endpoint.credits_spent[0],
                            credits - endpoint.credits_spent[1], credits,
                            endpoint.failure && endpoint.early.empty() ? endpoint.failure->what()
                                                                       : verdict(awaited_from(worker, endpoint)));
    }
    return text;
}

bool StallClock::has_run_out(support::Duration now, std::uint64_t events) {
    // A program that has been computing has not been waiting.
    const bool was_away = now - std::exchange(last_asked_, now) > limit_;
    if (const bool moved = std::exchange(events_, events) != events; moved || was_away) {
        quiet_since_ = now;
        reported_ = reported_ && !moved;
    }
    return limit_.count() != 0 && now - quiet_since_ >= limit_ && !std::exchange(reported_, true);
}

}  // namespace ferry::base
