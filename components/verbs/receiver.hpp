#pragma once

#include <functional>
#include <set>
#include <unordered_map>

#include "connection_manager.hpp"
#include "qp_limit.hpp"
#include "queues.hpp"

namespace ferry::verbs {

/// A worker of a peer, as one that sends here. It outlasts its queue pairs.
struct Sender {
    PeerWorker peer;
    void* link = nullptr;               // null until its introduction arrives, and after its failure
    ferry_btl_connection connection{};  // as it has named it
    std::uint64_t serial = 0;           // of the latest CM message that opened or ended a queue pair
    std::uint64_t pause_serial = 0;     // of the latest pause or resume

    /// One connect request, from its arrival until its queue pair is closed.
    struct Inbound {
        std::uint64_t request = 0;  // 0 if there is none
        Route route{};
        std::uint32_t peer_qp = 0;
        std::uint64_t place = 0;  // in the line for a queue pair
        Owned<ibv_qp> qp{};
        Clock::time_point opened_at{};
        std::optional<Clock::time_point> reclaimed_at{};
        std::uint64_t last_use = 0;
        bool reported_broken = false;

        // Counts of messages, modulo 2^32.
        std::uint32_t received = 0;
        std::uint32_t consumed = 0;  // their receives have been posted again
        std::uint32_t granted = 0;
        std::uint32_t grant_at = 0;  // as `consumed`
        std::uint32_t window = base_window;
        bool is_granting = false;  // a grant has not completed
        bool is_busy = false;      // it has used half a window
    } inbound{};
};

/// The receiving side of a worker: its senders' queue pairs, and their credits.
///
/// Each credit stands for a posted receive, so no message meets an empty queue (RNR). A sender has a window of them,
/// which grows while it is used, and is granted more by an empty message on its own queue pair. At the limit of queue
/// pairs, or of receives, the least recently used senders are asked to close.
class Receiver {
public:
    /// `drain_completions` must pass all that the completion queue holds to its owners.
    Receiver(const kit::Scope& scope, const Device& device, Queues& queues, ConnectionManager& cm, std::uint32_t worker,
             std::function<void()> drain_completions);

    /// Returns whether the port must handle the event too.
    bool on_cm_event(const CmEvent& event);
    /// Ends the queue pair of a connection that this side gives up.
    void disconnect(PeerWorker peer, ferry_btl_connection connection);

    /// Counts a message. Null if its queue pair has been closed.
    Sender* on_message(std::uint32_t qp);
    /// For a message whose receive has been posted again.
    void on_consumed(Sender& sender, std::uint64_t request);
    void on_grant_completed(const ibv_wc& done);

    /// Accepts the senders for which there is room.
    void open_waiting(Clock::time_point now);
    /// Asks senders to close for the sake of others.
    void make_room(Clock::time_point now);
    void report_broken();

    [[nodiscard]] bool has_connections() const { return !by_qp_.empty(); }
    [[nodiscard]] bool is_short() const { return !waiting_.empty() || !starved_.empty(); }
    [[nodiscard]] Sender* find(PeerWorker peer);
    /// Those that an event concerns.
    [[nodiscard]] auto senders_in(const CmEvent& event) { return event.concerned_in(senders_); }
    void forget_senders_in(const CmEvent& event) { senders_.erase(senders_in(event).begin(), senders_in(event).end()); }

private:
    void on_connect_request(Sender& sender, const CmEvent& event);
    void accept(Sender& sender, Clock::time_point now);
    void answer(const Sender& sender);
    void close(Sender& sender);
    void reclaim(Sender& sender, Clock::time_point now);
    void reclaim_idle_windows(Clock::time_point now);

    void set_window(Sender::Inbound& inbound, std::uint32_t window);
    [[nodiscard]] std::uint32_t fair_window() const {
        return base_window + queues_.sizes().receives / std::max(busy_, 1U);
    }
    std::uint32_t take_credits(std::uint32_t wanted);
    void grant(Sender& sender);
    void serve_starved();

    kit::Scope scope_;
    const Device& device_;
    Queues& queues_;
    ConnectionManager& cm_;
    std::uint32_t worker_;
    std::function<void()> drain_completions_;

    std::map<PeerWorker, Sender> senders_;
    std::unordered_map<std::uint32_t, Sender*> by_qp_;
    QpLimit limit_;
    std::map<std::uint64_t, Sender*> waiting_;  // by place
    std::uint64_t last_place_ = 0;
    std::uint64_t uses_ = 0;

    std::uint32_t free_credits_;
    std::uint32_t free_extras_;  // by which windows may grow
    std::uint32_t busy_ = 0;
    std::set<Sender*> starved_;  // a grant is due, and there is no free credit
    Clock::time_point next_idle_check_{};
    std::uint64_t uses_at_idle_check_ = 0;
};

}  // namespace ferry::verbs
