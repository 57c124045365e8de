#include "receiver.hpp"

namespace ferry::verbs {
namespace {

using Kind = CmEvent::Kind;
using namespace std::chrono_literals;

// A sender that takes longer is stopped or dead, and another is asked too.
constexpr Clock::duration usual_reclaim_time = 100ms;
constexpr Clock::duration idle_check_interval = 1s;

std::int32_t ahead(std::uint32_t count, std::uint32_t of) { return static_cast<std::int32_t>(count - of); }

}  // namespace

Receiver::Receiver(const kit::Scope& scope, const Device& device, Queues& queues, ConnectionManager& cm,
                   std::uint32_t worker, std::function<void()> drain_completions)
    : scope_{scope},
      device_{device},
      queues_{queues},
      cm_{cm},
      worker_{worker},
      drain_completions_{std::move(drain_completions)},
      limit_{queues.sizes().connections, [&queues] { return queues.make_receiver(); }},
      free_credits_{queues.sizes().receives},
      free_extras_{queues.sizes().receives} {}

Sender* Receiver::find(PeerWorker peer) {
    const auto known = senders_.find(peer);
    return known != senders_.end() ? &known->second : nullptr;
}

// ---- Queue pairs ----

// CM messages may come twice, and overtake each other. Their serials tell.
bool Receiver::on_cm_event(const CmEvent& event) {
    if (event.peer.worker == CmEvent::all_workers) {
        for (auto& [peer, sender] : senders_in(event)) {
            close(sender);
        }
        return true;
    }
    if (!event.is_from_sender()) {
        return true;
    }
    Sender& sender = senders_.try_emplace(event.peer, Sender{event.peer}).first->second;
    if (event.kind == Kind::paused || event.kind == Kind::resumed) {
        return std::exchange(sender.pause_serial, std::max(sender.pause_serial, event.serial)) < event.serial;
    }
    if (event.kind == Kind::requested) {
        on_connect_request(sender, event);
    } else if (event.kind == Kind::closed && event.request >= sender.serial) {
        sender.serial = event.request;
        close(sender);
    } else if (const std::uint64_t theirs = event.connection ? event.connection->own : 0;
               event.kind == Kind::failed && theirs != 0 && theirs >= sender.connection.own &&
               event.serial > sender.serial) {
        sender.serial = event.serial;  // its connect request may still arrive
        close(sender);
    }
    return event.kind == Kind::failed;
}

void Receiver::on_connect_request(Sender& sender, const CmEvent& event) {
    if (event.serial > sender.serial) {
        close(sender);
        sender.serial = event.serial;
        sender.connection = event.connection.value_or(ferry_btl_connection{});
        sender.inbound = {event.serial, event.route, event.qp, ++last_place_};
        waiting_.emplace(sender.inbound.place, &sender);
        open_waiting(Clock::now());
        if (!waiting_.contains(last_place_)) {
            return;
        }
    }
    if (event.serial == sender.inbound.request) {
        answer(sender);
    } else {
        cm_.answer(sender.peer, event.serial, 0, 0);
    }
}

void Receiver::answer(const Sender& sender) {
    const Sender::Inbound& inbound = sender.inbound;
    cm_.answer(sender.peer, inbound.request, inbound.qp ? inbound.qp->qp_num : CmMessage::queued, inbound.granted);
}

void Receiver::open_waiting(Clock::time_point now) {
    while (!waiting_.empty() && limit_.has_room(by_qp_.size(), now)) {
        Sender& sender = *waiting_.begin()->second;
        try {
            accept(sender, now);
        } catch (const Error& problem) {
            scope_.warn(std::string{"refusing a peer's connection through verbs: "} + problem.what());
            cm_.answer(sender.peer, sender.inbound.request, 0, 0);
            close(sender);
        }
    }
}

void Receiver::accept(Sender& sender, Clock::time_point now) {
    Sender::Inbound& inbound = sender.inbound;
    Owned<ibv_qp> qp = limit_.try_to_make(by_qp_.size(), now);
    if (!qp) {
        return;
    }
    device_.connect(*qp, inbound.route.path, inbound.route.peer, inbound.peer_qp);
    by_qp_.emplace(qp->qp_num, &sender);
    waiting_.erase(inbound.place);
    inbound.qp = std::move(qp);
    inbound.opened_at = now;
    inbound.last_use = ++uses_;
    // The first few senders may begin with a burst. Half of the extras are kept for those that prove busy.
    set_window(inbound, base_window + (free_extras_ - std::min(free_extras_, queues_.sizes().receives / 2)) / 4);
    inbound.granted = take_credits(inbound.window);
    inbound.grant_at = inbound.granted - inbound.granted / 2;
    if (inbound.granted == 0) {
        starved_.insert(&sender);
    }
    answer(sender);
}

// The error state keeps it from taking another receive. Destroying it would discard its completions.
void Receiver::close(Sender& sender) {
    Sender::Inbound& inbound = sender.inbound;
    waiting_.erase(inbound.place);
    if (inbound.qp) {
        inbound.reclaimed_at = Clock::now();
        ibv_qp_attr stopped{};
        stopped.qp_state = IBV_QPS_ERR;
        ibv_modify_qp(inbound.qp.get(), &stopped, IBV_QP_STATE);
        drain_completions_();
        starved_.erase(&sender);
        by_qp_.erase(inbound.qp->qp_num);
        free_credits_ += static_cast<std::uint32_t>(std::max(ahead(inbound.granted, inbound.received), 0));
        set_window(inbound, base_window);
        busy_ -= inbound.is_busy ? 1 : 0;
        inbound.qp.reset();
        limit_.on_closed(by_qp_.size());
    }
    inbound = {};
    serve_starved();
}

void Receiver::disconnect(PeerWorker peer, ferry_btl_connection connection) {
    if (Sender* const sender = find(peer);
        sender != nullptr && (connection.peer != 0 ? sender->connection.own == connection.peer
                                                   : kit::is_same_connection(connection, sender->connection))) {
        close(*sender);
    }
}

void Receiver::reclaim(Sender& sender, Clock::time_point now) {
    if (!sender.inbound.reclaimed_at) {
        sender.inbound.reclaimed_at = now;
        cm_.notify(worker_, sender.peer, {.kind = CmMessage::Kind::reclaim, .request = sender.inbound.request});
    }
}

void Receiver::make_room(Clock::time_point now) {
    if (!is_short()) {
        return;
    }
    std::vector<Sender*> victims;
    std::size_t wanted = std::max<std::size_t>(waiting_.size(), 1);
    for (const auto& [qp, sender] : by_qp_) {
        const Sender::Inbound& inbound = sender->inbound;
        if (inbound.reclaimed_at) {
            wanted -= wanted != 0 && now - *inbound.reclaimed_at < usual_reclaim_time ? 1 : 0;
        } else if (now - inbound.opened_at >= shortest_turn &&
                   (!waiting_.empty() || inbound.granted != inbound.received)) {
            victims.push_back(sender);
        }
    }
    keep_least_recent(victims, wanted, [](const Sender* sender) { return sender->inbound.last_use; });
    for (Sender* const sender : victims) {
        reclaim(*sender, now);
    }
}

// Works around Soft-RoCE: if a region is deregistered during a read, it sends a NAK with the PSN of the read's first
// packet. The initiator drops that as a duplicate, and would wait forever.
void Receiver::report_broken() {
    for (const auto& [qp, sender] : by_qp_) {
        Sender::Inbound& inbound = sender->inbound;
        ibv_qp_attr now{};
        ibv_qp_init_attr made{};
        if (!inbound.reported_broken &&
            ibv_query_qp(inbound.qp.get(), &now, IBV_QP_STATE | IBV_QP_RQ_PSN, &made) == 0 &&
            now.qp_state == IBV_QPS_ERR) {
            inbound.reported_broken = true;
            cm_.notify(worker_, sender->peer,
                       {.kind = CmMessage::Kind::broken, .request = inbound.request, .next_psn = now.rq_psn});
        }
    }
}

// ---- Credits ----

Sender* Receiver::on_message(std::uint32_t qp) {
    const auto known = by_qp_.find(qp);
    if (known == by_qp_.end()) [[unlikely]] {
        return nullptr;
    }
    ++known->second->inbound.received;
    known->second->inbound.last_use = ++uses_;
    return known->second;
}

void Receiver::on_consumed(Sender& sender, std::uint64_t request) {
    ++free_credits_;
    if (!starved_.empty()) [[unlikely]] {
        serve_starved();
    }
    if (sender.inbound.request == request) [[likely]] {
        ++sender.inbound.consumed;
        grant(sender);
    }
}

void Receiver::on_grant_completed(const ibv_wc& done) {
    const auto known = by_qp_.find(done.qp_num);
    if (known == by_qp_.end() || done.wr_id != work_id(Work::grant, known->second->inbound.place)) {
        return;
    }
    if (done.status == IBV_WC_SUCCESS) [[likely]] {
        known->second->inbound.is_granting = false;
        grant(*known->second);
    } else {
        reclaim(*known->second, Clock::now());  // it may be waiting for these credits
    }
}

void Receiver::set_window(Sender::Inbound& inbound, std::uint32_t window) {
    free_extras_ = free_extras_ + inbound.window - window;
    inbound.window = window;
}

std::uint32_t Receiver::take_credits(std::uint32_t wanted) {
    for (std::uint32_t added = 1; free_credits_ < wanted && added != 0; free_credits_ += added) {
        added = queues_.add_receives();
    }
    const std::uint32_t taken = std::min(wanted, free_credits_);
    free_credits_ -= taken;
    return taken;
}

void Receiver::grant(Sender& sender) {
    Sender::Inbound& inbound = sender.inbound;
    if (inbound.is_granting || ahead(inbound.consumed, inbound.grant_at) < 0) [[likely]] {
        return;
    }
    if (inbound.received != 0) {
        busy_ += std::exchange(inbound.is_busy, true) ? 0 : 1;
        const std::uint32_t wanted = std::min(2 * inbound.window, fair_window());
        set_window(inbound, std::min(wanted, inbound.window + free_extras_));
        if (inbound.window < wanted) {
            reclaim_idle_windows(Clock::now());
        }
    }
    const std::int32_t lacking = ahead(inbound.consumed + inbound.window, inbound.granted);
    const std::uint32_t more = take_credits(static_cast<std::uint32_t>(std::max(lacking, 0)));
    if (more == 0) {
        if (lacking > 0) {
            starved_.insert(&sender);
        }
        return;
    }
    // The next grant waits until the credits before this one are spent; see unseen_grants.
    inbound.grant_at = inbound.granted + more - std::min(more, inbound.window / 2);
    inbound.granted += more;
    if (inbound.received == 0) {
        cm_.notify(worker_, sender.peer,
                   {.kind = CmMessage::Kind::credit, .request = inbound.request, .credits = inbound.granted});
        return;
    }
    ibv_send_wr request{};
    request.wr_id = work_id(Work::grant, inbound.place);
    request.opcode = IBV_WR_SEND_WITH_IMM;
    request.send_flags = IBV_SEND_SIGNALED;
    request.imm_data = inbound.granted;
    inbound.is_granting = true;
    if (ibv_send_wr* refused = nullptr; ibv_post_send(inbound.qp.get(), &request, &refused) != 0) {
        reclaim(sender, Clock::now());
    }
}

void Receiver::serve_starved() {
    while (!starved_.empty() && free_credits_ != 0) {
        grant(*starved_.extract(starved_.begin()).value());
    }
}

// Credits that have been granted come back only when their queue pair is closed.
void Receiver::reclaim_idle_windows(Clock::time_point now) {
    if (now < next_idle_check_) {
        return;
    }
    next_idle_check_ = now + idle_check_interval;
    const std::uint64_t idle_up_to = std::exchange(uses_at_idle_check_, uses_);
    for (const auto& [qp, sender] : by_qp_) {
        if (sender->inbound.window > fair_window() && sender->inbound.last_use <= idle_up_to) {
            reclaim(*sender, now);
        }
    }
}

}  // namespace ferry::verbs
