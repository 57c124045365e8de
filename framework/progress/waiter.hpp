// Waiting: spin, then yield, then sleep on the worker's descriptor.
//
// On a locked worker one waiting thread sleeps on the descriptor, and the others on a condition variable
// until it wakes. A thread that changes the worker's state meanwhile wakes the first.
#pragma once

#include <condition_variable>
#include <map>

#include "core/core.hpp"
#include "progress/memory_watch.hpp"
#include "progress/worker_lock.hpp"

namespace ferry::progress {

class Waiter {
public:
    Waiter(core::Worker& worker, const base::Settings& settings);

    /// Whether this node has more workers than processors for them, so that spinning would only starve them.
    void set_oversubscribed(bool oversubscribed) { oversubscribed_ = oversubscribed; }
    /// How long a wait polls before it yields.
    [[nodiscard]] support::Duration spin_time() const {
        return oversubscribed_ ? support::Duration{} : settings_.spin_time;
    }
    /// The lock that callers hold, exactly once; null if the worker has none.
    void set_lock(WorkerLock* lock, bool many_threads);

    [[gnu::always_inline]] int poll() {
        set_user_thread();
        const int events = worker_.poll();
        if (lock_ != nullptr) [[unlikely]] {
            note_activity();
            if (events != 0 && many_threads_) {
                wake_sleeper();
            }
        }
        return events;
    }

    ferry_status wait(ferry_completion& completion, std::int64_t timeout_ns);
    ferry_status wait_room(std::int64_t timeout_ns);
    ferry_status wait_any(std::int64_t timeout_ns);
    ferry_status wait_for(MemoryWatch& memory, std::int64_t timeout_ns);
    void wait_readable(int descriptor);

    /// Makes the calling thread the one whose collectives progress the worker.
    void set_user_thread() { user_.store(__builtin_thread_pointer(), std::memory_order_relaxed); }
    [[nodiscard]] bool used_by_this_thread() const {
        return user_.load(std::memory_order_relaxed) == __builtin_thread_pointer();
    }

    /// For a child of fork() that was made in a handler: makes the interrupted wait fail.
    void disown() { inherited_ = true; }

    [[nodiscard]] int descriptor() const { return poller_.descriptor(); }
    bool arm();
    /// Any thread may call this, without the lock.
    void wake();

    /// Makes a sleeper poll once, and go on waiting. Any thread may call this.
    void interrupt_sleep() const { bell_.ring(); }

    /// For the lock's holder, after a change that a sleeping thread may be waiting for.
    void wake_sleeper() {
        if (std::exchange(listening_, false)) {
            bell_.ring();
        }
    }

    void note_activity() { polled_.store(true, std::memory_order_relaxed); }
    /// Whether the user has polled since the last call. It needs no lock.
    bool take_activity() { return polled_.exchange(false, std::memory_order_relaxed); }
    [[nodiscard]] bool has_sleepers() const { return sleepers_ != 0; }

private:
    struct Backoff;

    template <class Done>
    ferry_status wait_until(Done done, std::int64_t timeout_ns, int descriptor = -1, MemoryWatch* memory = nullptr);
    bool arm_worker();
    bool back_off(Backoff& backoff, int descriptor);
    void sleep(support::Duration most, support::Duration idle, int descriptor);
    std::uint64_t& events_seen();

    core::Worker& worker_;
    WorkerLock* lock_ = nullptr;
    bool inherited_ = false;
    std::atomic<void*> user_{nullptr};
    std::atomic<bool> woken_{false};
    bool oversubscribed_ = false;
    bool many_threads_ = false;
    std::atomic<bool> polled_{false};
    bool listening_ = false;    // someone may be asleep on the descriptor
    bool has_sleeper_ = false;  // a thread inside a wait is asleep on it
    int sleepers_ = 0;
    support::Clock::time_point no_yields_until_{};
    support::Clock::time_point idle_since_armed_{};
    std::uint64_t events_when_armed_ = UINT64_MAX;
    std::uint64_t events_seen_ = 0;
    std::map<std::thread::id, std::uint64_t> events_seen_by_;
    std::condition_variable_any sleeper_woke_;
    const base::Settings& settings_;
    kit::Poller poller_;
    std::size_t watched_ = 0;  // interfaces
    kit::Bell bell_;
    std::optional<kit::Timer> timer_;  // wakes an event loop for checks, and for modules that cannot
};

/// How long to sleep between polls of a module that cannot wake a sleeper.
support::Duration polling_interval(support::Duration idle);

/// Sleeps until one of two descriptors is readable; either may be -1. A negative time never ends.
void sleep_on(int first, int second, support::Duration most);

}  // namespace ferry::progress
