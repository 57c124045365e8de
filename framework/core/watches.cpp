#include "core/watches.hpp"

#include <bit>

namespace ferry::core {

// So that notifying cannot fail.
void Watches::reserve_one_more() {
    due_.reserve(std::bit_ceil(due_.size() + for_room_.size() + for_peers_.size() + for_time_.size() + 1));
}

void Watches::add(support::Duration time, ferry_completion& completion) {
    reserve_one_more();
    for_time_.insert(std::ranges::lower_bound(for_time_, time, std::greater{}, &Watch::time),
                     {nullptr, &completion, time});
    add_pending(&completion);
}

void Watches::add(const Endpoint* endpoint, ferry_completion& completion) {
    reserve_one_more();
    (endpoint != nullptr ? for_peers_ : for_room_).push_back({endpoint, &completion});
    add_pending(&completion);
}

void Watches::withdraw(ferry_completion& completion) {
    const auto is_its = [&](const Watch& watch) { return watch.completion == &completion; };
    for (std::vector<Watch>* list : {&for_room_, &for_peers_, &for_time_, &due_}) {
        for (auto count = std::erase_if(*list, is_its); count != 0; --count) {
            remove_pending(completion);
        }
    }
}

int Watches::notify_room(std::uint64_t events_so_far) {
    if (!room_is_due(events_so_far)) {
        return 0;
    }
    // This notification counts as an event, but must not cause another.
    events_seen_ = events_so_far + 1;
    due_.assign(for_room_.rbegin(), for_room_.rend());
    for_room_.clear();
    complete_due([] { return FERRY_DONE; });
    return 1;
}

int Watches::notify_time(support::Duration now) {
    const auto first_due = std::ranges::lower_bound(for_time_, now, std::greater{}, &Watch::time);
    const auto count = static_cast<int>(for_time_.end() - first_due);
    due_.insert(due_.end(), first_due, for_time_.end());
    for_time_.erase(first_due, for_time_.end());
    complete_due([] { return FERRY_DONE; });
    return count;
}

void Watches::notify_end(const Endpoint& endpoint) {
    const auto concerned = [&](const Watch& watch) { return watch.endpoint == &endpoint; };
    std::ranges::copy_if(for_peers_.rbegin(), for_peers_.rend(), std::back_inserter(due_), concerned);
    std::erase_if(for_peers_, concerned);
    complete_due([&] { return endpoint.status(); });
}

void Watches::cancel_all() {
    for (std::vector<Watch>* list : {&for_room_, &for_peers_, &for_time_}) {
        due_.insert(due_.end(), list->rbegin(), list->rend());
        list->clear();
    }
    complete_due([] { return support::fail(FERRY_ERR_CANCELLED, "the worker is being destroyed"); });
}

void Watches::complete_due(const std::function<ferry_status()>& outcome) {
    while (!due_.empty()) {
        const Watch watch = due_.back();
        due_.pop_back();
        completions_.complete(watch.completion, watch.endpoint != nullptr ? watch.endpoint->peer : ferry_peer{},
                              outcome());
    }
}

}  // namespace ferry::core
