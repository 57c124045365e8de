#include "progress/progress_thread.hpp"

#include <ferry/kit/thread.hpp>

namespace ferry::progress {
namespace {

using namespace std::chrono_literals;

constexpr support::Duration takeover_delay = 1ms;  // for which the user may not poll before the thread does
constexpr support::Duration spin_before_arming = 100us;
// Bounds the delay of what the user posts while the thread sleeps.
constexpr support::Duration longest_sleep = 20ms;
constexpr std::size_t most_deferred_bytes = std::size_t{16} << 20U;

}  // namespace

ProgressThread::ProgressThread(core::Worker& worker, Waiter& waiter, WorkerLock& lock)
    : worker_{worker}, waiter_{waiter}, lock_{lock} {
    worker.interfaces().watch_with(interfaces_, watched_);
    thread_ = kit::start_thread("ferry-progress", [this] { run(); });
}

ProgressThread::~ProgressThread() {
    stopping_ = true;
    stop_.ring();
    thread_.join();
}

void ProgressThread::run() {
    support::Clock::time_point idle_since{};
    support::Duration sleep_time = takeover_delay;
    while (!stopping_) {
        const support::Clock::time_point now = support::Clock::now();
        const Turn turn = take_turn(now - idle_since > spin_before_arming);
        if (turn == Turn::not_needed) {
            sleep_on(stop_.descriptor(), -1, sleep_time);
        } else if (turn == Turn::armed) {
            sleep_on(stop_.descriptor(), interfaces_.descriptor(),
                     needs_polling_ ? polling_interval(now - idle_since) : longest_sleep);
        } else {
            std::this_thread::yield();
        }
        idle_since = turn == Turn::worked ? now : idle_since;
        sleep_time = turn == Turn::not_needed ? std::min(sleep_time * 2, 8 * takeover_delay) : takeover_delay;
    }
}

ProgressThread::Turn ProgressThread::take_turn(bool may_arm) {
    if (waiter_.take_activity()) {
        return Turn::not_needed;
    }
    const std::unique_lock held = lock_.try_take_over();
    if (!held || waiter_.has_sleepers() || !worker_.may_poll() || worker_.deferred_bytes() > most_deferred_bytes) {
        return Turn::not_needed;
    }
    if (may_arm) {
        worker_.check_at_next_poll();
    }
    const int events = worker_.poll_deferring();
    if (events != 0 || worker_.has_work_for_user()) {
        waiter_.wake_sleeper();
    }
    if (events != 0) {
        return Turn::worked;
    }
    if (!may_arm || !worker_.arm_for_thread()) {
        return Turn::idle;
    }
    support::guard([&] { worker_.interfaces().watch_with(interfaces_, watched_); });
    needs_polling_ = worker_.needs_polling();
    return Turn::armed;
}

}  // namespace ferry::progress
