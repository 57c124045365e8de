#include "port.hpp"

#include <sys/timerfd.h>

namespace ferry::smcuda {

Port::Port(const Segment& segment, std::uint32_t worker, const ferry_btl_upcalls& upcalls, const Tuning& tuning,
           IpcCache& ipc_cache, kit::ServiceThread& service_thread)
    : port_{segment,
            upcalls,
            worker,
            {segment.address().id, worker},
            tuning.share_from,
            {segment.scope(), ipc_cache, service_thread}},
      receiver_{port_, endpoints_, tuning.expects_answers} {
    poller_.watch(port_.socket.descriptor(), &port_);
}

Endpoint& Port::connect(Remote& remote, std::uint32_t worker, void* link) {
    if (worker >= remote.address().workers) {
        throw Error{FERRY_ERR_PROTOCOL, "the peer's segment has no control block for that worker"};
    }
    remote.retain();
    if (remote.process().descriptor() >= 0) {
        poller_.watch(remote.process().descriptor(), &remote);
    } else if (!remote.process().is_self() && !timer_) {
        timer_.emplace().set(liveness_interval);
        poller_.watch(timer_->descriptor(), &timer_);
    }
    return *live_.emplace_back(&endpoints_.try_emplace(link, port_, receiver_, remote, worker, link).first->second);
}

void Port::close(Endpoint& endpoint, bool has_ended) {
    Remote& remote = endpoint.remote();
    std::erase(live_, &endpoint);
    if (std::ranges::none_of(live_, [&](const Endpoint* other) { return &other->remote() == &remote; })) {
        poller_.forget(remote.process().descriptor());
    }
    endpoint.close();
    remote.release(has_ended);
}

bool Port::release(void* link) {
    if (const auto known = endpoints_.find(link); known != endpoints_.end() && !known->second.is_closed()) {
        close(known->second, false);
    }
    receiver_.release(link);
    endpoints_.erase(link);
    return true;
}

int Port::poll_all() noexcept {
    const int events = receiver_.poll();
    return port_.has_own_work ? events + poll_own_work() : events;
}

int Port::poll_own_work() noexcept {
    int events = finish_shared_copies();
    if (!port_.device_copies.empty()) {
        events += port_.device_copies.poll(port_.upcalls);
    }
    events += port_.refused.poll();
    port_.has_own_work = !port_.being_helped.empty() || !port_.device_copies.empty() || !port_.refused.empty();
    return events;
}

int Port::finish_shared_copies() noexcept {
    const auto helped = std::ranges::find(port_.being_helped, false, &Endpoint::awaits_helper);
    if (helped == port_.being_helped.end()) {
        return 0;
    }
    (*helped)->finish_shared_copy(port_.upcalls);
    return 1;
}

int Port::check() noexcept {
    int events = 0;
    kit::guard([&] {
        events += receiver_.check();
        events += detect_failed_peers();
    });
    return events;
}

int Port::detect_failed_peers() {
    std::array<epoll_event, 64> room{};
    const auto ready = poller_.ready(room);
    const auto signalled = [&](const void* cookie) {
        return std::ranges::any_of(ready, [&](const epoll_event& event) { return event.data.ptr == cookie; });
    };
    if (signalled(&port_)) {
        port_.socket.silence();
    }
    const bool timer_fired = timer_ && signalled(&timer_);
    if (timer_fired) {
        timer_->set(liveness_interval);
    }

    int events = 0;
    // By index, because delivering a peer's last messages may connect.
    for (std::size_t index = 0; index < live_.size();) {
        Endpoint& endpoint = *live_[index];
        const Remote& remote = endpoint.remote();
        if (remote.closed() || signalled(&remote) || (timer_fired && remote.process().ended()) ||
            endpoint.rejection() != Rejection::none) {
            events += set_failed(endpoint);
        } else {
            ++index;
        }
    }
    return events;
}

int Port::set_failed(Endpoint& endpoint) {
    const Remote& remote = endpoint.remote();
    const bool has_ended = remote.closed() || remote.process().ended();
    const Rejection rejection = endpoint.rejection();
    const bool finished = remote.closed() && rejection == Rejection::none;
    const int events = receiver_.drain_rings_of(endpoint, has_ended);
    while (std::ranges::count(port_.being_helped, &endpoint) != 0) {
        endpoint.stop_helper();
        endpoint.finish_shared_copy(port_.upcalls);
    }
    port_.device_copies.purge(remote, port_.upcalls);
    close(endpoint, has_ended);
    port_.upcalls.failed(endpoint.link(), finished ? 1 : 0,
                         rejection == Rejection::disconnected ? given_up_text
                         : has_ended                          ? "its process has ended"
                                     : "it refuses messages from this process; its own log gives the reason");
    return events + 1;
}

bool Port::arm() noexcept {
    // Recheck helpers and closed peers last: their wake-up may have been sent before we asked for one.
    return port_.device_copies.empty() && receiver_.prepare_to_sleep() && port_.refused.prepare_to_sleep() &&
           std::ranges::all_of(port_.being_helped, &Endpoint::awaits_helper) &&
           std::ranges::none_of(live_, [](const Endpoint* endpoint) {
               return endpoint->remote().closed() || endpoint->rejection() != Rejection::none;
           });
}

}  // namespace ferry::smcuda
