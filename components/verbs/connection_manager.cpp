#include "connection_manager.hpp"

#include <ferry/kit/devices.hpp>

namespace ferry::verbs {
namespace {

using namespace std::chrono_literals;
using Kind = CmMessage::Kind;
using Duration = ConnectionManager::Clock::duration;

constexpr Duration route_retry_interval = 5s;
constexpr Duration qp_check_interval = 200ms;
constexpr std::chrono::milliseconds retransmit_pause = 10ms;
constexpr std::chrono::milliseconds keep_alive_pause = 250ms;
// The record of a peer that is gone answers its late messages, and its address handle may be in use by a datagram.
constexpr std::size_t most_ended_sessions = 256;

CmMessage make_message(Kind kind, std::uint32_t from_worker = 0, std::uint32_t to_worker = 0, std::uint32_t qp = 0) {
    return {0, 0, 0, 0, {}, {}, kind, qp, from_worker, to_worker};
}

}  // namespace

ConnectionManager::ConnectionManager(const ferry_btl_setup& setup, const Device& device,
                                     const std::deque<Queues>& queues)
    : scope_{setup.scope},
      device_{device},
      queues_{queues},
      peer_timeout_{std::chrono::nanoseconds{setup.peer_timeout_ns}},
      event_queues_(queues.size()),
      clock_{2 * keep_alive_pause},
      datagrams_{device},
      own_{setup.context_id,
           (setup.context_id ^ std::hash<std::string>{}(device.name())) | 1U,
           setup.node_id,
           kit::ProcessName::own(),
           datagrams_.number(),
           device.link().lid,
           static_cast<std::uint8_t>(device.link().active_mtu),
           static_cast<std::uint8_t>(std::min(device.limits().max_qp_rd_atom, 16))} {
    for (const int each : {datagrams_.descriptor(), device.context()->async_fd}) {
        poller_.watch(each);
    }
    thread_.add(this, [this] { return service(); });
}

ConnectionManager::~ConnectionManager() {
    thread_.stop();
    kit::guard([&] { send_shutdowns(); });
    const Clock::time_point deadline = Clock::now() + kit::shutdown_timeout;
    for (service(); !pending_.empty() && Clock::now() < deadline; service()) {
        pollfd watched{poller_.descriptor(), POLLIN, 0};
        poll(&watched, 1, static_cast<int>(retransmit_pause.count()));
    }
}

// ---- Called by the workers ----

Session ConnectionManager::session_with(const Identity& peer, const Path& path) {
    const std::scoped_lock lock{mutex_};
    const Peer* const known = newest_peer(peer.module);
    return (known != nullptr && known->state != Peer::State::failed ? *known : add_peer(peer, path)).session;
}

std::uint64_t ConnectionManager::connect(std::uint32_t from_worker, PeerWorker peer, ferry_btl_connection connection,
                                         const Path& path, std::uint32_t qp) {
    const std::scoped_lock lock{mutex_};
    event_queues_[from_worker].activity = 1;
    Peer* const known = find_peer(peer.session);
    if (known == nullptr) {
        throw Error{FERRY_ERR_PEER_FAILED, "it has finished or failed"};
    }
    if (known->is_gone()) {
        post_peer_gone(from_worker, *known);
        return 0;
    }
    CmMessage message = make_message(Kind::connect_request, from_worker, peer.worker, qp);
    message.path = path;
    message.connection = connection;
    return send_reliably(*known, message);
}

void ConnectionManager::disconnect(std::uint32_t from_worker, PeerWorker peer, ferry_btl_connection connection) {
    const std::scoped_lock lock{mutex_};
    Peer* const known = find_peer(peer.session);
    if (known == nullptr || known->is_gone()) {
        return;
    }
    std::erase_if(pending_, [&](const PendingRequest& pending) {
        return pending.peer == known && pending.message.kind == Kind::connect_request &&
               pending.message.from_worker == from_worker && pending.message.connection.own == connection.own;
    });
    if (InboundConnection& inbound = known->inbound[{peer.worker, from_worker}];
        connection.peer != 0 ? inbound.connection.own == connection.peer
                             : kit::is_same_connection(connection, inbound.connection)) {
        retire_qp(from_worker, std::move(inbound.qp));
    }
    if (known->state == Peer::State::alive) {
        CmMessage message = make_message(Kind::disconnect, from_worker, peer.worker);
        message.connection = connection;
        send_reliably(*known, message);
    }
}

void ConnectionManager::pause(std::uint32_t from_worker, PeerWorker peer, ferry_btl_connection connection,
                              bool paused) {
    const std::scoped_lock lock{mutex_};
    if (Peer* const known = find_peer(peer.session); known != nullptr && !known->is_gone()) {
        CmMessage message = make_message(paused ? Kind::pause : Kind::resume, from_worker, peer.worker);
        message.connection = connection;
        send_reliably(*known, message);
    }
}

bool ConnectionManager::has_finished(Session session) {
    const std::scoped_lock lock{mutex_};
    const Peer* const known = find_peer(session);
    return known != nullptr && known->state == Peer::State::finished;
}

std::optional<PeerWorker> ConnectionManager::sender_of(std::uint32_t qp) {
    const std::scoped_lock lock{mutex_};
    const auto known = senders_.find(qp);
    return known != senders_.end() ? std::optional{known->second} : std::nullopt;
}

void ConnectionManager::forget_sender(std::uint32_t qp) {
    const std::scoped_lock lock{mutex_};
    senders_.erase(qp);
}

std::vector<CmEvent> ConnectionManager::take_events(std::uint32_t worker) {
    const std::scoped_lock lock{mutex_};
    EventQueue& event_queue = event_queues_[worker];
    event_queue.bell.silence();
    event_queue.has_events = false;
    return std::exchange(event_queue.events, {});
}

void ConnectionManager::deactivate(std::uint32_t worker) {
    const std::scoped_lock lock{mutex_};
    const auto is_connected = [&](const auto& peer) {
        return std::ranges::any_of(peer.second.inbound,
                                   [&](const auto& entry) { return entry.first.second == worker && entry.second.qp; });
    };
    event_queues_[worker].activity =
        event_queues_[worker].has_events || std::ranges::any_of(peers_, is_connected) ? 1 : 0;
}

// Announces the shutdown, so that peers can tell an orderly close from a crash.
void ConnectionManager::send_shutdowns() {
    const std::scoped_lock lock{mutex_};
    closing_ = true;
    std::erase_if(pending_, [](const PendingRequest& pending) { return pending.message.kind != Kind::disconnect; });
    for (auto& [session, peer] : peers_) {
        // A peer that has not replied yet may still have received our connect request.
        const bool in_touch = peer.state == Peer::State::alive ||
                              (!peer.is_gone() && peer.keep_alive.silence(clock_.now()) < kit::Handshake::late_after);
        if (in_touch && peer.identity.context != own_.context) {
            send_reliably(peer, make_message(Kind::shutdown));
        }
    }
}

// ---- Under the lock ----

ConnectionManager::Peer* ConnectionManager::find_peer(Session session) {
    const auto known = peers_.find(session);
    return known != peers_.end() ? &known->second : nullptr;
}

ConnectionManager::Peer* ConnectionManager::newest_peer(std::uint64_t module) {
    const auto known = newest_sessions_.find(module);
    return known != newest_sessions_.end() ? find_peer(known->second) : nullptr;
}

void ConnectionManager::forget_old_peers() {
    for (; ended_sessions_.size() > most_ended_sessions; ended_sessions_.pop_front()) {
        Peer& oldest = peers_.at(ended_sessions_.front());
        std::erase_if(pending_, [&](const PendingRequest& pending) { return pending.peer == &oldest; });
        if (newest_peer(oldest.identity.module) == &oldest) {
            newest_sessions_.erase(oldest.identity.module);
        }
        peers_.erase(ended_sessions_.front());
    }
}

ConnectionManager::Peer& ConnectionManager::add_peer(const Identity& identity, const Path& path) {
    const Session session{++last_session_};
    Peer met{session,
             identity,
             path,
             identity.node == own_.node ? kit::watch_process(own_.process, identity.process) : kit::Descriptor{},
             {peer_timeout_, clock_.now()}};
    Peer& peer = peers_.emplace(session, std::move(met)).first->second;
    newest_sessions_[identity.module] = session;
    if (peer.process) {
        poller_.watch(peer.process.get(), &peer);
    }
    return peer;
}

std::uint64_t ConnectionManager::send_reliably(Peer& peer, CmMessage message) {
    message.serial = ++last_serial_;
    pending_.push_back({&peer, message, {{}, clock_.now()}});
    thread_.wake();
    return message.serial;
}

void ConnectionManager::send(Peer& peer, CmMessage message) {
    // On RoCE, ibv_create_ah resolves the peer's MAC address and blocks if there is no answer, so retry seldom.
    if (!peer.route && Clock::now() >= peer.next_route_attempt) {
        ibv_ah_attr route = device_.route(peer.path, peer.identity);
        peer.route.reset(ibv_create_ah(device_.domain(), &route));
        peer.reason = peer.route ? "" : "; there is no route to it: " + kit::errno_text(errno);
        peer.next_route_attempt = Clock::now() + route_retry_interval;
    }
    message.token = peer.identity.module;
    if (message.from_session == 0) {
        message.from_session = static_cast<std::uint64_t>(peer.session);
        message.to_session = peer.peer_session;
    }
    message.from = own_;
    message.path = message.kind == Kind::connect_request ? message.path : peer.path;
    if (peer.route) {
        datagrams_.send(message, *peer.route, peer.identity.ud_qp);
    }
}

void ConnectionManager::post_event(std::uint32_t worker, CmEvent event) {
    EventQueue& event_queue = event_queues_.at(worker);
    event_queue.events.push_back(std::move(event));
    event_queue.has_events = true;
    event_queue.activity = 1;
    event_queue.bell.ring();
}

// Hands a queue pair to its worker to destroy. It is first moved to the error state, or it could consume a shared
// receive that its destruction would never return.
void ConnectionManager::retire_qp(std::uint32_t worker, Owned<ibv_qp> qp) {
    if (qp) {
        ibv_qp_attr stopped{};
        stopped.qp_state = IBV_QPS_ERR;
        ibv_modify_qp(qp.get(), &stopped, IBV_QP_STATE);
        post_event(worker, {.kind = CmEvent::Kind::retired, .peer = {}, .retired = std::move(qp)});
    }
}

void ConnectionManager::post_peer_gone(std::uint32_t worker, const Peer& peer) {
    post_event(worker, {.kind = peer.state == Peer::State::finished ? CmEvent::Kind::finished : CmEvent::Kind::failed,
                        .peer = {peer.session, CmEvent::all_workers},
                        .reason = peer.reason});
}

void ConnectionManager::set_failed(Peer& peer, Peer::State state, const std::string& reason) {
    if (peer.process) {
        poller_.forget(peer.process.get());
        peer.process = {};
    }
    if (peer.is_gone()) {
        return;
    }
    ended_sessions_.push_back(peer.session);
    peer.state = state;
    peer.reason = reason;
    std::erase_if(pending_, [&](const PendingRequest& pending) { return pending.peer == &peer; });
    for (auto& [workers, inbound] : std::exchange(peer.inbound, {})) {
        retire_qp(workers.second, std::move(inbound.qp));
    }
    for (std::uint32_t worker = 0; worker < event_queues_.size(); ++worker) {
        post_peer_gone(worker, peer);
    }
}

// ---- The service thread ----

std::chrono::milliseconds ConnectionManager::service() noexcept {
    const ferry_status status = kit::guard([&] {
        std::array<epoll_event, 16> room{};
        const auto ready = poller_.ready(room);
        on_async_events();
        const std::scoped_lock lock{mutex_};
        datagrams_.receive([this](const CmMessage& message) { on_message(message); });
        for (const epoll_event& event : ready) {
            if (event.data.ptr != nullptr) {
                set_failed(*static_cast<Peer*>(event.data.ptr), Peer::State::failed, "its process has ended");
            }
        }
        run_timers(clock_.now());
        forget_old_peers();
    });
    if (status < 0) {
        kit::guard([&] { scope_.warn(std::string{"verbs cannot answer a peer: "} + kit::host().last_error()); });
    }
    const std::scoped_lock lock{mutex_};
    return !pending_.empty()                         ? retransmit_pause
           : peers_.size() == ended_sessions_.size() ? kit::ServiceThread::until_woken
                                                     : keep_alive_pause;
}

// Acknowledge each event before taking the lock: destroying its queue blocks until then, perhaps under the lock.
void ConnectionManager::on_async_events() {
    for (ibv_async_event event{}; ibv_get_async_event(device_.context(), &event) == 0;) {
        const ibv_event_type type = event.event_type;
        const bool own_port = std::cmp_equal(event.element.port_num, device_.port());
        ibv_ack_async_event(&event);
        const std::string text = device_.name() + " reports: " + ibv_event_type_str(type);
        if (type == IBV_EVENT_DEVICE_FATAL || type == IBV_EVENT_CQ_ERR || type == IBV_EVENT_SRQ_ERR) {
            scope_.warn(text + "; its connections are lost");
            const std::scoped_lock lock{mutex_};
            for (auto& [session, peer] : peers_) {
                set_failed(peer, Peer::State::failed, text);
            }
        } else if (type == IBV_EVENT_PORT_ERR && own_port) {
            scope_.warn(text + "; its peers fail unless the link comes back, so check the cable and the switch");
        } else {
            scope_.note(text);
        }
    }
}

// The record of the message's session. Null if the message is to be dropped.
ConnectionManager::Peer* ConnectionManager::peer_for(const CmMessage& message) {
    const bool is_request = message.kind != Kind::reply && message.kind != Kind::abort;
    const Path path{message.path.to, message.path.from};
    Peer* const newest = newest_peer(message.from.module);
    Peer* const named = message.to_session != 0 ? find_peer(Session{message.to_session}) : newest;
    if (named != nullptr && named->identity.module == message.from.module &&
        (named->peer_session == message.from_session ||
         (named->peer_session == 0 && (message.to_session != 0 || named->state != Peer::State::failed)))) {
        named->peer_session = message.from_session;
        return named;
    }
    if (!is_request || (newest != nullptr && message.from_session < newest->peer_session)) {
        return nullptr;
    }
    if (message.to_session != 0) {
        CmMessage refusal = make_message(Kind::abort);
        refusal.from_session = message.to_session;
        refusal.to_session = message.from_session;
        send(newest != nullptr ? *newest : add_peer(message.from, path), refusal);
        return nullptr;
    }
    if (newest != nullptr) {
        set_failed(*newest, Peer::State::failed, "it has given up the connection, and opened a new one");
    }
    Peer& added = add_peer(message.from, path);
    added.peer_session = message.from_session;
    return &added;
}

void ConnectionManager::on_message(const CmMessage& message) {
    if (message.token != own_.module || message.to_worker >= event_queues_.size()) {
        return;
    }
    Peer* peer = nullptr;
    try {
        peer = peer_for(message);
    } catch (const Error& problem) {
        if (problem.status() != FERRY_ERR_PEER_FAILED) {
            scope_.warn(std::string{"verbs cannot answer a peer: "} + problem.what());
        }
    }
    if (peer == nullptr) {
        return;
    }
    const PeerWorker sender{peer->session, message.from_worker};
    peer->keep_alive.reset(clock_.now());
    peer->state = std::max(peer->state, Peer::State::alive);
    if (message.kind == Kind::reply) {
        on_reply(*peer, message);
        return;
    }
    if (message.kind == Kind::abort) {
        set_failed(*peer, Peer::State::failed, "it has given up the connection");
        return;
    }
    if (peer->state == Peer::State::failed) {
        send(*peer, make_message(Kind::abort));
        return;
    }
    CmMessage reply = make_message(Kind::reply);
    reply.serial = message.serial;
    if (message.kind == Kind::connect_request && closing_) {
        send_reliably(*peer, make_message(Kind::shutdown));
        return;
    }
    if (message.kind == Kind::connect_request && !peer->is_gone()) {
        reply.qp = accept(*peer, message);
    } else if (message.kind == Kind::disconnect) {
        on_disconnect(*peer, message);
    } else if (message.kind == Kind::pause || message.kind == Kind::resume) {
        // Ignore duplicates, and a message that a later one has overtaken.
        if (std::uint64_t& latest = peer->inbound[{message.from_worker, message.to_worker}].pause_serial;
            message.serial > latest) {
            latest = message.serial;
            post_event(message.to_worker,
                       {.kind = message.kind == Kind::pause ? CmEvent::Kind::paused : CmEvent::Kind::resumed,
                        .peer = sender,
                        .connection = message.connection});
        }
    } else if (message.kind == Kind::broken) {
        post_event(message.to_worker, {CmEvent::Kind::broken, sender, message.qp, message.next_psn});
    } else if (message.kind == Kind::shutdown) {
        for (auto& [session, each] : peers_) {
            if (each.identity.context == message.from.context) {
                set_failed(each, Peer::State::finished, "it has destroyed its context");
            }
        }
    }
    send(*peer, reply);
}

void ConnectionManager::on_disconnect(Peer& peer, const CmMessage& message) {
    InboundConnection& inbound = peer.inbound[{message.from_worker, message.to_worker}];
    if (inbound.connection.own <= message.connection.own && message.serial > inbound.serial &&
        message.connection.own != 0) {
        inbound.serial = message.serial;  // its connect request may still arrive
        retire_qp(message.to_worker, std::move(inbound.qp));
    }
    post_event(message.to_worker, {.kind = CmEvent::Kind::failed,
                                   .peer = {peer.session, message.from_worker},
                                   .connection = message.connection,
                                   .reason = "it has broken off the connection"});
}

void ConnectionManager::on_reply(Peer& peer, const CmMessage& reply) {
    const auto pending = std::ranges::find_if(pending_, [&](const PendingRequest& each) {
        return each.peer == &peer && each.message.serial == reply.serial;
    });
    if (pending == pending_.end()) {
        return;
    }
    if (const CmMessage& request = pending->message; request.kind == Kind::connect_request) {
        post_event(request.from_worker, {.kind = reply.qp != 0 ? CmEvent::Kind::established : CmEvent::Kind::rejected,
                                         .peer = {peer.session, request.to_worker},
                                         .qp = reply.qp,
                                         .request = request.serial});
    }
    pending_.erase(pending);
}

// Creates the receiving queue pair, and returns its number or 0. Duplicate and outdated requests change nothing.
std::uint32_t ConnectionManager::accept(Peer& peer, const CmMessage& request) {
    InboundConnection& inbound = peer.inbound[{request.from_worker, request.to_worker}];
    if (request.serial > inbound.serial) {
        inbound.serial = request.serial;
        if (inbound.qp) {
            retire_qp(request.to_worker, std::move(inbound.qp));
        }
        try {
            Owned<ibv_qp> qp = queues_[request.to_worker].make_receiver();
            device_.connect(*qp, {request.path.to, request.path.from}, peer.identity, request.qp);
            senders_[qp->qp_num] = {peer.session, request.from_worker};
            inbound.connection = request.connection;
            inbound.qp = std::move(qp);
            inbound.peer_qp = request.qp;
            event_queues_[request.to_worker].activity = 1;
        } catch (const Error& problem) {
            scope_.warn(std::string{"turning away a peer that made contact through verbs: "} + problem.what());
        }
    }
    return inbound.qp ? inbound.qp->qp_num : 0;
}

// Works around Soft-RoCE: if a region is deregistered during a read, it sends a NAK with the PSN of the read's first
// packet. The initiator drops that as a duplicate, and would wait forever.
void ConnectionManager::report_broken(Peer& peer) {
    for (auto& [workers, inbound] : peer.inbound) {
        ibv_qp_attr now{};
        ibv_qp_init_attr made{};
        if (inbound.qp && inbound.peer_qp != 0 &&
            ibv_query_qp(inbound.qp.get(), &now, IBV_QP_STATE | IBV_QP_RQ_PSN, &made) == 0 &&
            now.qp_state == IBV_QPS_ERR) {
            CmMessage message =
                make_message(Kind::broken, workers.second, workers.first, std::exchange(inbound.peer_qp, 0));
            message.next_psn = now.rq_psn;
            send_reliably(peer, message);
        }
    }
}

void ConnectionManager::run_timers(Duration now) {
    if (now - qps_checked_at_ >= qp_check_interval && device_.is_soft_roce() && !closing_) {
        qps_checked_at_ = now;
        for (auto& [session, peer] : peers_) {
            report_broken(peer);
        }
    }
    for (PendingRequest& pending : pending_) {
        if (datagrams_.has_room() && pending.handshake.send_due(now)) {
            send(*pending.peer, pending.message);
        }
        if (pending.message.kind == Kind::connect_request && pending.handshake.turned_late(now)) {
            post_event(pending.message.from_worker, {.kind = CmEvent::Kind::late,
                                                     .peer = {pending.peer->session, pending.message.to_worker},
                                                     .request = pending.message.serial});
        }
    }
    for (auto& [session, peer] : peers_) {
        const bool is_watched =
            peer.state == Peer::State::alive && (peer.process || peer.identity.context == own_.context);
        if (peer.is_gone() || closing_) {
            continue;
        }
        if (peer.keep_alive.expired(now, is_watched)) {
            set_failed(peer, Peer::State::failed,
                       "there was no sign of life at " + describe(peer.path.to) + " for " +
                           kit::describe_timeout(peer_timeout_) + peer.reason);
            // Tell the peer, in case it resumes. If this is lost, its next message gets the same abort.
            if (peer.route) {
                send(peer, make_message(Kind::abort));
            }
        } else if (!is_watched && peer.keep_alive.ping_due(now) &&
                   std::ranges::count(pending_, &peer, &PendingRequest::peer) == 0) {
            send_reliably(peer, make_message(Kind::ping));
        }
    }
}

}  // namespace ferry::verbs
