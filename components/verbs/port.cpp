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
    const auto number = static_cast<std::uint32_t>(
        std::ranges::find(endpoints_, nullptr, &std::unique_ptr<Endpoint>::get) - endpoints_.begin());
    endpoints_.resize(std::max<std::size_t>(endpoints_.size(), number + 1));
    return *(endpoints_[number] = std::make_unique<Endpoint>(*this, number, route, peer_worker, link));
}

bool Port::release(void* link) {
    for (auto& [sender, known] : links_) {
        known = known != link ? known : nullptr;
    }
    for (std::unique_ptr<Endpoint>& endpoint : endpoints_) {
        if (endpoint && endpoint->link() == link) {
            if (endpoint->is_live()) {
                endpoint->disconnect();
                return false;
            }
            endpoint.reset();
        }
    }
    return true;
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
        } else if (Endpoint* const endpoint = endpoints_[Endpoint::number_in(done.wr_id)].get()) {
            attempt(*endpoint, [&] { endpoint->on_completion(done); });
        }
    }
    queues.repost(std::span{used}.first(count));
    return static_cast<int>(batch.size());
}

// Null if the queue pair has been retired.
void** Port::link_of(std::uint32_t qp) {
    if (const auto known = links_by_qp_.find(qp); known != links_by_qp_.end()) [[likely]] {
        return known->second;
    }
    const std::optional<PeerWorker> sender = cm.sender_of(qp);
    return sender ? links_by_qp_[qp] = &links_[*sender] : nullptr;
}

void Port::accept(std::uint32_t qp, kit::Bytes introduction, void*& link) {
    link = nullptr;
    if (const std::optional<PeerWorker> sender = cm.sender_of(qp)) {
        upcalls.accept(upcalls.port, introduction.data(), introduction.size(), sender->worker, &link);
        if (link == nullptr) {
            cm.disconnect(worker, *sender, {0, kit::connection_in(introduction).own});
        }
    }
}

// A failed receive is ignored: its sender has abandoned the queue pair, and will reconnect or report the failure.
void Port::receive(const ibv_wc& done) {
    void** const link = done.status == IBV_WC_SUCCESS ? link_of(done.qp_num) : nullptr;
    if (link == nullptr) [[unlikely]] {
        return;
    }
    const std::byte* const data = queues.received(done.wr_id);
    if ((done.wc_flags & IBV_WC_WITH_IMM) == 0) [[unlikely]] {
        accept(done.qp_num, {data, done.byte_len}, *link);
    } else if (*link != nullptr) [[likely]] {
        kit::deliver(upcalls, *link, done.imm_data, data, done.byte_len);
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
            if (endpoints_[index]) {
                endpoints_[index]->purge();
            }
        }
    }
    for (const CmEvent& event : all) {
        report_failed_senders(event);
    }
    if (std::ranges::none_of(endpoints_, [](const auto& endpoint) { return endpoint && endpoint->is_live(); })) {
        cm.deactivate(worker);
    }
    return events + 1;
}

bool Port::concerns(const CmEvent& event, PeerWorker peer, void* link) const {
    return event.concerns(peer) &&
           (!event.connection || kit::is_same_connection(kit::connection_of(upcalls, link), *event.connection));
}

void Port::on_cm_event(const CmEvent& event) {
    if (event.retired) {
        links_by_qp_.erase(event.retired->qp_num);
        cm.forget_sender(event.retired->qp_num);
    }
    for (std::size_t index = 0; index < endpoints_.size(); ++index) {
        if (Endpoint* const endpoint = endpoints_[index].get();
            endpoint != nullptr && concerns(event, endpoint->peer(), endpoint->link())) {
            attempt(*endpoint, [&] { endpoint->on_cm_event(event); });
        }
    }
}

// Reports the failure of senders to which this port has no endpoint: ferry replies on another rail, or could not
// connect.
void Port::report_failed_senders(const CmEvent& event) {
    if (event.kind < CmEvent::Kind::finished) {
        return;
    }
    const auto has_endpoint = [&](PeerWorker sender, const void* link) {
        return std::ranges::any_of(endpoints_, [&](const auto& endpoint) {
            return endpoint && endpoint->peer() == sender && endpoint->link() == link;
        });
    };
    for (auto& [sender, link] : links_) {
        if (link != nullptr && concerns(event, sender, link)) {
            if (void* const gone = std::exchange(link, nullptr); !has_endpoint(sender, gone)) {
                upcalls.failed(gone, event.kind == CmEvent::Kind::finished ? 1 : 0, event.reason.c_str());
            }
        }
    }
    // The session's queue pairs have been retired.
    if (event.peer.worker == CmEvent::all_workers) {
        std::erase_if(links_, [&](const auto& entry) { return event.concerns(entry.first); });
    }
}

void Port::set_all_failed(const char* reason) noexcept {
    for (const auto& endpoint : endpoints_) {
        if (endpoint) {
            endpoint->set_failed(reason, false);
        }
    }
}

}  // namespace ferry::verbs
