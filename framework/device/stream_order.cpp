#include "device/stream_order.hpp"

namespace ferry::device {

ferry_status StreamOrder::after(void* stream, Kind kind, ferry_completion* completion, Start start) {
    const kit::Accelerator& accelerator = worker_.resources.accelerators.require();
    if (accelerator.operations->record_event == nullptr) {
        throw Error{FERRY_ERR_UNSUPPORTED, "this accelerator has no streams"};
    }
    kit::DeviceCopy event;
    support::check(event.follow(accelerator, stream));
    by_stream_[stream].push_back({event, kind, completion, std::move(start)});
    core::add_pending(completion);
    worker_.poll_later();
    return FERRY_POSTED;
}

std::size_t StreamOrder::cancel(ferry_completion& completion) {
    const std::size_t before = cancelled_.size();
    for (auto& [stream, queue] : by_stream_) {
        for (Waiting& waiting : queue) {
            if (waiting.completion == &completion && waiting.kind == Kind::receive) {
                cancelled_.push_back(&completion);
                waiting = {waiting.event, waiting.kind, nullptr, nullptr};
            }
        }
    }
    return cancelled_.size() - before;
}

void StreamOrder::withdraw(ferry_completion& completion) {
    for (auto& [stream, queue] : by_stream_) {
        for (Waiting& waiting : queue) {
            if (waiting.completion == &completion && waiting.kind != Kind::transfer) {
                core::remove_pending(completion);
                waiting = {waiting.event, waiting.kind, nullptr, nullptr};
            }
        }
    }
}

// False if the oldest has to wait, for its stream or for room.
bool StreamOrder::try_to_start(std::deque<Waiting>& queue) noexcept {
    Waiting& oldest = queue.front();
    ferry_status status = oldest.event.test();
    if (status == FERRY_POSTED) {
        return false;
    }
    const bool is_wanted = bool{oldest.start};
    if (is_wanted && status == FERRY_DONE) {
        status = support::guard([&] { return oldest.start(oldest.completion); });
    }
    if (status == FERRY_RETRY) {
        return false;
    }
    ferry_completion* const completion = oldest.completion;
    queue.pop_front();
    if (status == FERRY_POSTED && completion != nullptr) {
        core::remove_pending(*completion);  // the operation counts for itself now
    } else if (is_wanted && status != FERRY_POSTED) {
        worker_.complete(completion, status);
    }
    return true;
}

int StreamOrder::poll() noexcept {
    int events = 0;
    for (std::size_t left = cancelled_.size(); left != 0; --left, ++events) {
        ferry_completion* const completion = cancelled_.front();
        cancelled_.pop_front();
        worker_.complete(completion, support::fail(FERRY_ERR_CANCELLED, "the receive was cancelled"));
    }
    for (auto& [stream, queue] : by_stream_) {
        // No more than there are now, since each callback may add another.
        for (std::size_t left = queue.size(); left != 0 && try_to_start(queue); --left) {
            ++events;
        }
    }
    std::erase_if(by_stream_, [](const auto& each) { return each.second.empty(); });
    if (!by_stream_.empty() || !cancelled_.empty()) {
        worker_.poll_later();
    }
    return events;
}

void StreamOrder::report(const core::Endpoint* endpoint, core::PendingReport& pending) {
    for (const auto& [stream, queue] : by_stream_) {
        if (endpoint == nullptr && std::ranges::any_of(queue, [](const Waiting& each) { return bool{each.start}; })) {
            pending.add(fmt::format("waits for the work on device stream {}", stream));
        }
    }
}

void StreamOrder::for_each_completion(const core::CompletionVisitor& visit) {
    for (auto& [stream, queue] : by_stream_) {
        for (Waiting& waiting : queue) {
            visit(waiting.completion);
        }
    }
    std::ranges::for_each(cancelled_, visit);
}

// The plugin frees the events that are left when it closes.
void StreamOrder::reset() {
    while (!by_stream_.empty() || !cancelled_.empty()) {
        for (const auto& [stream, queue] : std::exchange(by_stream_, {})) {
            for (const Waiting& waiting : queue) {
                if (waiting.start) {
                    cancelled_.push_back(waiting.completion);
                }
            }
        }
        poll();
    }
}

}  // namespace ferry::device
