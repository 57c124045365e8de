#include "progress/waiter.hpp"

#include <poll.h>

namespace ferry::progress {
namespace {

using namespace std::chrono_literals;
using support::Clock;
using support::Duration;

constexpr int polls_between_clock_readings = 128;
constexpr Duration slow_yield = 500us;
constexpr Duration longest_timeout = 24h * 365 * 100;

ferry_status timed_out(std::int64_t timeout_ns, const char* what) {
    return support::fail(FERRY_ERR_TIMEOUT, "{} within {:g} s", what, static_cast<double>(timeout_ns) / 1e9);
}

Duration shorter(Duration most, Duration limit) { return most < 0ns ? limit : std::min(most, limit); }

}  // namespace

Duration polling_interval(Duration idle) {
    return std::max(std::clamp<Duration>(idle / 4, 50us, 5ms), std::min<Duration>(idle / 32, 20ms));
}

void sleep_on(int first, int second, Duration most) {
    std::array<pollfd, 2> watched{{{first, POLLIN, 0}, {second, POLLIN, 0}}};
    const timespec limit = support::to_timespec(most);
    ppoll(watched.data(), watched.size(), most < 0ns ? nullptr : &limit, nullptr);
}

// The clock is first read when a wait has not ended at once.
struct Waiter::Backoff {
    Duration timeout;  // negative for none
    int polls_left;
    MemoryWatch* memory;
    bool busy = true;
    unsigned refusals = 0;  // of arm(), in a row
    std::optional<Clock::time_point> start{};
    Clock::time_point idle_since{};
};

Waiter::Waiter(core::Worker& worker, const base::Settings& settings) : worker_{worker}, settings_{settings} {
    poller_.watch(bell_.descriptor());
    worker.interfaces().watch_with(poller_, watched_);
}

bool Waiter::arm_worker() {
    const bool armed = worker_.arm();
    worker_.interfaces().watch_with(poller_, watched_);
    return armed;
}

void Waiter::set_lock(WorkerLock* lock, bool many_threads) {
    lock_ = lock;
    many_threads_ = many_threads;
    events_seen_by_.clear();
    woken_ = false;
}

template <class Done>
[[gnu::always_inline]] inline ferry_status Waiter::wait_until(Done done, std::int64_t timeout_ns, int descriptor,
                                                              MemoryWatch* memory) {
    const bool reads_clock_at_once = timeout_ns <= 0 || oversubscribed_ || many_threads_ || descriptor >= 0;
    Backoff backoff{Duration{timeout_ns} > longest_timeout ? -1ns : std::max(Duration{timeout_ns}, 0ns),
                    reads_clock_at_once ? 1 : polls_between_clock_readings, memory};
    while (true) {
        const int events = poll();
        if (done()) {
            return FERRY_DONE;
        }
        if (worker_.reserved() != nullptr || inherited_) [[unlikely]] {
            return support::fail(FERRY_ERR_MISUSE, "{}",
                                 inherited_ ? "this wait was inherited through fork(), and belongs to the parent"
                                            : "a handler returned with a message reserved; commit or abandon it");
        }
        backoff.busy = backoff.busy || events != 0;
        backoff.polls_left -= 1 + events;
        if (backoff.polls_left <= 0) [[unlikely]] {
            if (!back_off(backoff, descriptor)) {
                return FERRY_ERR_TIMEOUT;
            }
            // Another thread may have done what this one waits for, and nothing more need follow.
            if (many_threads_ && done()) {
                return FERRY_DONE;
            }
        }
    }
}

bool Waiter::back_off(Backoff& backoff, int descriptor) {
    const Clock::time_point now = Clock::now();
    backoff.start = backoff.start.value_or(now);
    if (std::exchange(backoff.busy, false)) {
        backoff.idle_since = now;
    }
    const Duration left = backoff.timeout < 0ns ? backoff.timeout : backoff.timeout - (now - *backoff.start);
    if (backoff.timeout >= 0ns && left <= 0ns) {
        return false;
    }

    const Duration idle = now - backoff.idle_since;
    backoff.polls_left = 1;
    if (idle >= spin_time() + (now < no_yields_until_ ? 0ns : settings_.yield_time)) {
        MemoryWatch* const memory = backoff.memory;
        if (memory != nullptr) {
            memory->before_sleep();
        }
        if (arm_worker()) {
            backoff.refusals = 0;
            if (memory == nullptr || !memory->holds()) {
                sleep(memory != nullptr ? shorter(left, memory->longest_sleep(idle)) : left, idle, descriptor);
            }
            return true;
        }
        // A module has work that only polling gets done.
        backoff.polls_left = polls_between_clock_readings / 8;
        if (++backoff.refusals % 64 == 0) {
            sched_yield();
        }
    } else if (idle >= spin_time()) {
        sched_yield();
        // A yield to a process that computes costs a whole time slice, while a sleeper runs as soon as it is woken.
        if (const Duration away = Clock::now() - now; away > slow_yield) {
            no_yields_until_ = now + std::min<Duration>(16 * away, 1s);
        }
    } else if (!many_threads_ && descriptor < 0) {
        backoff.polls_left = polls_between_clock_readings;
    }
    if (many_threads_) {
        lock_->yield_to_waiters();
    }
    return true;
}

void Waiter::sleep(Duration most, Duration idle, int descriptor) {
    if (const Duration limit = worker_.longest_sleep(); limit >= 0ns) {
        most = shorter(most, limit);
    }
    ++sleepers_;
    if (has_sleeper_) {
        sleeper_woke_.wait_for(*lock_, shorter(most, descriptor >= 0 ? 1ms : 1h));
    } else {
        has_sleeper_ = listening_ = true;
        if (lock_ != nullptr) {
            lock_->unlock();
        }
        sleep_on(poller_.descriptor(), descriptor,
                 worker_.needs_polling() ? shorter(most, polling_interval(idle)) : most);
        if (lock_ != nullptr) {
            lock_->lock();
        }
        has_sleeper_ = listening_ = false;
        bell_.silence();
        if (timer_) {
            poller_.forget(timer_->descriptor());
            timer_.reset();
        }
        worker_.check_at_next_poll();
        sleeper_woke_.notify_all();
    }
    --sleepers_;
}

std::uint64_t& Waiter::events_seen() {
    // Bounds the entries of short-lived threads. Clearing costs each live thread one early return.
    if (events_seen_by_.size() > 4096) {
        events_seen_by_.clear();
    }
    return many_threads_ ? events_seen_by_[std::this_thread::get_id()] : events_seen_;
}

ferry_status Waiter::wait(ferry_completion& completion, std::int64_t timeout_ns) {
    const ferry_status status = wait_until([&] { return completion.pending == 0; }, timeout_ns);
    if (status == FERRY_ERR_TIMEOUT) {
        return timed_out(timeout_ns, "the operation is still pending; it did not complete");
    }
    return status == FERRY_DONE ? worker_.take_status(completion) : status;
}

// Room may have come at any time since the caller was refused, so all since its last wait counts.
ferry_status Waiter::wait_room(std::int64_t timeout_ns) {
    const std::uint64_t seen = events_seen();
    const ferry_status status = wait_until([&] { return worker_.events_so_far() != seen; }, timeout_ns);
    events_seen() = worker_.events_so_far();
    return status == FERRY_ERR_TIMEOUT ? timed_out(timeout_ns, "no room became free") : status;
}

ferry_status Waiter::wait_any(std::int64_t timeout_ns) {
    if (const ferry_status status = worker_.take_unhandled_error(); status < 0) [[unlikely]] {
        return status;
    }
    // Among many threads, another may have progressed since this one looked at its condition.
    const std::uint64_t seen = many_threads_ ? events_seen() : worker_.events_so_far();
    const ferry_status status = wait_until(
        [&] {
            return worker_.events_so_far() != seen ||
                   (woken_.load(std::memory_order_relaxed) && woken_.exchange(false));
        },
        timeout_ns);
    if (many_threads_) [[unlikely]] {
        events_seen() = worker_.events_so_far();
    }
    // An unhandled error from these polls is returned by the next call, since the caller may have all that it needs.
    return status == FERRY_ERR_TIMEOUT ? timed_out(timeout_ns, "no event occurred") : status;
}

// The word is read once for each poll, since it may stop meeting the condition.
ferry_status Waiter::wait_for(MemoryWatch& memory, std::int64_t timeout_ns) {
    bool holds = memory.holds();
    const auto is_done = [&] { return (holds = memory.holds()) || worker_.has_unhandled_error(); };
    const ferry_status status = holds ? FERRY_DONE : wait_until(is_done, timeout_ns, -1, &memory);
    if (status == FERRY_ERR_TIMEOUT) {
        return timed_out(timeout_ns, "the word did not meet the condition");
    }
    return status < 0 || holds ? status : worker_.take_unhandled_error();
}

void Waiter::wait_readable(int descriptor) {
    pollfd watched{descriptor, POLLIN, 0};
    support::check(wait_until([&] { return ::poll(&watched, 1, 0) > 0; }, FERRY_FOREVER, descriptor));
}

bool Waiter::arm() {
    bell_.silence();
    worker_.check_at_next_poll();
    Duration most = worker_.longest_sleep();
    if (worker_.needs_polling()) {
        const Clock::time_point now = Clock::now();
        if (const std::uint64_t events = worker_.events_so_far(); std::exchange(events_when_armed_, events) != events) {
            idle_since_armed_ = now;
        }
        most = shorter(most, std::max<Duration>(polling_interval(now - idle_since_armed_), 1ms));
    }
    if (most >= 0ns) {
        if (!timer_) {
            timer_.emplace();
        }
        poller_.watch(timer_->descriptor());
        timer_->set(most);
    }
    // The silence() above may have taken a wake-up that was meant for the sleeping thread.
    if (has_sleeper_) {
        bell_.ring();
    }
    listening_ = true;
    return !woken_.exchange(false) && arm_worker();
}

void Waiter::wake() {
    woken_ = true;
    bell_.ring();
}

}  // namespace ferry::progress
