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

/// Runs a component's background tasks, such as handshakes and keep-alives, while the program computes. All tasks run
/// whenever one is due, the descriptor is readable, or wake() is called. A task must make no upcalls. Of this class it
/// may call only wake().
class ServiceThread {
public:
    /// A task must not throw. It returns the longest pause before its next run.
    using Task = std::function<std::chrono::milliseconds()>;
    /// The pause for a task that has timers to check.
    static constexpr std::chrono::milliseconds usual_pause{20};
    /// The pause for a task that has nothing scheduled.
    static constexpr std::chrono::milliseconds until_woken = std::chrono::milliseconds::max();

    /// `name` is the thread's name, of at most 15 characters, and is not copied. `descriptor` is watched for input
    /// unless it is -1, and stays the caller's. The thread starts with the first task.
    explicit ServiceThread(const char* name, int descriptor = -1) : name_{name}, descriptor_{descriptor} {}
    ServiceThread(const ServiceThread&) = delete;
    ServiceThread& operator=(const ServiceThread&) = delete;
    /// Calls stop().
    ~ServiceThread() { stop(); }

    /// Adds a task, which runs soon. `owner` is any address that identifies the task. If that owner has a task already,
    /// the new one is dropped. Any thread may call it. Throws FERRY_ERR_RESOURCE if the thread cannot start.
    void add(const void* owner, Task task) {
        const std::scoped_lock lock{mutex_};
        if (!thread_.joinable()) {
            bell_.emplace();
            thread_ = start_thread(name_, [this] { run(); });
        }
        tasks_.emplace(owner, std::move(task));
        wake();
    }

    /// Removes the owner's task. It waits for the tasks that are running, so do not hold a lock that a task takes. Any
    /// thread may call it.
    void remove(const void* owner) {
        const std::scoped_lock lock{mutex_};
        tasks_.erase(owner);
    }

    /// Makes all tasks run soon. Any thread may call it, but only after the first add().
    void wake() const { bell_->ring(); }

    /// Ends the thread, if it has started, and waits for it. The thread cannot be restarted.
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
