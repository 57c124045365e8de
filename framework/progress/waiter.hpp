// Waiting: spin, then yield, then sleep on the worker's descriptor.
//
// On a locked worker one waiting thread sleeps on the descriptor, and the others on a condition variable
// until it wakes. Whoever changes anything meanwhile wakes it.
#pragma once

#include <condition_variable>
#include <map>

#include "core/worker.hpp"
#include "progress/worker_lock.hpp"

namespace ferry::base {

class Waiter {
public:
    Waiter(Worker& worker, const Settings& settings);

    /// Whether this node has more workers than processors for them, so that spinning would only starve them.
    void set_crowded(bool crowded) { crowded_ = crowded; }
    /// The lock that callers hold, once; null if the worker has none.
    void set_lock(WorkerLock* lock, bool many_threads);

    [[gnu::always_inline]] int poll() {
        user_.store(__builtin_thread_pointer(), std::memory_order_relaxed);
        const int events = worker_.poll();
        if (lock_ != nullptr) [[unlikely]] {
            after_shared_poll(events);
        }
        return events;
    }

    ferry_status wait(ferry_completion& completion, std::int64_t timeout_ns);
    ferry_status wait_room(std::int64_t timeout_ns);
    ferry_status wait_any(std::int64_t timeout_ns);
    void wait_readable(int descriptor);

    /// Makes the calling thread the one whose collectives progress the worker.
    void adopt() { user_.store(__builtin_thread_pointer(), std::memory_order_relaxed); }
    [[nodiscard]] bool used_by_this_thread() const {
        return user_.load(std::memory_order_relaxed) == __builtin_thread_pointer();
    }

    /// In a child of fork(): ends the wait in whose handler it was made.
    void disown() { inherited_ = true; }

    [[nodiscard]] int descriptor() const { return poller_.descriptor(); }
    bool arm();
    /// Any thread may call this, without the lock.
    void wake();

    /// For one who holds the lock and may have given a sleeper something to see.
    void rouse() {
        if (std::exchange(listening_, false)) {
            bell_.ring();
        }
    }

    /// Whether the user has polled since the last call, or is waiting now.
    bool take_activity() { return std::exchange(polled_, false) || sleepers_ != 0; }

private:
    struct Pace;

    template <class Done>
    ferry_status wait_until(Done done, std::int64_t timeout_ns, int descriptor = -1);
    bool rest(Pace& pace, int descriptor);
    void sleep(support::Duration most, support::Duration idle, int descriptor);
    void after_shared_poll(int events);
    std::uint64_t& events_seen();

    Worker& worker_;
    WorkerLock* lock_ = nullptr;
    bool inherited_ = false;
    std::atomic<void*> user_{nullptr};
    std::atomic<bool> woken_{false};
    bool crowded_ = false;
    bool many_threads_ = false;
    bool polled_ = false;
    bool listening_ = false;  // someone may be asleep on the descriptor
    bool led_ = false;        // a waiting thread is
    int sleepers_ = 0;
    support::Clock::time_point no_yields_until_{};
    support::Clock::time_point armed_in_vain_since_{};
    std::uint64_t events_when_armed_ = UINT64_MAX;
    std::uint64_t events_seen_ = 0;
    std::map<std::thread::id, std::uint64_t> events_seen_by_;
    std::condition_variable_any leader_woke_;
    const Settings& settings_;
    kit::Poller poller_;
    kit::Bell bell_;
    std::optional<kit::Timer>
        timer_;  // stands in for interfaces that cannot wake an event loop, and for the stall clock
};

/// How long to sleep between polls of a port that cannot wake a sleeper.
support::Duration polling_interval(support::Duration idle);

/// Sleeps until one of two descriptors is readable; either may be -1. A negative time never ends.
void sleep_on(int first, int second, support::Duration most);

}  // namespace ferry::base
