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

class UnmapMonitor;

/// The process's one monitor, which runs while anyone holds it. Throws, with the reason, if it cannot work here.
std::shared_ptr<UnmapMonitor> share_unmap_monitor();

}  // namespace ferry::support
