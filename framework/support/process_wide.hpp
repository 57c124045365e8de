// All that the contexts of one process must share, under one lock.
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

/// A shared object opened through libltdl, with its symbols kept private.
class SharedLibrary {
public:
    /// Throws, with the loader's own words, unless every symbol resolves.
    explicit SharedLibrary(const std::string& path);

    /// Null if there is none.
    [[nodiscard]] void* symbol(const std::string& name) const;

private:
    struct Close {
        void operator()(void* handle) const;
    };

    std::unique_ptr<void, Close> handle_;
};

/// Whether a symbol may be called.
bool is_function(void* symbol);

}  // namespace ferry::support
