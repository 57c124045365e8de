#pragma once

#include <atomic>
#include <mutex>
#include <thread>

#include <ferry/kit/hazard.hpp>

namespace ferry::progress {

/// Guards a worker that several threads use. Recursive, since handlers send.
///
/// With only one user beside the progress thread, the lock is biased: the user just stores its depth, with no fence.
/// The progress thread revokes the bias by a membarrier, and the user's next call takes it back under the mutex.
class WorkerLock {
public:
    /// Only while nobody holds it.
    void set_biased(bool biased) { biased_ = biased; }

    [[gnu::always_inline]] void lock() {
        if (!biased_) {
            lock_mutex();
            return;
        }
        const unsigned depth = depth_.load(std::memory_order_relaxed);
        depth_.store(depth + 1, std::memory_order_relaxed);
        std::atomic_signal_fence(std::memory_order_seq_cst);
        if (revoked_.load(std::memory_order_relaxed)) [[unlikely]] {
            restore_bias();
        }
    }

    [[gnu::always_inline]] void unlock() {
        if (biased_) {
            depth_.store(depth_.load(std::memory_order_relaxed) - 1, std::memory_order_release);
        } else {
            mutex_.unlock();
        }
    }

    /// For the progress thread. The result owns nothing if a user holds the lock.
    std::unique_lock<std::recursive_mutex> try_take_over() {
        std::unique_lock held{mutex_, std::try_to_lock};
        if (held && biased_ && !revoked_.exchange(true)) {
            kit::fence_own_threads();
        }
        return depth_.load(std::memory_order_acquire) == 0 ? std::move(held) : decltype(held){};
    }

    /// For one of many users that polls in a loop, and would otherwise always win the lock back.
    void yield_to_waiters() {
        if (const int waiting = contenders_; waiting != 0) {
            mutex_.unlock();
            for (int turn = 0; turn < 64 && contenders_ >= waiting; ++turn) {
                std::this_thread::yield();
            }
            lock_mutex();
        }
    }

private:
    [[gnu::noinline]] void lock_mutex() {
        if (!mutex_.try_lock()) {
            ++contenders_;
            mutex_.lock();
            --contenders_;
        }
    }

    [[gnu::noinline]] void restore_bias() {
        const std::scoped_lock after_the_thread{mutex_};
        revoked_ = false;
    }

    bool biased_ = false;
    std::atomic<bool> revoked_{false};
    std::atomic<unsigned> depth_{0};
    std::recursive_mutex mutex_;
    std::atomic<int> contenders_{0};
};

}  // namespace ferry::progress
