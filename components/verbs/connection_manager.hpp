#pragma once

#include <atomic>
#include <list>
#include <map>
#include <mutex>

#include <ferry/kit/btl.hpp>
#include <ferry/kit/liveness.hpp>
#include <ferry/kit/service_thread.hpp>

#include "datagrams.hpp"
#include "queues.hpp"

namespace ferry::verbs {

/// A worker of a peer's module.
struct PeerWorker {
    auto operator<=>(const PeerWorker&) const = default;

    std::uint64_t module;
    std::uint32_t worker;
};

/// What the switchboard has to tell a worker.
struct CmEvent {
    enum class Kind { established, late, retired, broken, paused, resumed, finished, failed };
    static constexpr std::uint32_t all_workers = UINT32_MAX;

    [[nodiscard]] bool concerns(PeerWorker sender) const {
        return sender.module == peer.module && (peer.worker == all_workers || peer.worker == sender.worker);
    }

    Kind kind;
    PeerWorker peer;       // the worker may be everyone
    std::uint32_t qp = 0;  // the peer's that answers, or ours whose other end is broken
    std::uint32_t next_psn = 0;
    Owned<ibv_qp> retired{};  // destroying it could take its messages out of the completion queue
    std::string reason{};
};

/// A module's thread. It makes and answers calls for connections, notices the ends of peers, and takes the device's
/// asynchronous events, so that none of this waits for a worker. Thread-safe.
///
/// A connection carries one direction only. So two workers that call each other at once need not agree on anything,
/// and a bad access breaks only the connection of whoever made it.
class ConnectionManager {
public:
    using Clock = std::chrono::steady_clock;

    ConnectionManager(const ferry_btl_setup& setup, const Device& device, const std::deque<Queues>& queues);
    ConnectionManager(const ConnectionManager&) = delete;
    ConnectionManager& operator=(const ConnectionManager&) = delete;
    ~ConnectionManager();

    [[nodiscard]] const Identity& identity() const { return own_; }

    /// Asks for a queue pair at a peer, for the one with the number `queue`.
    void connect(const Identity& peer, const Path& path, std::uint32_t from_worker, std::uint32_t to_worker,
                 std::uint32_t qp);
    void disconnect(std::uint32_t from_worker, PeerWorker peer);
    /// Asks a peer to stop sending messages, or to go on. The receive queue is shared, and so cannot refuse one sender.
    void pause(std::uint32_t from_worker, PeerWorker peer, bool paused);
    [[nodiscard]] bool has_finished(std::uint64_t module);
    /// Who sends to one of the queue pairs that answer calls.
    [[nodiscard]] PeerWorker sender_of(std::uint32_t qp);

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
    /// Readable while there is news.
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
        std::uint64_t pause_serial = 0;  // of the latest pause or resume
        std::uint32_t peer_qp = 0;       // the caller's queue pair, until it has been told that this one is broken
    };

    struct Peer {
        enum class State { connecting, alive, finished, failed };

        [[nodiscard]] bool is_gone() const { return state >= State::finished; }

        Identity identity;
        Path path;
        kit::Descriptor process;  // where it is on this node
        kit::KeepAlive keep_alive;
        State state = State::connecting;
        std::string reason{};
        Owned<ibv_ah> route{};
        Clock::time_point next_route_attempt{};
        std::map<std::pair<std::uint32_t, std::uint32_t>, InboundConnection> inbound{};  // by its worker and ours
    };

    /// A letter that goes again and again until it is answered.
    struct PendingRequest {
        Peer* peer;
        CmMessage message;
        kit::Handshake handshake;
    };

    Peer& find_or_add_peer(const Identity& identity, const Path& path);
    void send_reliably(Peer& peer, CmMessage message);
    void send(Peer& peer, CmMessage message);
    void post_event(std::uint32_t worker, CmEvent event);
    void retire_qp(std::uint32_t worker, Owned<ibv_qp> qp);
    void post_peer_gone(std::uint32_t worker, const Peer& peer);
    void set_failed(Peer& peer, Peer::State state, const std::string& reason);

    std::chrono::milliseconds service() noexcept;
    void on_async_events();
    void on_message(const CmMessage& message);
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
    std::map<std::uint64_t, Peer> peers_;  // by module
    std::map<std::uint32_t, PeerWorker> senders_;
    std::list<PendingRequest> pending_;
    std::uint64_t last_serial_ = 0;
    kit::PeerClock clock_;
    Clock::duration qps_checked_at_{};
    bool closing_ = false;
    Datagrams datagrams_;  // goes before the routes that its letters use
    Identity own_;
    kit::Poller poller_;
    kit::ServiceThread thread_{"ferry-verbs", poller_.descriptor()};
};

}  // namespace ferry::verbs
