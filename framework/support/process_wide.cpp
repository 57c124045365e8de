#include "support/process_wide.hpp"

#include <pthread.h>

#include <mutex>
#include <set>
#include <utility>

#include "support/unmap_monitor.hpp"

namespace ferry::support {
namespace {

std::mutex process_lock;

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

std::shared_ptr<UnmapMonitor> share_unmap_monitor() {
    const std::scoped_lock lock{process_lock};
    static auto& current = *new std::weak_ptr<UnmapMonitor>;
    // A child's copy of the descriptor would keep the parent's munmap waiting for a reader that has gone.
    [[maybe_unused]] static const int installed = pthread_atfork(nullptr, nullptr, [] {
        if (const std::shared_ptr<UnmapMonitor> inherited = std::exchange(current, {}).lock()) {
            inherited->disown();
        }
    });
    std::shared_ptr<UnmapMonitor> monitor = current.lock();
    if (!monitor) {
        current = monitor = std::make_shared<UnmapMonitor>();
    }
    return monitor;
}

}  // namespace ferry::support
