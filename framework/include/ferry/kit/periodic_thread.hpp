#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>

#include <ferry/kit/thread.hpp>

namespace ferry::kit {

/// Runs a component's background tasks, such as keep-alives, while the program computes. It starts with the first.
class PeriodicThread {
public:
    static constexpr std::chrono::milliseconds interval{20};

    explicit PeriodicThread(const char* name) : name_{name} {}
    PeriodicThread(const PeriodicThread&) = delete;
    PeriodicThread& operator=(const PeriodicThread&) = delete;
    ~PeriodicThread() {
        {
            const std::scoped_lock lock{mutex_};
            stopping_ = true;
        }
        changed_.notify_one();
        if (thread_.joinable()) {
            thread_.join();
        }
    }

    void add(const void* owner, std::function<void()> task) {
        const std::scoped_lock lock{mutex_};
        if (!thread_.joinable()) {
            thread_ = start_thread(name_, [this] { run(); });
        }
        tasks_.emplace(owner, std::move(task));
    }

    /// Returns when the owner's task is not running.
    void remove(const void* owner) {
        const std::scoped_lock lock{mutex_};
        tasks_.erase(owner);
    }

private:
    void run() {
        std::unique_lock lock{mutex_};
        while (!changed_.wait_for(lock, interval, [&] { return stopping_; })) {
            for (const auto& [owner, task] : tasks_) {
                task();
            }
        }
    }

    const char* name_;
    std::mutex mutex_;
    std::condition_variable changed_;
    std::map<const void*, std::function<void()>> tasks_;
    bool stopping_ = false;
    std::thread thread_;
};

}  // namespace ferry::kit
