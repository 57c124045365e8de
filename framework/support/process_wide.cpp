#include "support/process_wide.hpp"

#include <dlfcn.h>
#include <pthread.h>

#include <ctime>
#include <mutex>
#include <set>
#include <utility>

#include "support/unmap_monitor.hpp"

namespace ferry::support {
namespace {

std::mutex process_lock;

// Prefers writers, or threads that keep creating contexts would starve fork().
pthread_rwlock_t fork_lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

// A library constructor that forks holds the loader's lock, which a ForkGuard may be waiting for. This time-out breaks
// that deadlock.
constexpr std::time_t longest_fork_delay_s = 5;
thread_local bool holds_fork_lock = false;
thread_local bool is_in_no_fork = false;  // a log callback may fork inside one

// Null until one is needed, and again in a child of fork(), which has no reading thread.
std::weak_ptr<UnmapMonitor>* monitor_in_use = nullptr;

}  // namespace

std::mutex& start_up_lock() {
    static std::mutex lock;
    return lock;
}

bool is_first_occurrence(const std::string& text) {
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

ForkGuard::ForkGuard() {
    Dl_info ignored;
    dladdr(&fork_lock, &ignored);  // waits for a library that is being loaded
    pthread_rwlock_rdlock(&fork_lock);
    is_in_no_fork = true;
}

ForkGuard::~ForkGuard() {
    is_in_no_fork = false;
    pthread_rwlock_unlock(&fork_lock);
}

void before_fork() {
    timespec deadline{};
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += longest_fork_delay_s;
    holds_fork_lock = !is_in_no_fork && pthread_rwlock_timedwrlock(&fork_lock, &deadline) == 0;
    process_lock.lock();
}

void after_fork_in_parent() {
    process_lock.unlock();
    if (holds_fork_lock) {
        pthread_rwlock_unlock(&fork_lock);
    }
}

void after_fork_in_child() {
    monitor_in_use = nullptr;
    process_lock.unlock();
    std::construct_at(&start_up_lock());
    fork_lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;  // unlocking would fail: the thread id changed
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
