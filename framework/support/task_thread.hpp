#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <thread>

namespace ferry::support {

/// A thread that runs tasks in order, for callers that must not block on them.
class TaskThread {
public:
    explicit TaskThread(const char* name);
    TaskThread(const TaskThread&) = delete;
    TaskThread& operator=(const TaskThread&) = delete;
    /// Runs the remaining tasks first.
    ~TaskThread();

    std::future<void> submit(std::function<void()> task);

private:
    void run();

    std::mutex mutex_;
    std::condition_variable changed_;
    std::deque<std::packaged_task<void()>> tasks_;
    bool stopping_ = false;
    std::thread thread_;
};

}  // namespace ferry::support
