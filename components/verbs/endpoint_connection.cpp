// An endpoint's queue pair, from its request to its end, and the endpoint's failure.
#include "port.hpp"

namespace ferry::verbs {

Endpoint::Endpoint(Port& port, std::uint32_t number, const Route& route, std::uint32_t peer_worker, void* link)
    : port_{port},
      number_{number},
      route_{route},
      peer_{port.cm.session_with(route.peer, route.path), peer_worker},
      link_{link},
      first_connection_{connection()} {}

Endpoint::~Endpoint() {
    if (reserved_buffer_) {
        port_.queues.give_back(*reserved_buffer_);
    }
}

ferry_btl_connection Endpoint::connection() const { return kit::connection_of(port_.upcalls, link_); }

// ---- Opening ----

void Endpoint::request_qp() {
    place_ = port_.cache.request(*this);
    state_ = State::waiting;
    port_.manage_soon();
}

void Endpoint::connect(Owned<ibv_qp> qp, Clock::time_point now) {
    qp_ = std::move(qp);
    state_ = State::connecting;
    changed_at_ = now;
    ++generation_;
    retired_psn_ = granted_ = sent_ = 0;
    is_late_ = is_reclaimed_ = false;
    request_ = port_.cm.notify(port_.worker, peer_,
                               {.path = route_.path,
                                .kind = CmMessage::Kind::connect_request,
                                .qp = qp_->qp_num,
                                .connection = first_connection_});
}

void Endpoint::on_answer(const CmEvent& event) {
    using Kind = CmEvent::Kind;
    const bool is_awaited = state_ == State::connecting;
    if (event.kind == Kind::established && is_awaited) {
        on_established(event);
    } else if (event.kind == Kind::late && is_awaited) {
        is_late_ = true;
        if (!reached_) {
            port_.report_reached(*this, FERRY_RETRY);
        }
    } else if (event.kind == Kind::rejected && is_awaited) {
        set_failed("it has closed the connection, or cannot create a queue pair; its own log gives the reason", false);
    } else if (event.kind == Kind::credited) {
        take_credits(event.credits);
    } else if (event.kind == Kind::broken && !is_awaited) {
        on_broken(event.next_psn);
    } else if (event.kind == Kind::reclaimed) {
        is_reclaimed_ = true;
    }
    if (is_reclaimed_ && state_ == State::open) {
        close(Clock::now());
    }
}

void Endpoint::on_established(const CmEvent& event) {
    port_.device.connect(*qp_, route_.path, route_.peer, event.qp);
    for (std::uint32_t count = 0; count < unseen_grants; ++count) {
        post_grant_receive();
    }
    state_ = State::open;
    changed_at_ = Clock::now();
    last_use_ = ++port_.uses;
    if (!std::exchange(reached_, true)) {
        port_.report_reached(*this, FERRY_DONE);
    }
    take_credits(event.credits);
}

// ---- Credits ----

void Endpoint::post_grant_receive() {
    ibv_recv_wr request{id_for(Work::grant_received), nullptr, nullptr, 0};
    ibv_recv_wr* refused = nullptr;
    ibv_post_recv(qp_.get(), &request, &refused);  // it fails only on a broken queue pair, which is replaced
}

void Endpoint::on_grant(const ibv_wc& done) {
    if (done.status == IBV_WC_SUCCESS && is_current(done)) {
        post_grant_receive();
        take_credits(done.imm_data);
    }
}

void Endpoint::take_credits(std::uint32_t granted) {
    granted_ = static_cast<std::int32_t>(granted - granted_) > 0 ? granted : granted_;
    post_queued();
}

// ---- Closing ----

bool Endpoint::may_close(Clock::time_point now) const {
    return state_ == State::open ? now - changed_at_ >= shortest_turn : state_ == State::connecting && is_late_;
}

void Endpoint::close(Clock::time_point now) {
    state_ = State::closing;
    changed_at_ = now;
    if (retired_ == posted_) {
        drop_qp();
        return;
    }
    port_.manage_soon();
    if (!at(posted_ - 1).signalled) {
        // A zero-length write needs no key. Its completion stands in for that of the last request.
        ibv_send_wr request{};
        request.opcode = IBV_WR_RDMA_WRITE;
        request.send_flags = IBV_SEND_SIGNALED;
        static_cast<void>(post(request, posted_ - 1));
    }
}

// What has been posted and has not completed goes again on the next one.
void Endpoint::drop_qp() {
    for (; posted_ != retired_; --posted_) {
        unposted_messages_ += at(posted_ - 1).is_message() ? 1 : 0;
    }
    qp_.reset();
    state_ = State::idle;
    port_.cache.release(*this, place_);
    port_.count_event();  // a message that has been refused for lack of credits may wait in the ring now
    port_.cm.cancel(request_);
    port_.cm.notify(port_.worker, peer_, {.kind = CmMessage::Kind::close, .request = request_});
    if (retired_ != queued_ || !reached_) {
        request_qp();
    } else if (!has_reservation_) {
        ring_ = std::vector<WorkRequest>{};
    }
}

// The peer's queue pair entered the error state before `next_psn`; there may be no error completion here. Reads are
// repeated, so the one whose region was deregistered gets its usual error. Other requests that the peer has executed
// must not repeat, and become empty writes.
void Endpoint::on_broken(std::uint32_t next_psn) {
    constexpr std::uint32_t psn_mask = (1U << 24U) - 1;
    std::uint32_t done = (next_psn - retired_psn_) & psn_mask;
    done = done > psn_mask / 2 ? 0 : done;
    for (std::uint32_t position = retired_; position != posted_ && packets_of(at(position)) <= done; ++position) {
        WorkRequest& work = at(position);
        done -= packets_of(work);
        if (work.is_atomic()) {
            throw Error{FERRY_ERR_PEER_FAILED, "its queue pair has broken, and the result of an atomic is lost"};
        }
        if (work.opcode != IBV_WR_RDMA_READ) {
            work.opcode = IBV_WR_RDMA_WRITE;
            work.local.length = 0;
            work.is_inline = false;
        }
    }
    drop_qp();
}

std::uint32_t Endpoint::packets_of(const WorkRequest& work) const {
    const std::uint32_t mtu_bits = 7 + std::min<std::uint32_t>(port_.device.link().active_mtu, route_.peer.mtu);
    return work.local.length == 0 ? 1 : ((work.local.length - 1) >> mtu_bits) + 1;
}

// ---- Pausing and failing ----

// A peer's credits may last for long, so it is told.
void Endpoint::pause(bool paused) {
    if (std::exchange(pauses_peer_, paused) != paused) {
        port_.cm.notify(
            port_.worker, peer_,
            {.kind = paused ? CmMessage::Kind::pause : CmMessage::Kind::resume, .connection = connection()});
    }
}

void Endpoint::on_peer_event(const CmEvent& event) {
    if (event.is_end()) {
        set_failed(event.reason, false, event.kind == CmEvent::Kind::finished);
    } else {
        paused_by_peer_ = event.kind == CmEvent::Kind::paused;
    }
}

void Endpoint::disconnect() {
    const std::scoped_lock lock{port_.mutex};
    abort();
}

void Endpoint::abort() {
    wanted_ = false;
    set_failed("this process has closed the connection", true);
    if (std::exchange(tells_peer_, false)) {
        port_.disconnect(peer_, connection());
    }
}

void Endpoint::set_failed(std::string reason, bool tells_peer, bool finished) noexcept {
    if (state_ < State::failed) {
        state_ = State::failed;
        finished_ = finished;
        tells_peer_ = tells_peer;
        reason_ = std::move(reason);
        qp_.reset();
        port_.cm.cancel(request_);
        port_.cache.release(*this, place_);
        port_.purge_later(*this);
    }
}

void Endpoint::purge() {
    if (std::exchange(tells_peer_, false)) {
        kit::guard([&] { port_.disconnect(peer_, connection()); });
    }
    while (retired_ != queued_) {
        retire(FERRY_ERR_PEER_FAILED);
    }
}

void Endpoint::report_failure() {
    state_ = State::purged;
    ring_ = std::vector<WorkRequest>{};
    if (wanted_ && !reached_ && !finished_) {
        port_.call_up([&] { port_.upcalls.reached(link_, this, explain(FERRY_ERR_PEER_FAILED)); });
    } else if (wanted_) {
        port_.call_up([&] { port_.upcalls.failed(link_, finished_ ? 1 : 0, reason_.c_str()); });
    }
}

ferry_status Endpoint::explain(ferry_status status) const {
    return status == FERRY_ERR_PEER_FAILED ? kit::fail(status, reason_.c_str()) : status;
}

}  // namespace ferry::verbs
