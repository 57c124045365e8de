#pragma once

#include <atomic>
#include <deque>
#include <list>
#include <map>
#include <mutex>

#include <ferry/kit/btl.hpp>
#include <ferry/kit/liveness.hpp>
#include <ferry/kit/service_thread.hpp>

#include "datagrams.hpp"
#include "queues.hpp"

namespace ferry::verbs {

/// The time from first contact with a peer's module until its failure or its end. A module counts them up from 1.
enum class Session : std::uint64_t {};

/// A worker of a peer's module.
struct PeerWorker {
    auto operator<=>(const PeerWorker&) const = default;

    Session session;
    std::uint32_t worker;
};

/// An event that the connection manager queues for a worker.
struct CmEvent {
    enum class Kind { established, late, rejected, retired, broken, paused, resumed, finished, failed };
    static constexpr std::uint32_t all_workers = UINT32_MAX;

    [[nodiscard]] bool concerns(PeerWorker sender) const {
        return sender.session == peer.session && (peer.worker == all_workers || peer.worker == sender.worker);
    }

    Kind kind;
    PeerWorker peer;       // its worker may be all_workers
    std::uint32_t qp = 0;  // established: the peer's queue pair; broken: ours
    std::uint32_t next_psn = 0;
    std::uint64_t request = 0;                         // the serial of the connect request that it answers
    std::optional<ferry_btl_connection> connection{};  // as the peer sees it; without it, any
    Owned<ibv_qp> retired{};  // the worker destroys it after polling, or its completions could be lost
    std::string reason{};
};

/// A module's connection manager (CM). Its service thread sends and accepts connect requests, detects failed peers and
/// handles the device's asynchronous events, so that none of this waits for a worker. Thread-safe.
///
/// A connection carries one direction only. So two workers that connect to each other at once need no tie-break, and a
/// bad access breaks only the connection of its initiator.
class ConnectionManager {
public:
    using Clock = std::chrono::steady_clock;

    ConnectionManager(const ferry_btl_setup& setup, const Device& device, const std::deque<Queues>& queues);
    ConnectionManager(const ConnectionManager&) = delete;
    ConnectionManager& operator=(const ConnectionManager&) = delete;
    ~ConnectionManager();

    [[nodiscard]] const Identity& identity() const { return own_; }

    /// Begins a new session if there is none, or the last has failed.
    Session session_with(const Identity& peer, const Path& path);
    /// Sends a connect request for our queue pair number `qp`, and returns its serial. The result arrives as an event.
    std::uint64_t connect(std::uint32_t from_worker, PeerWorker peer, ferry_btl_connection connection, const Path& path,
                          std::uint32_t qp);
    /// Ends both directions. To reject a sender, give a `connection` that has only the peer's number.
    void disconnect(std::uint32_t from_worker, PeerWorker peer, ferry_btl_connection connection);
    /// Asks a peer to stop or resume sending. The receive queue is shared, so it cannot push back on a single sender.
    void pause(std::uint32_t from_worker, PeerWorker peer, ferry_btl_connection connection, bool paused);
    [[nodiscard]] bool has_finished(Session session);
    /// The peer worker that sends to an inbound queue pair, until forget_sender().
    [[nodiscard]] std::optional<PeerWorker> sender_of(std::uint32_t qp);
    void forget_sender(std::uint32_t qp);

    [[nodiscard]] bool has_events(std::uint32_t worker) const {
        return event_queues_[worker].has_events.load(std::memory_order_relaxed);
    }
    std::vector<CmEvent> take_events(std::uint32_t worker);
    /// Set by a connect request from either side, and by any event for the worker.
    [[nodiscard]] const kit::ActivityWord& activity(std::uint32_t worker) const {
        return event_queues_[worker].activity;
    }
    /// For a worker that has no live endpoint: clears its activity word, unless a peer is still connected to it.
    void deactivate(std::uint32_t worker);
    /// Readable while the worker has events.
    [[nodiscard]] int descriptor(std::uint32_t worker) const { return event_queues_[worker].bell.descriptor(); }

private:
    struct EventQueue {
        std::vector<CmEvent> events;
        std::atomic<bool> has_events{false};
        kit::ActivityWord activity{0};  // written under the lock
        kit::Bell bell;
    };

    struct InboundConnection {
        std::uint64_t serial = 0;
        Owned<ibv_qp> qp;
        ferry_btl_connection connection{};  // as the sender saw it
        std::uint64_t pause_serial = 0;     // of the latest pause or resume
        std::uint32_t peer_qp = 0;          // the sender's queue pair; 0 once it has been told that ours is broken
    };

    struct Peer {
        enum class State { connecting, alive, finished, failed };

        [[nodiscard]] bool is_gone() const { return state >= State::finished; }

        Session session;
        Identity identity;
        Path path;
        kit::Descriptor process;  // a pidfd, if the peer is on this node
        kit::KeepAlive keep_alive;
        State state = State::connecting;
        std::uint64_t peer_session = 0;
        std::string reason{};
        Owned<ibv_ah> route{};
        Clock::time_point next_route_attempt{};
        std::map<std::pair<std::uint32_t, std::uint32_t>, InboundConnection> inbound{};  // by its worker and ours
    };

    /// A CM message that is retransmitted until its reply arrives.
    struct PendingRequest {
        Peer* peer;
        CmMessage message;
        kit::Handshake handshake;
    };

    Peer* find_peer(Session session);
    Peer* newest_peer(std::uint64_t module);
    Peer& add_peer(const Identity& identity, const Path& path);
    void forget_old_peers();
    std::uint64_t send_reliably(Peer& peer, CmMessage message);
    void send(Peer& peer, CmMessage message);
    void post_event(std::uint32_t worker, CmEvent event);
    void retire_qp(std::uint32_t worker, Owned<ibv_qp> qp);
    void post_peer_gone(std::uint32_t worker, const Peer& peer);
    void set_failed(Peer& peer, Peer::State state, const std::string& reason);

    std::chrono::milliseconds service() noexcept;
    void on_async_events();
    Peer* peer_for(const CmMessage& message);
    void on_message(const CmMessage& message);
    void on_disconnect(Peer& peer, const CmMessage& message);
    void on_reply(Peer& peer, const CmMessage& reply);
    std::uint32_t accept(Peer& peer, const CmMessage& request);
    void run_timers(Clock::duration now);
    void report_broken(Peer& peer);
    void send_shutdowns();

    kit::Scope scope_;
    const Device& device_;
    const std::deque<Queues>& queues_;
    Clock::duration peer_timeout_;
    std::vector<EventQueue> event_queues_;

    std::mutex mutex_;
    std::map<Session, Peer> peers_;
    std::map<std::uint64_t, Session> newest_sessions_;  // by module
    std::deque<Session> ended_sessions_;                // the oldest first
    std::uint64_t last_session_ = 0;
    std::map<std::uint32_t, PeerWorker> senders_;
    std::list<PendingRequest> pending_;
    std::uint64_t last_serial_ = 0;
    kit::PeerClock clock_;
    Clock::duration qps_checked_at_{};
    bool closing_ = false;
    Datagrams datagrams_;  // destroyed before the address handles that its sends use
    Identity own_;
    kit::Poller poller_;
    kit::ServiceThread thread_{"ferry-verbs", poller_.descriptor()};
};

}  // namespace ferry::verbs
