#pragma once

#include <ferry/kit/spin.hpp>

#include "connection_cache.hpp"
#include "endpoint.hpp"
#include "receiver.hpp"
#include "regions.hpp"

namespace ferry::verbs {

/// One worker's connections. Queue pairs must be opened and closed while the worker computes, so the service thread
/// may do all of its work but the upcalls, which are queued.
class Port {
public:
    Port(const kit::Scope& scope, const Device& its_device, const Regions& its_regions, Queues& its_queues,
         ConnectionManager& its_cm, std::uint32_t its_worker, const ferry_btl_upcalls& its_upcalls);
    Port(const Port&) = delete;
    Port& operator=(const Port&) = delete;
    ~Port();

    Endpoint& connect(const Route& route, std::uint32_t peer_worker, void* link);
    bool release(void* link);
    [[nodiscard]] const kit::ActivityWord& activity() const { return activity_; }
    int progress() noexcept;
    [[nodiscard]] int descriptor() const { return poller_.descriptor(); }
    bool arm() noexcept;

    // Called by the endpoints, with the lock.
    template <class Upcall>
    void call_up(Upcall upcall) noexcept {
        mutex.unlock();
        upcall();
        mutex.lock();
    }
    void count_event() { ++events_; }
    void complete(Endpoint& endpoint, void* token, ferry_status status) {
        results_.push_back({&endpoint, token, status});
    }
    void report_reached(Endpoint& endpoint, ferry_status status) { complete(endpoint, nullptr, status); }
    void purge_later(Endpoint& endpoint) noexcept;
    /// Has the connections looked after every few milliseconds, until none needs that.
    void manage_soon() noexcept;
    /// Ends both directions. To reject a sender, give a `connection` that has only the peer's number.
    void disconnect(PeerWorker peer, ferry_btl_connection connection);

    const Device& device;
    const Regions& regions;
    Queues& queues;
    ConnectionManager& cm;
    const std::uint32_t worker;
    const ferry_btl_upcalls upcalls;
    kit::SpinLock mutex;
    ConnectionCache cache{queues};
    std::size_t outstanding = 0;  // requests
    std::size_t signalled = 0;    // of those, the ones that will produce a completion
    std::uint64_t uses = 0;       // a clock for the cache

private:
    struct Arrival {
        Sender* sender;
        std::uint64_t request;
        std::uint64_t id;
        std::uint32_t size;
        std::optional<std::uint32_t> tag;  // an introduction has none
    };

    /// Of an operation or, without a token, of a connect.
    struct Result {
        Endpoint* endpoint;
        void* token;
        ferry_status status;
    };

    // For any thread.
    std::chrono::milliseconds service() noexcept;
    void advance() noexcept;
    bool poll_cq();
    void drain_cq();
    void on_receive(const ibv_wc& done);
    void on_cm_event(CmEvent& event);
    void manage_connections();
    void set_all_failed(const char* reason) noexcept;

    // For the worker.
    void dispatch();
    void dispatch_results();
    void dispatch_arrivals();
    void accept(Sender& sender, kit::Bytes introduction);
    void dispatch_ends();
    [[nodiscard]] bool concerns(const CmEvent& event, void* link) const;
    void report_failed_senders(const CmEvent& event);

    Receiver receiver_;
    std::vector<std::unique_ptr<Endpoint>> endpoints_;  // by number; null where one has been released
    std::vector<std::uint32_t> free_numbers_;
    std::multimap<PeerWorker, Endpoint*> by_peer_;
    std::unordered_multimap<void*, PeerWorker> peers_by_link_;  // both of endpoints and of senders
    std::size_t live_endpoints_ = 0;

    int events_ = 0;
    std::deque<Result> results_;
    std::deque<Arrival> arrivals_;
    std::vector<CmEvent> peer_events_;  // pauses and ends
    std::vector<Endpoint*> to_purge_;

    std::atomic<bool> needs_management_{false};
    Clock::time_point next_management_{};
    Clock::time_point next_qp_check_{};  // the service thread's own
    kit::ActivityWord activity_{0};
    kit::Bell bell_;
    kit::Poller poller_;
};

}  // namespace ferry::verbs
