#include "port.hpp"

namespace ferry::verbs {
namespace {

template <class Step>
void attempt(Endpoint& endpoint, Step step) {
    try {
        step();
    } catch (const std::exception& problem) {
        endpoint.end(problem.what(), false);
    }
}

}  // namespace

Port::Port(const kit::Scope& its_scope, const Device& its_device, Queues& its_queues, Switchboard& its_switchboard,
           std::uint32_t its_worker, const ferry_btl_upcalls& its_upcalls)
    : scope{its_scope},
      device{its_device},
      queues{its_queues},
      switchboard{its_switchboard},
      worker{its_worker},
      upcalls{its_upcalls} {
    poller_.watch(queues.completions().descriptor());
    poller_.watch(switchboard.descriptor(worker));
}

Endpoint& Port::connect(const Route& route, std::uint32_t peer_worker, void* link) {
    const auto number = static_cast<std::uint32_t>(endpoints_.size());
    return *endpoints_.emplace_back(std::make_unique<Endpoint>(*this, number, route, peer_worker, link));
}

int Port::progress() noexcept {
    try {
        return switchboard.has_news(worker) || any_ended ? take_news() : take_completions();
    } catch (const std::exception& problem) {
        end_all(problem.what());
        return 1;
    }
}

bool Port::arm() noexcept {
    if (polled_.empty()) {
        queues.completions().arm();
        polled_ = queues.completions().poll(room_);
    }
    return polled_.empty() && !any_ended;
}

int Port::take_completions() {
    const std::span<ibv_wc> batch = polled_.empty() ? queues.completions().poll(room_) : std::exchange(polled_, {});
    if (batch.empty()) [[likely]] {
        return 0;
    }
    std::array<std::uint64_t, std::tuple_size_v<decltype(room_)>> used;  // NOLINT(*-member-init)
    std::size_t count = 0;
    for (const ibv_wc& done : batch) {
        if ((done.wr_id & Queues::receive_bit) != 0) {
            used[count++] = done.wr_id;
            receive(done);
        } else {
            Endpoint& endpoint = *endpoints_[Endpoint::number_in(done.wr_id)];
            attempt(endpoint, [&] { endpoint.completed(done); });
        }
    }
    queues.repost(std::span{used}.first(count));
    return static_cast<int>(batch.size());
}

void*& Port::link_of(std::uint32_t queue) {
    void**& link = links_by_queue_[queue];
    if (link == nullptr) [[unlikely]] {
        link = &links_[switchboard.caller_of(queue)];
    }
    return *link;
}

// A receive that fails is one that its sender has given up, and the sender sees to what follows.
void Port::receive(const ibv_wc& done) {
    if (done.status != IBV_WC_SUCCESS) [[unlikely]] {
        return;
    }
    void*& link = link_of(done.qp_num);
    const std::byte* const data = queues.received(done.wr_id);
    if ((done.wc_flags & IBV_WC_WITH_IMM) != 0) [[likely]] {
        if (link != nullptr) [[likely]] {
            kit::deliver(upcalls, link, done.imm_data, data, done.byte_len);
        }
        return;
    }
    const Caller caller = switchboard.caller_of(done.qp_num);
    if (const ferry_status status = upcalls.accept(upcalls.port, data, done.byte_len, caller.worker, &link);
        status < 0 && status != FERRY_ERR_PEER_FAILED) {
        switchboard.hang_up(worker, caller);
    }
}

int Port::take_news() {
    const std::vector<News> all = switchboard.take_news(worker);
    // A peer's last messages come before its end. They are among what the completion queue holds by now.
    int events = 0;
    const auto capacity = static_cast<int>(queues.capacity());
    for (int taken = 1; taken != 0 && events < capacity; events += taken) {
        taken = take_completions();
    }
    for (const News& news : all) {
        act_on(news);
    }
    // By index, because an upcall may connect.
    while (std::exchange(any_ended, false)) {
        for (std::size_t index = 0; index < endpoints_.size(); ++index) {
            endpoints_[index]->bury();
        }
    }
    for (const News& news : all) {
        report_to_callers(news);
    }
    if (std::ranges::none_of(endpoints_, &Endpoint::is_live)) {
        switchboard.deactivate(worker);
    }
    return events + 1;
}

void Port::act_on(const News& news) {
    if (news.retired) {
        links_by_queue_.erase(news.retired->qp_num);
    }
    for (std::size_t index = 0; index < endpoints_.size(); ++index) {
        Endpoint& endpoint = *endpoints_[index];
        if (!news.concerns(endpoint.peer())) {
            continue;
        }
        if (news.kind == News::Kind::answered) {
            attempt(endpoint, [&] { endpoint.answered(news.queue); });
        } else if (news.kind == News::Kind::broken) {
            attempt(endpoint, [&] { endpoint.broken(news.queue, news.next_psn); });
        } else if (news.kind == News::Kind::late) {
            endpoint.late();
        } else if (news.kind == News::Kind::paused || news.kind == News::Kind::resumed) {
            endpoint.paused_by_peer = news.kind == News::Kind::paused;
        } else {
            endpoint.end(news.reason, news.kind == News::Kind::finished);
        }
    }
}

// Ferry may have no endpoint to a caller's module: it answers by another rail, or could not connect back at all.
void Port::report_to_callers(const News& news) {
    const auto has_endpoint = [&](Caller caller) {
        return std::ranges::any_of(endpoints_, [&](const auto& endpoint) { return endpoint->peer() == caller; });
    };
    for (auto& [caller, link] : links_) {
        if (news.kind >= News::Kind::finished && news.concerns(caller) && link != nullptr) {
            if (void* const ended = std::exchange(link, nullptr); !has_endpoint(caller)) {
                upcalls.failed(ended, news.kind == News::Kind::finished ? 1 : 0, news.reason.c_str());
            }
        }
    }
}

void Port::end_all(const char* reason) noexcept {
    for (const auto& endpoint : endpoints_) {
        endpoint->end(reason, false);
    }
}

}  // namespace ferry::verbs
