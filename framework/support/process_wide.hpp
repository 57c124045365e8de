// State that all contexts of a process share.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>

namespace ferry::support {

/// True only the first time that this process passes a given text.
bool is_first_occurrence(const std::string& text);

/// A process-wide counter that starts at 1.
std::uint64_t next_serial_number();

/// Held while a context reads the environment and opens its components, whose libraries change it temporarily.
std::mutex& start_up_lock();

/// Delays fork() in other threads. It guards code that takes locks which no fork handler can reset: those of the
/// dynamic loader, the environment and third-party libraries. Not recursive.
class ForkGuard {
public:
    ForkGuard();
    ForkGuard(const ForkGuard&) = delete;
    ForkGuard& operator=(const ForkGuard&) = delete;
    ~ForkGuard();
};

/// The fork handlers for this file's state. before_fork() waits until no ForkGuard exists, for a few seconds at most.
void before_fork();
void after_fork_in_parent();
void after_fork_in_child();

class UnmapMonitor;

/// The process's one monitor, which runs while anyone holds it. Throws, with the reason, if it cannot work here.
std::shared_ptr<UnmapMonitor> share_unmap_monitor();

}  // namespace ferry::support
