// Which memory is a device's. The driver is asked, and only once the program itself has loaded it.
#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <optional>
#include <span>
#include <string>

#include <ferry/kit/accelerator.hpp>

#include "support/loader_watch.hpp"
#include "support/log.hpp"
#include "support/task_thread.hpp"

namespace ferry::memory {

/// A context's accelerator plugins, of which the first that opens is used. Thread-safe.
class Accelerators {
public:
    explicit Accelerators(support::Log& log) : log_{log} {}
    Accelerators(const Accelerators&) = delete;
    Accelerators& operator=(const Accelerators&) = delete;
    ~Accelerators();

    /// Before any other call.
    void add(std::string name, const ferry_accelerator_operations& operations, ferry_scope& scope);
    [[nodiscard]] bool empty() const { return candidates_.empty(); }

    [[nodiscard]] bool is_open() const { return is_open_.load(std::memory_order_acquire); }
    /// Null while none can be opened. Until one is open, this takes the dynamic loader's lock.
    const kit::Accelerator* find();
    /// Throws instead, with the reasons.
    const kit::Accelerator& require();

    /// Null for host memory. Throws if the memory runs out of its device allocation.
    ferry_device* device_of(std::span<const std::byte> memory);
    /// The same for a transfer. It takes the loader's lock only for memory that the processor cannot read.
    ferry_device* device_of_buffer(std::span<const std::byte> memory);
    /// The thread that calls the loader for workers. It starts with the first call.
    support::TaskThread& loader_thread();

private:
    struct Candidate {
        std::string name;
        ferry_accelerator_operations operations;
        ferry_scope* scope;
        std::string reason{};
    };

    support::Log& log_;
    std::deque<Candidate> candidates_;
    std::mutex mutex_;
    std::uint64_t libraries_at_last_try_ = 0;
    kit::Accelerator open_;
    std::atomic<bool> is_open_{false};
    std::once_flag thread_started_;
    std::optional<support::TaskThread> loader_thread_;
};

/// The same question for one worker, at next to no cost while no driver is loaded. A transfer never calls the dynamic
/// loader, whose lock another thread may hold for long.
class DeviceFinder {
public:
    explicit DeviceFinder(Accelerators& accelerators) : accelerators_{accelerators} {}

    /// Until the first, and after the second, all memory is taken for the host's.
    void start();
    void stop();

    [[nodiscard]] bool may_find() const { return watch_.triggered(); }

    /// True also if device_of() would throw.
    bool finds(const void* memory, std::size_t size) noexcept {
        return __builtin_expect(may_find(), 0) != 0 && finds_slowly(memory, size);
    }

    ferry_device* device_of(std::span<const std::byte> memory) { return may_find() ? query(memory) : nullptr; }

private:
    bool finds_slowly(const void* memory, std::size_t size) noexcept;
    ferry_device* query(std::span<const std::byte> memory);
    void rearm_watch();

    support::LoaderWatch watch_;
    Accelerators& accelerators_;
    support::LoaderWatch next_watch_;  // the loader thread's, until `rearming_` is ready
    std::future<void> rearming_;
};

}  // namespace ferry::memory
