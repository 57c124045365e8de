#include "progress/progress_thread.hpp"

#include <ferry/kit/thread.hpp>

namespace ferry::base {
namespace {

using namespace std::chrono_literals;

constexpr support::Duration patience = 1ms;  // for which the user may pause before the thread steps in
constexpr support::Duration eager_time = 100us;
// Bounds the wait of what the user posts while the thread sleeps.
constexpr support::Duration longest_sleep = 20ms;

}  // namespace

ProgressThread::ProgressThread(Worker& worker, Waiter& waiter, WorkerLock& lock)
    : worker_{worker}, waiter_{waiter}, lock_{lock} {
    worker.interfaces.watch_with(interfaces_);
    thread_ = kit::start_thread("ferry-progress", [this] { run(); });
}

ProgressThread::~ProgressThread() {
    stopping_ = true;
    stop_.ring();
    thread_.join();
}

void ProgressThread::run() {
    support::Clock::time_point idle_since{};
    support::Duration nap = patience;
    while (!stopping_) {
        const support::Clock::time_point now = support::Clock::now();
        const Turn turn = take_turn(now - idle_since > eager_time);
        if (turn == Turn::not_needed) {
            sleep_on(stop_.descriptor(), -1, nap);
        } else if (turn == Turn::armed) {
            sleep_on(stop_.descriptor(), interfaces_.descriptor(),
                     worker_.interfaces.need_polling() ? polling_interval(now - idle_since) : longest_sleep);
        } else {
            std::this_thread::yield();
        }
        idle_since = turn == Turn::worked ? now : idle_since;
        nap = turn == Turn::not_needed ? std::min(nap * 2, 8 * patience) : patience;
    }
}

ProgressThread::Turn ProgressThread::take_turn(bool may_arm) {
    const std::unique_lock held{lock_, std::try_to_lock};
    if (!held || waiter_.take_activity() || !worker_.may_poll() ||
        worker_.completions.postponed_bytes() > CompletionDispatcher::most_postponed_bytes) {
        return Turn::not_needed;
    }
    if (may_arm) {
        worker_.check_at_next_poll();
    }
    worker_.inbox.set_in_progress_thread(true);
    const int events = worker_.poll();
    // Among them may be room after a refusal, of which the user's next progress must tell.
    if (events != 0 && worker_.completions.postponed_bytes() == 0) {
        support::guard([&] { worker_.completions.postpone([] {}); });
    }
    worker_.inbox.set_in_progress_thread(false);
    if (events != 0 || worker_.endpoints.any_condemned()) {
        waiter_.rouse();
    }
    if (events != 0) {
        return Turn::worked;
    }
    return may_arm && worker_.arm_sources() ? Turn::armed : Turn::idle;
}

}  // namespace ferry::base
