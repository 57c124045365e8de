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
struct Caller {
    auto operator<=>(const Caller&) const = default;

    std::uint64_t module;
    std::uint32_t worker;
};

/// What the switchboard has to tell a worker.
struct News {
    enum class Kind { answered, late, retired, broken, paused, resumed, finished, failed };
    static constexpr std::uint32_t everyone = UINT32_MAX;

    [[nodiscard]] bool concerns(Caller caller) const {
        return caller.module == peer.module && (peer.worker == everyone || peer.worker == caller.worker);
    }

    Kind kind;
    Caller peer;              // the worker may be everyone
    std::uint32_t queue = 0;  // the peer's that answers, or ours whose other end is broken
    std::uint32_t next_psn = 0;
    Owned<ibv_qp> retired{};  // destroying it could take its messages out of the completion queue
    std::string reason{};
};

/// A module's thread. It makes and answers calls for connections, notices the ends of peers, and takes the device's
/// asynchronous events, so that none of this waits for a worker. Thread-safe.
///
/// A connection carries one direction only. So two workers that call each other at once need not agree on anything,
/// and a bad access breaks only the connection of whoever made it.
class Switchboard {
public:
    using Clock = std::chrono::steady_clock;

    Switchboard(const ferry_btl_setup& setup, const Device& device, const std::deque<Queues>& queues);
    Switchboard(const Switchboard&) = delete;
    Switchboard& operator=(const Switchboard&) = delete;
    ~Switchboard();

    [[nodiscard]] const Identity& identity() const { return own_; }

    /// Asks for a queue pair at a peer, for the one with the number `queue`.
    void call(const Identity& peer, const Path& path, std::uint32_t from_worker, std::uint32_t to_worker,
              std::uint32_t queue);
    void hang_up(std::uint32_t from_worker, Caller peer);
    /// Asks a peer to stop sending messages, or to go on. The receive queue is shared, and so cannot refuse one sender.
    void pause(std::uint32_t from_worker, Caller peer, bool paused);
    [[nodiscard]] bool has_finished(std::uint64_t module);
    /// Who sends to one of the queue pairs that answer calls.
    [[nodiscard]] Caller caller_of(std::uint32_t queue);

    [[nodiscard]] bool has_news(std::uint32_t worker) const {
        return desks_[worker].filled.load(std::memory_order_relaxed);
    }
    std::vector<News> take_news(std::uint32_t worker);
    /// Set by a connect request from either side, and by any event for the worker.
    [[nodiscard]] const kit::ActivityWord& activity(std::uint32_t worker) const { return desks_[worker].activity; }
    /// For a worker that has no live endpoint: clears its activity word, unless a peer is still connected to it.
    void deactivate(std::uint32_t worker);
    /// Readable while there is news.
    [[nodiscard]] int descriptor(std::uint32_t worker) const { return desks_[worker].bell.descriptor(); }

private:
    struct Desk {
        std::vector<News> news;
        std::atomic<bool> filled{false};
        kit::ActivityWord activity{0};  // written under the lock
        kit::Bell bell;
    };

    struct Answered {
        std::uint64_t serial = 0;
        Owned<ibv_qp> queue;
        std::uint64_t pause_serial = 0;  // of the latest pause or resume
        std::uint32_t watched_for = 0;   // the caller's queue pair, until it has been told that this one is broken
    };

    struct Peer {
        enum class State { unheard, alive, finished, failed };

        [[nodiscard]] bool is_gone() const { return state >= State::finished; }

        Identity identity;
        Path path;
        kit::Descriptor process;  // where it is on this node
        kit::KeepAlive keep_alive;
        State state = State::unheard;
        std::string reason{};
        Owned<ibv_ah> route{};
        Clock::time_point next_route_attempt{};
        std::map<std::pair<std::uint32_t, std::uint32_t>, Answered> answered{};  // by its worker and ours
    };

    /// A letter that goes again and again until it is answered.
    struct Errand {
        Peer* peer;
        Letter letter;
        kit::Handshake handshake;
    };

    Peer& meet(const Identity& identity, const Path& path);
    void write(Peer& peer, Letter letter);
    void send(Peer& peer, Letter letter);
    void tell(std::uint32_t worker, News news);
    void retire(std::uint32_t worker, Owned<ibv_qp> queue);
    void tell_end(std::uint32_t worker, const Peer& peer);
    void lose(Peer& peer, Peer::State state, const std::string& reason);

    std::chrono::milliseconds service() noexcept;
    void take_events();
    void read(const Letter& letter);
    void take_answer(Peer& peer, const Letter& answer);
    std::uint32_t answer_call(Peer& peer, const Letter& call);
    void keep_time(Clock::duration now);
    void report_broken(Peer& peer);
    void say_goodbye();

    kit::Scope scope_;
    const Device& device_;
    const std::deque<Queues>& queues_;
    Clock::duration peer_timeout_;
    std::vector<Desk> desks_;

    std::mutex mutex_;
    std::map<std::uint64_t, Peer> peers_;  // by module
    std::map<std::uint32_t, Caller> callers_;
    std::list<Errand> errands_;
    std::uint64_t last_serial_ = 0;
    kit::PeerClock clock_;
    Clock::duration reported_at_{};
    bool closing_ = false;
    Datagrams datagrams_;  // goes before the routes that its letters use
    Identity own_;
    kit::Poller poller_;
    kit::ServiceThread thread_{"ferry-verbs", poller_.descriptor()};
};

}  // namespace ferry::verbs
