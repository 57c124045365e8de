#pragma once

#include "core/completion_dispatcher.hpp"
#include "core/endpoint.hpp"

namespace ferry::base {

/// Completions that follow no operation, but wait for room or for the end of a peer.
class Watches {
public:
    Watches(CompletionDispatcher& completions, Scheduler& scheduler)
        : completions_{completions}, scheduler_{scheduler} {}

    /// With no endpoint, it waits for room.
    ferry_status add(const Endpoint* endpoint, ferry_completion& completion);
    /// With no callback.
    void withdraw(ferry_completion& completion);

    [[nodiscard]] bool any_for_room() const { return !for_room_.empty(); }
    /// Room may have come at any time since the refusal, so every event since the last announcement counts.
    [[nodiscard]] bool room_is_due(std::uint64_t events_so_far) const {
        return any_for_room() && events_so_far != events_seen_;
    }
    /// Returns how many things happened.
    int announce_room(std::uint64_t events_so_far);
    void announce_end(const Endpoint& endpoint);
    void cancel_all();

private:
    struct Watch {
        const Endpoint* endpoint;
        ferry_completion* completion;
    };

    void finish_due(const std::function<ferry_status()>& outcome);

    CompletionDispatcher& completions_;
    Scheduler& scheduler_;
    std::vector<Watch> for_room_;
    std::vector<Watch> for_peers_;
    std::vector<Watch> due_;  // here, because a callback may withdraw one of them
    std::uint64_t events_seen_ = 0;
};

}  // namespace ferry::base
