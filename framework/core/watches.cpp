#include "core/watches.hpp"

namespace ferry::base {

ferry_status Watches::add(const Endpoint* endpoint, ferry_completion& completion) {
    if (endpoint != nullptr && endpoint->ended) {
        return endpoint->refuse();
    }
    due_.reserve(due_.size() + for_room_.size() + for_peers_.size() + 1);  // so that announcing cannot fail
    (endpoint != nullptr ? for_peers_ : for_room_).push_back({endpoint, &completion});
    scheduler_.due = true;
    CompletionDispatcher::begin(&completion);
    return FERRY_POSTED;
}

void Watches::withdraw(ferry_completion& completion) {
    for (std::vector<Watch>* list : {&for_room_, &for_peers_, &due_}) {
        for (auto count = std::erase_if(*list, [&](const Watch& watch) { return watch.completion == &completion; });
             count != 0; --count) {
            CompletionDispatcher::withdraw(completion);
        }
    }
}

int Watches::announce_room(std::uint64_t events_so_far) {
    if (!room_is_due(events_so_far)) {
        return 0;
    }
    // The announcement is an event too, but no reason for another.
    events_seen_ = events_so_far + 1;
    due_.assign(for_room_.rbegin(), for_room_.rend());
    for_room_.clear();
    finish_due([] { return FERRY_DONE; });
    return 1;
}

void Watches::announce_end(const Endpoint& endpoint) {
    const auto concerned = [&](const Watch& watch) { return watch.endpoint == &endpoint; };
    std::ranges::copy_if(for_peers_.rbegin(), for_peers_.rend(), std::back_inserter(due_), concerned);
    std::erase_if(for_peers_, concerned);
    finish_due([&] { return endpoint.refuse(); });
}

void Watches::cancel_all() {
    for (std::vector<Watch>* list : {&for_room_, &for_peers_}) {
        due_.insert(due_.end(), list->rbegin(), list->rend());
        list->clear();
    }
    finish_due([] { return support::fail(FERRY_ERR_CANCELLED, "the worker is being destroyed"); });
}

void Watches::finish_due(const std::function<ferry_status()>& outcome) {
    while (!due_.empty()) {
        const Watch watch = due_.back();
        due_.pop_back();
        completions_.finish(watch.completion, watch.endpoint != nullptr ? watch.endpoint->peer : ferry_peer{},
                            outcome());
    }
}

}  // namespace ferry::base
