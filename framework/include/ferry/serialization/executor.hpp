#pragma once

#include <deque>
#include <map>

#include <ferry/serialization/failures.hpp>

namespace ferry::detail {

/// Runs the continuations and the deadlines of one Courier's futures, as handlers of its worker. The futures share it,
/// and so it may outlive both.
class Executor {
public:
    using Clock = std::chrono::steady_clock;
    using Task = std::function<void()>;
    using Deadline = std::pair<Clock::time_point, std::uint64_t>;  // the number tells equal times apart

    Executor(Context context, ferry_worker* its_worker)
        : worker{its_worker}, failures{std::move(context), its_worker} {}

    /// Any thread may call these two. The rest is for code that runs as a handler.
    [[nodiscard]] bool is_closed() const { return closed_; }
    template <class Step>
    void as_handler(Step step) {
        closed_ ? step() : run_as_handler(worker, step);
    }

    /// Runs the task now, or after the one that is running, so that a long chain needs no deep stack. Once the executor
    /// is closed, it only destroys the task.
    void run(Task task) {
        due_.push_back(std::move(task));
        if (std::exchange(running_, true)) {
            return;
        }
        for (; !due_.empty(); due_.pop_front()) {
            if (const Task next = std::exchange(due_.front(), nullptr); !closed_) {
                call_from_c(next);
            }
        }
        running_ = false;
    }

    Deadline run_at(Clock::time_point time, Task task) {
        const Deadline deadline{time, ++serial_};
        if (!closed_) {
            timed_.emplace(deadline, std::move(task));
            if (timer_.pending == 0 || time < timer_.time) {
                set_timer();
            }
        }
        return deadline;
    }

    void cancel(Deadline deadline) { timed_.erase(deadline); }

    /// From now on no user code runs.
    void close() {
        closed_ = true;
        failures.close();
        ferry_forget(worker, &timer_);
        std::exchange(timed_, {});
        for (const auto& [owner, task] : std::exchange(at_close, {})) {
            task();
        }
    }

    ferry_worker* const worker;
    Failures failures;
    std::map<const void*, Task> at_close;  ///< these fail the promises that are still open

private:
    struct Timer : ferry_completion {
        Executor* executor;
        Clock::time_point time;
    };

    void set_timer() {
        ferry_forget(worker, &timer_);
        const Clock::time_point now = Clock::now();
        timer_.time = std::max(timed_.begin()->first.first, now);
        check(ferry_watch_time(worker, Timeout{timer_.time - now}.count(), &timer_));
    }

    static void timer_ended(ferry_completion* record, ferry_status status) {
        Executor& self = *static_cast<Timer*>(record)->executor;
        call_from_c([&] {
            std::vector<Task> expired;
            for (const Clock::time_point now = Clock::now();
                 !self.timed_.empty() && self.timed_.begin()->first.first <= now;) {
                expired.push_back(std::move(self.timed_.extract(self.timed_.begin()).mapped()));
            }
            if (!self.timed_.empty() && status == FERRY_DONE) {
                self.set_timer();
            }
            // A task may destroy the executor, and so they do not use `self`.
            for (const Task& task : expired) {
                call_from_c(task);
            }
        });
    }

    std::atomic<bool> closed_{false};
    bool running_ = false;
    std::deque<Task> due_;
    std::map<Deadline, Task> timed_;
    std::uint64_t serial_ = 0;
    Timer timer_{{timer_ended, 0, FERRY_DONE}, this, {}};
};

}  // namespace ferry::detail
