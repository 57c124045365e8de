#include "port.hpp"

namespace ferry::verbs {
namespace {

template <class Step>
void attempt(Endpoint& endpoint, Step step) {
    try {
        step();
    } catch (const std::exception& problem) {
        endpoint.set_failed(problem.what(), false);
    }
}

}  // namespace

Port::Port(const kit::Scope& its_scope, const Device& its_device, Queues& its_queues, ConnectionManager& its_cm,
           std::uint32_t its_worker, const ferry_btl_upcalls& its_upcalls)
    : scope{its_scope}, device{its_device}, queues{its_queues}, cm{its_cm}, worker{its_worker}, upcalls{its_upcalls} {
    poller_.watch(queues.completions().descriptor());
    poller_.watch(cm.descriptor(worker));
}

Endpoint& Port::connect(const Route& route, std::uint32_t peer_worker, void* link) {
    const auto number = static_cast<std::uint32_t>(endpoints_.size());
    return *endpoints_.emplace_back(std::make_unique<Endpoint>(*this, number, route, peer_worker, link));
}

int Port::progress() noexcept {
    try {
        return cm.has_events(worker) || has_deferred_work ? poll_cm_events() : poll_cq();
    } catch (const std::exception& problem) {
        set_all_failed(problem.what());
        return 1;
    }
}

bool Port::arm() noexcept {
    if (polled_.empty()) {
        queues.completions().arm();
        polled_ = queues.completions().poll(room_);
    }
    return polled_.empty() && !has_deferred_work;
}

int Port::poll_cq() {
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
            attempt(endpoint, [&] { endpoint.on_completion(done); });
        }
    }
    queues.repost(std::span{used}.first(count));
    return static_cast<int>(batch.size());
}

void*& Port::link_of(std::uint32_t qp) {
    void**& link = links_by_qp_[qp];
    if (link == nullptr) [[unlikely]] {
        link = &links_[cm.sender_of(qp)];
    }
    return *link;
}

// A failed receive is ignored: its sender has abandoned the queue pair, and will reconnect or report the failure.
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
    const PeerWorker sender = cm.sender_of(done.qp_num);
    if (const ferry_status status = upcalls.accept(upcalls.port, data, done.byte_len, sender.worker, &link);
        status < 0 && status != FERRY_ERR_PEER_FAILED) {
        cm.disconnect(worker, sender);
    }
}

int Port::poll_cm_events() {
    const std::vector<CmEvent> all = cm.take_events(worker);
    // Deliver a peer's last messages before its failure. They are in the completion queue by now.
    int events = 0;
    const auto capacity = static_cast<int>(queues.capacity());
    for (int taken = 1; taken != 0 && events < capacity; events += taken) {
        taken = poll_cq();
    }
    for (const CmEvent& event : all) {
        on_cm_event(event);
    }
    // By index, because an upcall may connect.
    while (std::exchange(has_deferred_work, false)) {
        for (std::size_t index = 0; index < endpoints_.size(); ++index) {
            endpoints_[index]->purge();
        }
    }
    for (const CmEvent& event : all) {
        report_failed_senders(event);
    }
    if (std::ranges::none_of(endpoints_, &Endpoint::is_live)) {
        cm.deactivate(worker);
    }
    return events + 1;
}

void Port::on_cm_event(const CmEvent& event) {
    if (event.retired) {
        links_by_qp_.erase(event.retired->qp_num);
    }
    for (std::size_t index = 0; index < endpoints_.size(); ++index) {
        Endpoint& endpoint = *endpoints_[index];
        if (!event.concerns(endpoint.peer())) {
            continue;
        }
        if (event.kind == CmEvent::Kind::established) {
            attempt(endpoint, [&] { endpoint.on_established(event.qp); });
        } else if (event.kind == CmEvent::Kind::broken) {
            attempt(endpoint, [&] { endpoint.on_broken(event.qp, event.next_psn); });
        } else if (event.kind == CmEvent::Kind::late) {
            endpoint.on_late();
        } else if (event.kind == CmEvent::Kind::paused || event.kind == CmEvent::Kind::resumed) {
            endpoint.paused_by_peer = event.kind == CmEvent::Kind::paused;
        } else {
            endpoint.set_failed(event.reason, event.kind == CmEvent::Kind::finished);
        }
    }
}

// Reports the failure of senders to which this port has no endpoint: ferry replies on another rail, or could not
// connect.
void Port::report_failed_senders(const CmEvent& event) {
    const auto has_endpoint = [&](PeerWorker sender) {
        return std::ranges::any_of(endpoints_, [&](const auto& endpoint) { return endpoint->peer() == sender; });
    };
    for (auto& [sender, link] : links_) {
        if (event.kind >= CmEvent::Kind::finished && event.concerns(sender) && link != nullptr) {
            if (void* const gone = std::exchange(link, nullptr); !has_endpoint(sender)) {
                upcalls.failed(gone, event.kind == CmEvent::Kind::finished ? 1 : 0, event.reason.c_str());
            }
        }
    }
}

void Port::set_all_failed(const char* reason) noexcept {
    for (const auto& endpoint : endpoints_) {
        endpoint->set_failed(reason, false);
    }
}

}  // namespace ferry::verbs
