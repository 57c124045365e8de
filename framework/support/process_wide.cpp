#include "support/process_wide.hpp"

#include <pthread.h>

#include <mutex>
#include <set>
#include <utility>

#include "support/unmap_monitor.hpp"

namespace ferry::support {
namespace {

std::mutex process_lock;

// Writers go first, or threads that keep making contexts would hold a fork up for ever.
pthread_rwlock_t fork_lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

// Null until one is needed, and again in a child of fork(), which has no reading thread.
std::weak_ptr<UnmapMonitor>* monitor_in_use = nullptr;

}  // namespace

std::mutex& start_up_lock() {
    static std::mutex lock;
    return lock;
}

bool first_mention(const std::string& text) {
    const std::scoped_lock lock{process_lock};
    // Never destroyed, because a context may end after static objects have.
    static auto& mentioned = *new std::set<std::string>;
    return mentioned.insert(text).second;
}

std::uint64_t next_serial_number() {
    const std::scoped_lock lock{process_lock};
    static std::uint64_t last = 0;
    return ++last;
}

NoFork::NoFork() { pthread_rwlock_rdlock(&fork_lock); }

NoFork::~NoFork() { pthread_rwlock_unlock(&fork_lock); }

void before_fork() {
    pthread_rwlock_wrlock(&fork_lock);
    process_lock.lock();
}

void after_fork_in_parent() {
    process_lock.unlock();
    pthread_rwlock_unlock(&fork_lock);
}

void after_fork_in_child() {
    monitor_in_use = nullptr;
    process_lock.unlock();
    fork_lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;  // its owner had another thread id
}

std::shared_ptr<UnmapMonitor> share_unmap_monitor() {
    const std::scoped_lock lock{process_lock};
    monitor_in_use = monitor_in_use != nullptr ? monitor_in_use : new std::weak_ptr<UnmapMonitor>;
    std::shared_ptr<UnmapMonitor> monitor = monitor_in_use->lock();
    if (!monitor) {
        *monitor_in_use = monitor = std::make_shared<UnmapMonitor>();
    }
    return monitor;
}

}  // namespace ferry::support
