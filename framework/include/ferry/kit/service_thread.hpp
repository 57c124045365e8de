#pragma once

#include <poll.h>

#include <chrono>
#include <functional>
#include <map>
#include <mutex>
#include <optional>

#include <ferry/kit/posix.hpp>
#include <ferry/kit/thread.hpp>

namespace ferry::kit {

/// Runs a component's background tasks, such as handshakes and keep-alives, while the program computes. The thread
/// starts with the first task. All tasks run whenever one is due, `descriptor` is readable, or wake() is called.
class ServiceThread {
public:
    /// A task must not throw. It returns the longest pause before its next run.
    using Task = std::function<std::chrono::milliseconds()>;
    static constexpr std::chrono::milliseconds usual_pause{20};
    static constexpr std::chrono::milliseconds until_woken = std::chrono::milliseconds::max();

    explicit ServiceThread(const char* name, int descriptor = -1) : name_{name}, descriptor_{descriptor} {}
    ServiceThread(const ServiceThread&) = delete;
    ServiceThread& operator=(const ServiceThread&) = delete;
    ~ServiceThread() { stop(); }

    void add(const void* owner, Task task) {
        const std::scoped_lock lock{mutex_};
        if (!thread_.joinable()) {
            bell_.emplace();
            thread_ = start_thread(name_, [this] { run(); });
        }
        tasks_.emplace(owner, std::move(task));
        wake();
    }

    /// Returns when the owner's task is not running.
    void remove(const void* owner) {
        const std::scoped_lock lock{mutex_};
        tasks_.erase(owner);
    }

    /// Any thread may call it, a task too, once a task has been added.
    void wake() const { bell_->ring(); }

    /// Ends the thread for good.
    void stop() {
        if (thread_.joinable()) {
            stopping_ = true;
            wake();
            thread_.join();
        }
    }

private:
    void run() {
        while (!stopping_) {
            std::chrono::milliseconds pause = until_woken;
            std::unique_lock lock{mutex_};
            for (const auto& [owner, task] : tasks_) {
                pause = std::min(pause, task());
            }
            std::array<pollfd, 2> watched{
                {{bell_->descriptor(), POLLIN, 0}, {tasks_.empty() ? -1 : descriptor_, POLLIN, 0}}};
            lock.unlock();
            poll(watched.data(), watched.size(), pause == until_woken ? -1 : static_cast<int>(pause.count()));
            if (watched[0].revents != 0) {
                bell_->silence();
            }
        }
    }

    const char* name_;
    int descriptor_;
    std::mutex mutex_;
    std::map<const void*, Task> tasks_;
    std::optional<Bell> bell_;
    std::atomic<bool> stopping_{false};
    std::thread thread_;
};

}  // namespace ferry::kit
