#pragma once

#include <atomic>
#include <mutex>
#include <thread>

namespace ferry::progress {

/// Guards a worker that several threads use. Recursive, since handlers send.
class WorkerLock {
public:
    void lock() {
        if (!mutex_.try_lock()) {
            ++contenders_;
            mutex_.lock();
            --contenders_;
        }
    }
    bool try_lock() { return mutex_.try_lock(); }
    void unlock() { mutex_.unlock(); }

    /// For a holder that polls in a loop, and would otherwise always win the lock back.
    void yield_to_waiters() {
        if (const int waiting = contenders_; waiting != 0) {
            mutex_.unlock();
            for (int turn = 0; turn < 64 && contenders_ >= waiting; ++turn) {
                std::this_thread::yield();
            }
            lock();
        }
    }

private:
    std::recursive_mutex mutex_;
    std::atomic<int> contenders_{0};
};

}  // namespace ferry::progress
