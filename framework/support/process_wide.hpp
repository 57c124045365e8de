// What the contexts of one process share.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>

namespace ferry::support {

/// True the first time that this process asks about a text.
bool first_mention(const std::string& text);

/// 1, then 2, and so on.
std::uint64_t next_serial_number();

/// Held while a context reads the environment and opens its components, whose libraries change it for a moment.
std::mutex& start_up_lock();

/// Holds up fork() in other threads. It covers work that takes locks which no fork handler can reach: the dynamic
/// loader's, the environment's and those of foreign libraries. A thread holds one at a time.
class NoFork {
public:
    NoFork();
    NoFork(const NoFork&) = delete;
    NoFork& operator=(const NoFork&) = delete;
    ~NoFork();
};

/// The fork handlers for this file's state. The first waits until no NoFork exists, for some seconds at most.
void before_fork();
void after_fork_in_parent();
void after_fork_in_child();

class UnmapMonitor;

/// The process's one monitor, which runs while anyone holds it. Throws, with the reason, if it cannot work here.
std::shared_ptr<UnmapMonitor> share_unmap_monitor();

}  // namespace ferry::support
