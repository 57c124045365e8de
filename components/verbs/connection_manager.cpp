#include "connection_manager.hpp"

#include <ferry/kit/devices.hpp>

namespace ferry::verbs {
namespace {

using namespace std::chrono_literals;
using Kind = Letter::Kind;
using Duration = Switchboard::Clock::duration;

constexpr Duration between_route_attempts = 5s;
constexpr Duration between_reports = 200ms;
constexpr std::chrono::milliseconds retransmit_pause = 10ms;
constexpr std::chrono::milliseconds keep_alive_pause = 250ms;

Letter letter_of(Kind kind, std::uint32_t from_worker = 0, std::uint32_t to_worker = 0, std::uint32_t queue = 0) {
    return {0, 0, {}, {}, kind, queue, from_worker, to_worker};
}

}  // namespace

Switchboard::Switchboard(const ferry_btl_setup& setup, const Device& device, const std::deque<Queues>& queues)
    : scope_{setup.scope},
      device_{device},
      queues_{queues},
      peer_timeout_{std::chrono::nanoseconds{setup.peer_timeout_ns}},
      desks_(queues.size()),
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

Switchboard::~Switchboard() {
    thread_.stop();
    kit::guard([&] { say_goodbye(); });
    const Clock::time_point deadline = Clock::now() + kit::longest_goodbye;
    for (service(); !errands_.empty() && Clock::now() < deadline; service()) {
        pollfd watched{poller_.descriptor(), POLLIN, 0};
        poll(&watched, 1, static_cast<int>(retransmit_pause.count()));
    }
}

// ---- For the workers ----

void Switchboard::call(const Identity& peer, const Path& path, std::uint32_t from_worker, std::uint32_t to_worker,
                       std::uint32_t queue) {
    const std::scoped_lock lock{mutex_};
    desks_[from_worker].activity = 1;
    Peer& known = meet(peer, path);
    if (known.is_gone()) {
        tell_end(from_worker, known);
    } else {
        Letter letter = letter_of(Kind::call, from_worker, to_worker, queue);
        letter.path = path;
        write(known, letter);
    }
}

void Switchboard::hang_up(std::uint32_t from_worker, Caller peer) {
    const std::scoped_lock lock{mutex_};
    Peer& known = peers_.at(peer.module);
    std::erase_if(errands_, [&](const Errand& errand) {
        return errand.peer == &known && errand.letter.kind == Kind::call && errand.letter.from_worker == from_worker &&
               errand.letter.to_worker == peer.worker;
    });
    if (known.state == Peer::State::alive) {
        write(known, letter_of(Kind::hang_up, from_worker, peer.worker));
    }
}

void Switchboard::pause(std::uint32_t from_worker, Caller peer, bool paused) {
    const std::scoped_lock lock{mutex_};
    if (Peer& known = peers_.at(peer.module); !known.is_gone()) {
        write(known, letter_of(paused ? Kind::pause : Kind::resume, from_worker, peer.worker));
    }
}

bool Switchboard::has_finished(std::uint64_t module) {
    const std::scoped_lock lock{mutex_};
    return peers_.at(module).state == Peer::State::finished;
}

Caller Switchboard::caller_of(std::uint32_t queue) {
    const std::scoped_lock lock{mutex_};
    return callers_.at(queue);
}

std::vector<News> Switchboard::take_news(std::uint32_t worker) {
    const std::scoped_lock lock{mutex_};
    Desk& desk = desks_[worker];
    desk.bell.silence();
    desk.filled = false;
    return std::exchange(desk.news, {});
}

void Switchboard::deactivate(std::uint32_t worker) {
    const std::scoped_lock lock{mutex_};
    const auto is_connected = [&](const auto& peer) {
        return std::ranges::any_of(peer.second.answered, [&](const auto& entry) {
            return entry.first.second == worker && entry.second.queue;
        });
    };
    desks_[worker].activity = desks_[worker].filled || std::ranges::any_of(peers_, is_connected) ? 1 : 0;
}

// Without it, a peer could not tell an orderly end from a crash.
void Switchboard::say_goodbye() {
    const std::scoped_lock lock{mutex_};
    closing_ = true;
    std::erase_if(errands_, [](const Errand& errand) { return errand.letter.kind != Kind::hang_up; });
    for (auto& [module, peer] : peers_) {
        // One that has not been heard may yet have had the call.
        const bool in_touch = peer.state == Peer::State::alive ||
                              (!peer.is_gone() && peer.keep_alive.silence(clock_.now()) < kit::Handshake::late_after);
        if (in_touch && peer.identity.context != own_.context) {
            write(peer, letter_of(Kind::bye));
        }
    }
}

// ---- Under the lock ----

Switchboard::Peer& Switchboard::meet(const Identity& identity, const Path& path) {
    if (const auto known = peers_.find(identity.module); known != peers_.end()) {
        return known->second;
    }
    Peer met{identity,
             path,
             identity.node == own_.node ? kit::watch_process(own_.process, identity.process) : kit::Descriptor{},
             {peer_timeout_, clock_.now()}};
    Peer& peer = peers_.emplace(identity.module, std::move(met)).first->second;
    if (peer.process) {
        poller_.watch(peer.process.get(), &peer);
    }
    return peer;
}

void Switchboard::write(Peer& peer, Letter letter) {
    letter.serial = ++last_serial_;
    errands_.push_back({&peer, letter, {{}, clock_.now()}});
    thread_.wake();
}

void Switchboard::send(Peer& peer, Letter letter) {
    // On RoCE this asks for the peer's Ethernet address, and holds everyone up if no answer comes.
    if (!peer.route && Clock::now() >= peer.next_route_attempt) {
        ibv_ah_attr route = device_.route(peer.path, peer.identity);
        peer.route.reset(ibv_create_ah(device_.domain(), &route));
        peer.reason = peer.route ? "" : "; there is no route to it: " + kit::errno_text(errno);
        peer.next_route_attempt = Clock::now() + between_route_attempts;
    }
    letter.token = peer.identity.module;
    letter.from = own_;
    letter.path = letter.kind == Kind::call ? letter.path : peer.path;
    if (peer.route) {
        datagrams_.send(letter, *peer.route, peer.identity.datagram_queue);
    }
}

void Switchboard::tell(std::uint32_t worker, News news) {
    Desk& desk = desks_.at(worker);
    desk.news.push_back(std::move(news));
    desk.filled = true;
    desk.activity = 1;
    desk.bell.ring();
}

// Stopped first, or it could take a shared receive that its destruction would never give back.
void Switchboard::retire(std::uint32_t worker, Owned<ibv_qp> queue) {
    if (queue) {
        ibv_qp_attr stopped{};
        stopped.qp_state = IBV_QPS_ERR;
        ibv_modify_qp(queue.get(), &stopped, IBV_QP_STATE);
        tell(worker, {.kind = News::Kind::retired, .peer = {}, .retired = std::move(queue)});
    }
}

void Switchboard::tell_end(std::uint32_t worker, const Peer& peer) {
    tell(worker, {.kind = peer.state == Peer::State::finished ? News::Kind::finished : News::Kind::failed,
                  .peer = {peer.identity.module, News::everyone},
                  .reason = peer.reason});
}

void Switchboard::lose(Peer& peer, Peer::State state, const std::string& reason) {
    if (peer.process) {
        poller_.forget(peer.process.get());
        peer.process = {};
    }
    if (peer.is_gone()) {
        return;
    }
    peer.state = state;
    peer.reason = reason;
    std::erase_if(errands_, [&](const Errand& errand) { return errand.peer == &peer; });
    for (auto& [workers, answered] : std::exchange(peer.answered, {})) {
        retire(workers.second, std::move(answered.queue));
    }
    for (std::uint32_t worker = 0; worker < desks_.size(); ++worker) {
        tell_end(worker, peer);
    }
}

// ---- The thread ----

std::chrono::milliseconds Switchboard::service() noexcept {
    const ferry_status status = kit::guard([&] {
        std::array<epoll_event, 16> room{};
        const auto ready = poller_.ready(room);
        take_events();
        const std::scoped_lock lock{mutex_};
        datagrams_.receive([this](const Letter& letter) { read(letter); });
        for (const epoll_event& event : ready) {
            if (event.data.ptr != nullptr) {
                lose(*static_cast<Peer*>(event.data.ptr), Peer::State::failed, "its process has ended");
            }
        }
        keep_time(clock_.now());
    });
    if (status < 0) {
        kit::guard([&] { scope_.warn(std::string{"verbs cannot answer a peer: "} + kit::host().last_error()); });
    }
    const std::scoped_lock lock{mutex_};
    return !errands_.empty() ? retransmit_pause : peers_.empty() ? kit::ServiceThread::until_woken : keep_alive_pause;
}

// Each is acknowledged before the lock is taken, since destroying its queue waits for that.
void Switchboard::take_events() {
    for (ibv_async_event event{}; ibv_get_async_event(device_.context(), &event) == 0;) {
        const ibv_event_type type = event.event_type;
        const bool own_port = std::cmp_equal(event.element.port_num, device_.port());
        ibv_ack_async_event(&event);
        const std::string text = device_.name() + " reports: " + ibv_event_type_str(type);
        if (type == IBV_EVENT_DEVICE_FATAL || type == IBV_EVENT_CQ_ERR || type == IBV_EVENT_SRQ_ERR) {
            scope_.warn(text + "; its connections are lost");
            const std::scoped_lock lock{mutex_};
            for (auto& [module, peer] : peers_) {
                lose(peer, Peer::State::failed, text);
            }
        } else if (type == IBV_EVENT_PORT_ERR && own_port) {
            scope_.warn(text + "; its peers fail unless the link comes back, so check the cable and the switch");
        } else {
            scope_.note(text);
        }
    }
}

void Switchboard::read(const Letter& letter) {
    const bool known = peers_.contains(letter.from.module);
    if (letter.token != own_.module || letter.to_worker >= desks_.size() || (!known && letter.kind == Kind::answer)) {
        return;
    }
    Peer* peer = nullptr;
    try {
        peer = &meet(letter.from, {letter.path.to, letter.path.from});
    } catch (const Error& problem) {
        if (problem.status() != FERRY_ERR_PEER_FAILED) {
            scope_.warn(std::string{"verbs cannot answer a peer: "} + problem.what());
        }
        return;
    }
    peer->keep_alive.reset(clock_.now());
    peer->state = std::max(peer->state, Peer::State::alive);
    if (letter.kind == Kind::answer) {
        take_answer(*peer, letter);
        return;
    }
    if (letter.kind == Kind::abort) {
        lose(*peer, Peer::State::failed, "it has given up the connection");
        return;
    }
    if (peer->state == Peer::State::failed) {
        send(*peer, letter_of(Kind::abort));
        return;
    }
    Letter answer = letter_of(Kind::answer);
    answer.serial = letter.serial;
    if (letter.kind == Kind::call && closing_) {
        write(*peer, letter_of(Kind::bye));
        return;
    }
    if (letter.kind == Kind::call && !peer->is_gone()) {
        answer.queue = answer_call(*peer, letter);
    } else if (letter.kind == Kind::hang_up) {
        tell(letter.to_worker, {.kind = News::Kind::failed,
                                .peer = {letter.from.module, letter.from_worker},
                                .reason = "it has broken off the connection"});
    } else if (letter.kind == Kind::pause || letter.kind == Kind::resume) {
        // A letter may come twice, or after the one that replaces it.
        if (std::uint64_t& latest = peer->answered[{letter.from_worker, letter.to_worker}].pause_serial;
            letter.serial > latest) {
            latest = letter.serial;
            tell(letter.to_worker, {letter.kind == Kind::pause ? News::Kind::paused : News::Kind::resumed,
                                    {letter.from.module, letter.from_worker}});
        }
    } else if (letter.kind == Kind::broken) {
        tell(letter.to_worker,
             {News::Kind::broken, {letter.from.module, letter.from_worker}, letter.queue, letter.next_psn});
    } else if (letter.kind == Kind::bye) {
        for (auto& [module, each] : peers_) {
            if (each.identity.context == letter.from.context) {
                lose(each, Peer::State::finished, "it has destroyed its context");
            }
        }
    }
    send(*peer, answer);
}

void Switchboard::take_answer(Peer& peer, const Letter& answer) {
    const auto errand = std::ranges::find_if(
        errands_, [&](const Errand& each) { return each.peer == &peer && each.letter.serial == answer.serial; });
    if (errand == errands_.end()) {
        return;
    }
    if (const Letter& call = errand->letter; call.kind == Kind::call) {
        tell(call.from_worker, {.kind = answer.queue != 0 ? News::Kind::answered : News::Kind::failed,
                                .peer = {peer.identity.module, call.to_worker},
                                .queue = answer.queue,
                                .reason = "it cannot make a queue pair, and has printed why"});
    }
    errands_.erase(errand);
}

// A call may come twice, or after the one that replaces it.
std::uint32_t Switchboard::answer_call(Peer& peer, const Letter& call) {
    Answered& answered = peer.answered[{call.from_worker, call.to_worker}];
    if (call.serial > answered.serial) {
        answered.serial = call.serial;
        if (answered.queue) {
            retire(call.to_worker, std::move(answered.queue));
        }
        try {
            Owned<ibv_qp> queue = queues_[call.to_worker].make_receiver();
            device_.connect(*queue, {call.path.to, call.path.from}, peer.identity, call.queue);
            callers_[queue->qp_num] = {call.from.module, call.from_worker};
            answered.queue = std::move(queue);
            answered.watched_for = call.queue;
            desks_[call.to_worker].activity = 1;
        } catch (const Error& problem) {
            scope_.warn(std::string{"turning away a peer that made contact through verbs: "} + problem.what());
        }
    }
    return answered.queue ? answered.queue->qp_num : 0;
}

// When a region ends in the middle of a read, Soft-RoCE refuses it with the number of the read's first packet. The
// initiator takes that for a duplicate, and would wait for ever.
void Switchboard::report_broken(Peer& peer) {
    for (auto& [workers, answered] : peer.answered) {
        ibv_qp_attr now{};
        ibv_qp_init_attr made{};
        if (answered.queue && answered.watched_for != 0 &&
            ibv_query_qp(answered.queue.get(), &now, IBV_QP_STATE | IBV_QP_RQ_PSN, &made) == 0 &&
            now.qp_state == IBV_QPS_ERR) {
            Letter letter =
                letter_of(Kind::broken, workers.second, workers.first, std::exchange(answered.watched_for, 0));
            letter.next_psn = now.rq_psn;
            write(peer, letter);
        }
    }
}

void Switchboard::keep_time(Duration now) {
    if (now - reported_at_ >= between_reports && device_.is_soft_roce() && !closing_) {
        reported_at_ = now;
        for (auto& [module, peer] : peers_) {
            report_broken(peer);
        }
    }
    for (Errand& errand : errands_) {
        if (datagrams_.has_room() && errand.handshake.send_due(now)) {
            send(*errand.peer, errand.letter);
        }
        if (errand.letter.kind == Kind::call && errand.handshake.turned_late(now)) {
            tell(errand.letter.from_worker,
                 {News::Kind::late, {errand.peer->identity.module, errand.letter.to_worker}});
        }
    }
    for (auto& [module, peer] : peers_) {
        const bool certain =
            peer.state == Peer::State::alive && (peer.process || peer.identity.context == own_.context);
        if (peer.is_gone() || closing_) {
            continue;
        }
        if (peer.keep_alive.expired(now, certain)) {
            lose(peer, Peer::State::failed,
                 "there was no sign of life at " + describe(peer.path.to) + " for " +
                     kit::describe_timeout(peer_timeout_) + peer.reason);
            // For when it resumes. If this is lost, its next letter gets the same answer.
            if (peer.route) {
                send(peer, letter_of(Kind::abort));
            }
        } else if (!certain && peer.keep_alive.ping_due(now) &&
                   std::ranges::count(errands_, &peer, &Errand::peer) == 0) {
            write(peer, letter_of(Kind::ping));
        }
    }
}

}  // namespace ferry::verbs
