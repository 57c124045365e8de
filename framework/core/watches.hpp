#pragma once

#include "core/endpoint.hpp"

namespace ferry::core {

/// The completions of ferry_watch_room(), ferry_watch_peer() and ferry_watch_time().
class Watches {
public:
    explicit Watches(CompletionDispatcher& completions) : completions_{completions} {}

    /// With no endpoint, it waits for room.
    void add(const Endpoint* endpoint, ferry_completion& completion);
    void add(support::Duration time, ferry_completion& completion);
    /// Removes a completion's watches, with no callback.
    void withdraw(ferry_completion& completion);

    [[nodiscard]] bool any_for_room() const { return !for_room_.empty(); }

    /// Room may have come at any time since the FERRY_RETRY, so every event since the last notification counts.
    [[nodiscard]] bool room_is_due(std::uint64_t events_so_far) const {
        return any_for_room() && events_so_far != events_seen_;
    }

    [[nodiscard]] std::optional<support::Duration> next_time() const {
        return for_time_.empty() ? std::nullopt : std::optional{for_time_.back().time};
    }

    // These two return how many things happened.
    int notify_room(std::uint64_t events_so_far);
    int notify_time(support::Duration now);
    void notify_end(const Endpoint& endpoint);
    void cancel_all();

private:
    struct Watch {
        const Endpoint* endpoint;
        ferry_completion* completion;
        support::Duration time{};
    };

    void reserve_one_more();

    void complete_due(const std::function<ferry_status()>& outcome);

    CompletionDispatcher& completions_;
    std::vector<Watch> for_room_;
    std::vector<Watch> for_peers_;
    std::vector<Watch> for_time_;  // the latest first
    std::vector<Watch> due_;       // a member, since a callback may withdraw one of them
    std::uint64_t events_seen_ = 0;
};

}  // namespace ferry::core
