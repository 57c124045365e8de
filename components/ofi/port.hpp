#pragma once

#include <ranges>
#include <unordered_map>

#include <ferry/kit/btl.hpp>
#include <ferry/kit/service_thread.hpp>
#include <ferry/kit/spin.hpp>

#include "endpoint.hpp"

namespace ferry::ofi {

/// RMA advances a little with each poll and shows no completion meanwhile, so sleeping on a timer would throttle it.
inline constexpr Clock::duration awake_after_access = std::chrono::milliseconds{20};

/// The state that the ports of a module share.
struct ModuleState {
    kit::Scope scope;
    Domain& domain;
    kit::ServiceThread& progress_thread;
    const kit::Poller& batch_timers;  // the thread wakes when one of these expires
    const Remote& own;
    Clock::duration peer_timeout;
    bool checks_keys;
    std::vector<Port*>& ports;
    std::optional<Clock::time_point>& shutdown_deadline;  // set by the first port that closes
};

/// One worker's endpoints. Events that occur while another thread polls are queued for the worker's next progress.
class Port final : RdmEndpoint::Listener {
public:
    Port(const ModuleState& its_shared, RdmEndpoint& its_rdm, std::uint32_t its_worker,
         const ferry_btl_upcalls& its_upcalls);
    Port(const Port&) = delete;
    Port& operator=(const Port&) = delete;
    ~Port();

    Endpoint& connect(const Remote& remote, std::uint32_t peer_worker, void* link);
    bool release(void* link);
    [[nodiscard]] const kit::ActivityWord& activity() const { return activity_; }
    int progress() noexcept;
    int check() noexcept;
    [[nodiscard]] int descriptor() const { return poller_.descriptor(); }
    bool arm() noexcept;

    /// Polls on behalf of the worker, without making upcalls. Any thread may call it.
    void progress_async() noexcept;

    // Called by the endpoints.
    /// Makes an upcall with the lock released, so that keep-alives go on however long a handler takes.
    template <class Upcall>
    void call_up(Upcall upcall) noexcept {
        may_call_up_ = false;
        mutex.unlock();
        upcall();
        mutex.lock();
        may_call_up_ = true;
    }
    /// Polls without upcalls until the condition holds, for a bounded number of polls.
    void poll_until(const std::function<bool()>& condition);
    void reset_later(Endpoint& endpoint) { to_reset_.push_back(&endpoint); }

    /// The endpoint's batch is sent by the next poll, or by the service thread if none comes soon.
    void send_batch_soon(Endpoint& endpoint);
    /// It changes with each poll of the provider.
    [[nodiscard]] std::uint64_t polls() const { return polls_; }

    [[nodiscard]] bool may_call_up() const { return may_call_up_; }
    void count_event() { ++events_; }
    /// For each message or access, in either direction.
    void note_traffic() {
        had_traffic_ = true;
        activity_.store(1, std::memory_order_relaxed);
    }
    ferry_status refuse_for_now() {
        refused_ = true;
        return FERRY_RETRY;
    }
    /// Requests and memory can come free with no completion, so the next tick counts an event after a shortage.
    bool has_requests() {
        const bool has = rdm.has_requests();
        lacked_requests_ = lacked_requests_ || !has;
        return has;
    }
    void note_access() {
        accessed_ = true;
        note_traffic();
    }
    void note_room() { events_ += std::exchange(refused_, false) ? 1 : 0; }
    void complete(void* token, ferry_status status, const Endpoint& endpoint) {
        completions_.push_back({token, status, &endpoint});
    }
    void report_later(Endpoint& endpoint) { to_report_.push_back(&endpoint); }
    void retry_later(Endpoint& endpoint) { to_retry_.push_back(&endpoint); }
    void watch_process(int descriptor, Endpoint& endpoint) const { processes_.watch(descriptor, &endpoint); }
    /// Closing the descriptor would not do while a child of fork() has a copy.
    void forget_process(int descriptor) const { processes_.forget(descriptor); }
    /// False if the endpoint has another link, or the link another connection to the same address.
    bool try_to_link(Endpoint& endpoint, void* link);

    const ModuleState shared;
    RdmEndpoint& rdm;
    const std::uint32_t worker;
    const ferry_btl_upcalls upcalls;
    kit::SpinLock mutex;  // most providers progress only when polled, so other threads poll for a busy worker
    kit::PeerClock clock;
    Endpoint* accepting = nullptr;  // whose upcall `accept` is under way

private:
    struct Completion {
        void* token;
        ferry_status status;
        const Endpoint* endpoint;
    };

    void on_packet(kit::Bytes packet) override;
    void on_completion(Request& request, int error) override;
    void on_connect_request(const Header& header, kit::Bytes body);
    Endpoint* newest_endpoint(const Endpoint::Key& key);
    Endpoint& add_endpoint(const Identity& peer, const Endpoint::Key& key);
    void free_unused_endpoints(Clock::duration now);
    auto all_endpoints() { return std::views::values(endpoints_); }
    void send_batches();
    void run_for_service_thread() noexcept;
    bool poll_provider();
    void dispatch_upcalls();
    void run_timers();
    int poll_and_dispatch();
    void reset_failed_connections();
    void shut_down();
    [[nodiscard]] bool has_events() const {
        return events_ != 0 || !completions_.empty() || !to_report_.empty() || !to_reset_.empty();
    }

    bool may_call_up_ = false;
    bool dispatching_ = false;  // the worker is polling, perhaps in an upcall
    bool had_traffic_ = false;  // since the last tick
    Clock::duration last_traffic_{};
    kit::ActivityWord activity_{0};
    std::atomic<bool> polled_by_worker_{false};
    int events_ = 0;
    bool refused_ = false;
    bool lacked_requests_ = false;
    kit::Poller processes_;
    std::unordered_map<std::uint32_t, Endpoint> endpoints_;  // by number
    std::uint32_t last_number_ = 0;
    std::map<Endpoint::Key, Endpoint*> newest_;
    std::unordered_multimap<void*, Endpoint*> by_link_;  // a link has one for each of the peer's rails
    std::vector<Completion> completions_;
    std::vector<Endpoint*> to_report_;
    std::vector<Endpoint*> to_retry_;
    std::vector<Endpoint*> to_reset_;
    std::vector<Endpoint*> with_batch_;
    std::uint64_t polls_ = 0;
    std::uint64_t recalls_seen_ = 0;

    Clock::duration last_tick_{};
    Clock::time_point last_busy_ = Clock::now();
    Clock::time_point last_access_{};
    bool busy_ = false;      // since the last arm
    bool accessed_ = false;  // since the last arm
    bool timer_set_ = false;
    kit::Poller poller_;
    kit::Bell bell_;
    kit::Timer timer_;
    kit::Timer batch_timer_;
};

}  // namespace ferry::ofi
