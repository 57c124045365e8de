// Most providers move only when polled. So that a worker which computes still answers its peers, and is not taken for
// dead, a thread looks in on the ports that have been left alone.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>

#include <ferry/kit/thread.hpp>

namespace ferry::ofi {

/// Keeps the keeper out while a worker is in its port. The worker may enter again from an upcall.
class Door {
public:
    void lock() {
        if (depth_++ == 0) {
            while (taken_.exchange(true, std::memory_order_acquire)) [[unlikely]] {
                std::this_thread::yield();
            }
        }
    }
    void unlock() {
        if (--depth_ == 0) {
            let_out();
        }
    }

    [[nodiscard]] bool let_keeper_in() { return !taken_.exchange(true, std::memory_order_acquire); }
    void let_out() { taken_.store(false, std::memory_order_release); }

private:
    std::atomic<bool> taken_{false};
    int depth_ = 0;  // the worker's alone
};

class Keeper {
public:
    static constexpr std::chrono::milliseconds interval{20};

    Keeper() = default;
    Keeper(const Keeper&) = delete;
    Keeper& operator=(const Keeper&) = delete;
    ~Keeper() {
        {
            const std::scoped_lock lock{mutex_};
            stopping_ = true;
        }
        changed_.notify_one();
        if (thread_.joinable()) {
            thread_.join();
        }
    }

    void add(const void* port, std::function<void()> visit) {
        const std::scoped_lock lock{mutex_};
        if (!thread_.joinable()) {
            thread_ = kit::start_thread("ferry-ofi", [this] { make_rounds(); });
        }
        visits_.emplace(port, std::move(visit));
    }

    /// Returns when no visit is under way.
    void remove(const void* port) {
        const std::scoped_lock lock{mutex_};
        visits_.erase(port);
    }

private:
    void make_rounds() {
        std::unique_lock lock{mutex_};
        while (!changed_.wait_for(lock, interval, [&] { return stopping_; })) {
            for (const auto& [port, visit] : visits_) {
                visit();
            }
        }
    }

    std::mutex mutex_;
    std::condition_variable changed_;
    std::map<const void*, std::function<void()>> visits_;
    bool stopping_ = false;
    std::thread thread_;
};

}  // namespace ferry::ofi
