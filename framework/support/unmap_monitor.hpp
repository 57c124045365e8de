#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <thread>

#include <ferry/kit/posix.hpp>

#include "support/mappings.hpp"

namespace ferry::support {

/// The registration cache's memory monitor: userfaultfd reports when watched memory is unmapped, moved or discarded.
/// Thread-safe.
///
/// The kernel blocks the unmapping thread, whatever locks it holds, until the event has been read. So the reading
/// thread neither allocates nor locks: it appends to a ring log, which each user reads at its own pace.
class UnmapMonitor {
public:
    /// Throws, with the reason, unless a self-test detects each kind of change.
    UnmapMonitor();
    UnmapMonitor(const UnmapMonitor&) = delete;
    UnmapMonitor& operator=(const UnmapMonitor&) = delete;
    ~UnmapMonitor();

    /// Returns null, or why the range's pages could change undetected.
    [[nodiscard]] const char* watch(AddressRange range) const;

    /// How many changes have been logged.
    [[nodiscard]] std::uint64_t position() const { return logged_.load(); }
    /// True if the log holds every change that began before this call.
    [[nodiscard]] bool is_up_to_date() const;
    /// Reports the changes since `seen`, and advances it. If the log has overflowed, it reports all memory as changed.
    void read_log(std::uint64_t& seen, const std::function<void(AddressRange)>& changed) const;

private:
    struct Entry {
        std::atomic<std::uintptr_t> start;
        std::atomic<std::uintptr_t> end;
    };

    [[nodiscard]] bool subscribe(AddressRange range) const;
    void read_events();
    void self_test() const;
    void stop();

    kit::Descriptor events_;
    kit::Mapping sentinel_;
    kit::Bell stop_;
    std::atomic<bool> stopping_{false};
    std::atomic<bool> reading_{false};
    std::atomic<std::uint64_t> logged_{0};
    std::array<Entry, 1024> log_{};
    std::thread reader_;
};

}  // namespace ferry::support
