#pragma once

#include "progress/waiter.hpp"

namespace ferry::progress {

/// Progresses a worker while its user does not, so that peers' emulated operations finish. It runs no handler and
/// no callback: those are deferred, up to a limit, to the user's next poll.
class ProgressThread {
public:
    ProgressThread(core::Worker& worker, Waiter& waiter, WorkerLock& lock);
    ProgressThread(const ProgressThread&) = delete;
    ProgressThread& operator=(const ProgressThread&) = delete;
    ~ProgressThread();

private:
    enum class Turn { not_needed, worked, idle, armed };

    void run();
    Turn take_turn(bool may_arm);

    core::Worker& worker_;
    Waiter& waiter_;
    WorkerLock& lock_;
    kit::Poller interfaces_;
    std::size_t watched_ = 0;
    bool needs_polling_ = false;
    kit::Bell stop_;
    std::atomic<bool> stopping_{false};
    std::thread thread_;
};

}  // namespace ferry::progress
