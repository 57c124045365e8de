#include "connection_manager.hpp"

#include <ferry/kit/devices.hpp>

namespace ferry::verbs {
namespace {

using namespace std::chrono_literals;
using Kind = CmMessage::Kind;
using Duration = ConnectionManager::Clock::duration;

constexpr Duration route_retry_interval = 5s;
constexpr std::chrono::milliseconds retransmit_pause = 10ms;
constexpr std::chrono::milliseconds keep_alive_pause = 250ms;
// The record of a peer that is gone answers its late messages, and its address handle may be in use by a datagram.
constexpr std::size_t most_ended_sessions = 256;

CmEvent::Kind event_for(Kind kind) {
    switch (kind) {
        case Kind::connect_request: return CmEvent::Kind::requested;
        case Kind::pause: return CmEvent::Kind::paused;
        case Kind::resume: return CmEvent::Kind::resumed;
        case Kind::broken: return CmEvent::Kind::broken;
        case Kind::close: return CmEvent::Kind::closed;
        case Kind::reclaim: return CmEvent::Kind::reclaimed;
        case Kind::credit: return CmEvent::Kind::credited;
        default: return CmEvent::Kind::failed;
    }
}

}  // namespace

ConnectionManager::ConnectionManager(const ferry_btl_setup& setup, const Device& device)
    : scope_{setup.scope},
      device_{device},
      peer_timeout_{std::chrono::nanoseconds{setup.peer_timeout_ns}},
      event_queues_(setup.workers),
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

std::uint64_t ConnectionManager::notify(std::uint32_t from_worker, PeerWorker peer, CmMessage message) {
    const std::scoped_lock lock{mutex_};
    Peer* const known = find_peer(peer.session);
    if (message.kind == Kind::connect_request && known == nullptr) {
        throw Error{FERRY_ERR_PEER_FAILED, "it has finished or failed"};
    }
    if (message.kind == Kind::connect_request && known->is_gone()) {
        post_peer_gone(from_worker, *known);
    }
    // A peer that has never answered may not exist, and would be waited for at the end.
    if (known == nullptr || known->is_gone() ||
        (message.kind == Kind::disconnect && known->state != Peer::State::alive)) {
        return 0;
    }
    message.from_worker = from_worker;
    message.to_worker = peer.worker;
    return send_reliably(*known, message);
}

void ConnectionManager::cancel(std::uint64_t serial) noexcept {
    const std::scoped_lock lock{mutex_};
    forget_request(serial);
}

void ConnectionManager::answer(PeerWorker peer, std::uint64_t request, std::uint32_t qp, std::uint32_t credits) {
    const std::scoped_lock lock{mutex_};
    if (Peer* const known = find_peer(peer.session); known != nullptr && !known->is_gone()) {
        send(*known, {.serial = request, .kind = Kind::reply, .qp = qp, .credits = credits});
    }
}

bool ConnectionManager::has_finished(Session session) {
    const std::scoped_lock lock{mutex_};
    const Peer* const known = find_peer(session);
    return known != nullptr && known->state == Peer::State::finished;
}

std::vector<CmEvent> ConnectionManager::take_events(std::uint32_t worker) {
    const std::scoped_lock lock{mutex_};
    EventQueue& event_queue = event_queues_[worker];
    event_queue.has_events = false;
    return std::exchange(event_queue.events, {});
}

// Announces the shutdown, so that peers can tell an orderly close from a crash.
void ConnectionManager::send_shutdowns() {
    const std::scoped_lock lock{mutex_};
    closing_ = true;
    for (auto next = pending_.begin(); next != pending_.end();) {
        if (const CmMessage& message = (next++)->second.message; message.kind != Kind::disconnect) {
            forget_request(message.serial);
        }
    }
    for (auto& [session, peer] : peers_) {
        // A peer that has not replied yet may still have received our connect request.
        const bool in_touch = peer.state == Peer::State::alive ||
                              (!peer.is_gone() && peer.keep_alive.silence(clock_.now()) < kit::Handshake::late_after);
        if (in_touch && peer.identity.context != own_.context) {
            send_reliably(peer, {.kind = Kind::shutdown});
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
        forget_requests(oldest);
        sessions_by_context_.erase({oldest.identity.context, oldest.session});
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
    sessions_by_context_.emplace(identity.context, session);
    if (peer.process) {
        poller_.watch(peer.process.get(), &peer);
    }
    return peer;
}

std::uint64_t ConnectionManager::send_reliably(Peer& peer, CmMessage message) {
    message.serial = ++last_serial_;
    peer.pending.insert(message.serial);
    pending_.emplace(message.serial, PendingRequest{&peer, message, {{}, clock_.now()}})
        .first->second.handshake.send_due(clock_.last());
    due_.push_back(message.serial);
    thread_.wake();
    return message.serial;
}

void ConnectionManager::forget_request(std::uint64_t serial) noexcept {
    if (const auto ended = pending_.extract(serial)) {
        ended.mapped().peer->pending.erase(serial);
    }
}

void ConnectionManager::forget_requests(Peer& peer) noexcept {
    for (const std::uint64_t serial : std::exchange(peer.pending, {})) {
        pending_.erase(serial);
    }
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
    thread_.wake();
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
    forget_requests(peer);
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
        check_peers(clock_.now());
        retransmit(clock_.last());
        forget_old_peers();
    });
    if (status < 0) {
        kit::guard([&] {
            scope_.warn(std::string{"cannot accept a peer's connection through verbs: "} + kit::host().last_error());
        });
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
        send(newest != nullptr ? *newest : add_peer(message.from, path),
             {.from_session = message.to_session, .to_session = message.from_session, .kind = Kind::abort});
        return nullptr;
    }
    if (newest != nullptr) {
        set_failed(*newest, Peer::State::failed, "it has closed the connection, and opened a new one");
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
            scope_.warn(std::string{"cannot accept a peer's connection through verbs: "} + problem.what());
        }
    }
    if (peer == nullptr) {
        return;
    }
    peer->keep_alive.reset(clock_.now());
    peer->state = std::max(peer->state, Peer::State::alive);
    if (message.kind == Kind::reply) {
        on_reply(*peer, message);
        return;
    }
    if (message.kind == Kind::abort) {
        set_failed(*peer, Peer::State::failed, "it has closed the connection");
        return;
    }
    if (peer->state == Peer::State::failed) {
        send(*peer, {.kind = Kind::abort});
        return;
    }
    if (message.kind == Kind::connect_request && closing_) {
        send_reliably(*peer, {.kind = Kind::shutdown});
        return;
    }
    if (message.kind == Kind::shutdown) {
        for (auto each = sessions_by_context_.lower_bound({message.from.context, {}});
             each != sessions_by_context_.end() && each->first == message.from.context; ++each) {
            set_failed(peers_.at(each->second), Peer::State::finished, "it has destroyed its context");
        }
    } else if (message.kind != Kind::ping && !peer->is_gone()) {
        pass_to_worker(*peer, message);
    }
    // A connect request is answered by its worker's port.
    if (message.kind != Kind::connect_request || peer->is_gone()) {
        send(*peer, {.serial = message.serial, .kind = Kind::reply});
    }
}

void ConnectionManager::pass_to_worker(const Peer& peer, const CmMessage& message) {
    post_event(message.to_worker, {event_for(message.kind),
                                   {peer.session, message.from_worker},
                                   message.serial,
                                   message.request,
                                   message.qp,
                                   message.credits,
                                   message.next_psn,
                                   message.connection,
                                   {peer.identity, {message.path.to, message.path.from}},
                                   message.kind == Kind::disconnect ? "it has aborted the connection" : ""});
}

void ConnectionManager::on_reply(Peer& peer, const CmMessage& reply) {
    const auto found = pending_.find(reply.serial);
    if (found == pending_.end() || found->second.peer != &peer) {
        return;
    }
    if (const CmMessage& request = found->second.message; request.kind == Kind::connect_request) {
        if (reply.qp == CmMessage::queued) {
            found->second.is_queued = true;
            return;
        }
        post_event(request.from_worker, {.kind = reply.qp != 0 ? CmEvent::Kind::established : CmEvent::Kind::rejected,
                                         .peer = {peer.session, request.to_worker},
                                         .request = request.serial,
                                         .qp = reply.qp,
                                         .credits = reply.credits});
    }
    forget_request(reply.serial);
}

void ConnectionManager::retransmit(Duration now) {
    if (due_.empty() && now >= next_retransmission_) {
        next_retransmission_ = now + retransmit_pause / 2;
        for (auto& [serial, pending] : pending_) {
            if (pending.handshake.send_due(now)) {
                due_.push_back(serial);
            }
            if (pending.message.kind == Kind::connect_request && !pending.is_queued &&
                pending.handshake.turned_late(now)) {
                post_event(pending.message.from_worker, {.kind = CmEvent::Kind::late,
                                                         .peer = {pending.peer->session, pending.message.to_worker},
                                                         .request = serial});
            }
        }
    }
    for (; !due_.empty() && datagrams_.has_room(); due_.pop_front()) {
        if (const auto found = pending_.find(due_.front()); found != pending_.end()) {
            send(*found->second.peer, found->second.message);
        }
    }
}

// Only the peers that this module has been in contact with are known here.
void ConnectionManager::check_peers(Duration now) {
    if (now < next_peer_check_ || closing_) {
        return;
    }
    next_peer_check_ = now + std::min<Duration>(keep_alive_pause / 2, peer_timeout_ / 8);
    for (auto& [session, peer] : peers_) {
        const bool is_watched =
            peer.state == Peer::State::alive && (peer.process || peer.identity.context == own_.context);
        if (peer.is_gone()) {
            continue;
        }
        if (peer.keep_alive.expired(now, is_watched)) {
            set_failed(peer, Peer::State::failed,
                       "there was no response from " + describe(peer.path.to) + " for " +
                           kit::describe_timeout(peer_timeout_) + peer.reason);
            // Tell the peer, in case it resumes. If this is lost, its next message gets the same abort.
            if (peer.route) {
                send(peer, {.kind = Kind::abort});
            }
        } else if (!is_watched && peer.keep_alive.ping_due(now) && peer.pending.empty()) {
            send_reliably(peer, {.kind = Kind::ping});
        }
    }
}

}  // namespace ferry::verbs
