#include "support/task_thread.hpp"

#include <ferry/kit/thread.hpp>

namespace ferry::support {

TaskThread::TaskThread(const char* name) : thread_{kit::start_thread(name, [this] { run(); })} {}

TaskThread::~TaskThread() {
    {
        const std::scoped_lock lock{mutex_};
        stopping_ = true;
    }
    changed_.notify_one();
    thread_.join();
}

std::future<void> TaskThread::submit(std::function<void()> task) {
    const std::scoped_lock lock{mutex_};
    changed_.notify_one();
    return tasks_.emplace_back(std::move(task)).get_future();
}

void TaskThread::run() {
    while (true) {
        std::unique_lock lock{mutex_};
        changed_.wait(lock, [&] { return stopping_ || !tasks_.empty(); });
        if (tasks_.empty()) {
            return;
        }
        std::packaged_task<void()> task = std::move(tasks_.front());
        tasks_.pop_front();
        lock.unlock();
        task();
    }
}

}  // namespace ferry::support
