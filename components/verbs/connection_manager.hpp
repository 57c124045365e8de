#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <ranges>
#include <set>

#include <ferry/kit/btl.hpp>
#include <ferry/kit/liveness.hpp>
#include <ferry/kit/service_thread.hpp>

#include "datagrams.hpp"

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
    enum class Kind {
        // For an endpoint's connect request.
        established,
        late,
        rejected,
        broken,
        reclaimed,
        credited,
        // From a sender.
        requested,
        closed,
        paused,
        resumed,
        // Of one worker, or of all.
        failed,
        finished
    };
    static constexpr std::uint32_t all_workers = UINT32_MAX;

    [[nodiscard]] bool is_from_sender() const { return kind >= Kind::requested; }
    [[nodiscard]] bool is_end() const { return kind >= Kind::failed; }

    /// The entries of a map by PeerWorker that it concerns.
    template <class Map>
    [[nodiscard]] auto concerned_in(Map& map) const {
        return std::ranges::subrange{map.lower_bound({peer.session, peer.worker == all_workers ? 0 : peer.worker}),
                                     map.upper_bound(peer)};
    }

    Kind kind;
    PeerWorker peer;            // its worker may be all_workers
    std::uint64_t serial = 0;   // of the peer's CM message
    std::uint64_t request = 0;  // the serial of the connect request that it is about
    std::uint32_t qp = 0;       // the peer's
    std::uint32_t credits = 0;
    std::uint32_t next_psn = 0;
    std::optional<ferry_btl_connection> connection{};  // as the peer sees it; without it, any
    Route route{};
    std::string reason{};
};

/// A module's connection manager (CM). Its service thread carries the messages by which workers open and close queue
/// pairs, detects failed peers and handles the device's asynchronous events, so that none of this waits for a worker.
/// Thread-safe.
///
/// A connection carries one direction only. So two workers that connect to each other at once need no tie-break, and a
/// bad access breaks only the connection of its initiator.
class ConnectionManager {
public:
    using Clock = std::chrono::steady_clock;

    ConnectionManager(const ferry_btl_setup& setup, const Device& device);
    ConnectionManager(const ConnectionManager&) = delete;
    ConnectionManager& operator=(const ConnectionManager&) = delete;
    ~ConnectionManager();

    [[nodiscard]] const Identity& identity() const { return own_; }

    /// Begins a new session if there is none, or the last has failed.
    Session session_with(const Identity& peer, const Path& path);
    /// Sends a message to a worker until it is acknowledged, and returns its serial. A connect request is answered by
    /// an event.
    std::uint64_t notify(std::uint32_t from_worker, PeerWorker peer, CmMessage message);
    /// Stops repeating a message.
    void cancel(std::uint64_t serial) noexcept;
    /// Replies to a connect request.
    void answer(PeerWorker peer, std::uint64_t request, std::uint32_t qp, std::uint32_t credits);
    [[nodiscard]] bool has_finished(Session session);

    [[nodiscard]] bool has_events(std::uint32_t worker) const {
        return event_queues_[worker].has_events.load(std::memory_order_relaxed);
    }
    std::vector<CmEvent> take_events(std::uint32_t worker);
    /// It runs its tasks after each event.
    [[nodiscard]] kit::ServiceThread& thread() { return thread_; }

private:
    struct EventQueue {
        std::vector<CmEvent> events;
        std::atomic<bool> has_events{false};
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
        std::set<std::uint64_t> pending{};  // serials
    };

    /// A CM message that is retransmitted until its reply arrives.
    struct PendingRequest {
        Peer* peer;
        CmMessage message;
        kit::Handshake handshake;
        bool is_queued = false;  // at the peer, which has said so
    };

    Peer* find_peer(Session session);
    Peer* newest_peer(std::uint64_t module);
    Peer& add_peer(const Identity& identity, const Path& path);
    void forget_old_peers();
    std::uint64_t send_reliably(Peer& peer, CmMessage message);
    void forget_request(std::uint64_t serial) noexcept;
    void forget_requests(Peer& peer) noexcept;
    void send(Peer& peer, CmMessage message);
    void post_event(std::uint32_t worker, CmEvent event);
    void post_peer_gone(std::uint32_t worker, const Peer& peer);
    void set_failed(Peer& peer, Peer::State state, const std::string& reason);

    std::chrono::milliseconds service() noexcept;
    void on_async_events();
    Peer* peer_for(const CmMessage& message);
    void on_message(const CmMessage& message);
    void on_reply(Peer& peer, const CmMessage& reply);
    void pass_to_worker(const Peer& peer, const CmMessage& message);
    void retransmit(Clock::duration now);
    void check_peers(Clock::duration now);
    void send_shutdowns();

    kit::Scope scope_;
    const Device& device_;
    Clock::duration peer_timeout_;
    std::vector<EventQueue> event_queues_;

    std::mutex mutex_;
    std::map<Session, Peer> peers_;
    std::map<std::uint64_t, Session> newest_sessions_;  // by module
    std::set<std::pair<std::uint64_t, Session>> sessions_by_context_;
    std::deque<Session> ended_sessions_;  // the oldest first
    std::uint64_t last_session_ = 0;
    std::map<std::uint64_t, PendingRequest> pending_;  // by serial
    std::deque<std::uint64_t> due_;                    // of those, the ones that wait for room in the send queue
    std::uint64_t last_serial_ = 0;
    kit::PeerClock clock_;
    Clock::duration next_retransmission_{};
    Clock::duration next_peer_check_{};
    bool closing_ = false;
    Datagrams datagrams_;  // destroyed before the address handles that its sends use
    Identity own_;
    kit::Poller poller_;
    kit::ServiceThread thread_{"ferry-verbs", poller_.descriptor()};
};

}  // namespace ferry::verbs
