// Detection of device memory. The driver is queried, but only once the program itself has loaded it.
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

    /// Must precede all other calls.
    void add(std::string name, const ferry_accelerator_operations& operations, ferry_scope& scope);
    [[nodiscard]] bool empty() const { return candidates_.empty(); }

    [[nodiscard]] bool is_open() const { return is_open_.load(std::memory_order_acquire); }
    /// Null while none can be opened. Until one is open, this takes the dynamic loader's lock.
    const kit::Accelerator* find();
    /// Like find(), but throws with each plugin's reason instead of returning null.
    const kit::Accelerator& require();

    /// It has no device for host memory. Throws if the range extends beyond its device allocation, or if the address is
    /// neither the host's nor a device's.
    ferry_device_allocation allocation_of(std::span<const std::byte> memory);
    ferry_device* device_of(std::span<const std::byte> memory) { return allocation_of(memory).device; }
    /// For memory that need not be mapped.
    ferry_device* device_of_sparse(std::span<const std::byte> memory);
    /// allocation_of() for the data path. It takes the loader's lock only for memory that the CPU cannot read.
    ferry_device_allocation allocation_of_buffer(std::span<const std::byte> memory);
    /// Of device memory that has been through allocation_of(). It does not ask the driver again.
    ferry_device_allocation recall(const void* memory);
    /// After a NIC has written to the device.
    void flush_writes(ferry_device* device) const noexcept {
        if (device != nullptr && open_.operations->flush_writes != nullptr) {
            open_.operations->flush_writes(device);
        }
    }
    /// The thread that calls the dynamic loader on behalf of workers; started on first use.
    support::TaskThread& loader_thread();

private:
    struct Candidate {
        std::string name;
        ferry_accelerator_operations operations;
        ferry_scope* scope;
        std::string reason{};
    };

    ferry_device_allocation query(std::span<const std::byte> memory);
    void check_is_mapped(const void* memory);

    support::Log& log_;
    std::deque<Candidate> candidates_;
    std::mutex mutex_;
    std::uint64_t libraries_at_last_try_ = 0;
    kit::Accelerator open_;
    std::atomic<bool> is_open_{false};
    std::array<std::atomic<std::uintptr_t>, 512> readable_pages_{};  // a direct-mapped cache of page numbers
    std::once_flag thread_started_;
    std::optional<support::TaskThread> loader_thread_;
};

/// One worker's test for device memory. It costs one load while no driver is loaded. It never calls the dynamic loader,
/// whose lock another thread may hold for long: the loader thread re-arms the watch.
class DeviceFinder {
public:
    explicit DeviceFinder(Accelerators& accelerators) : accelerators_{accelerators} {}

    /// Before start() and after stop(), all memory counts as host memory.
    void start();
    void stop();

    [[nodiscard]] bool may_find() const { return watch_.triggered(); }

    /// Whether the buffer is device memory; true also if device_of() would throw.
    bool finds(const void* memory, std::size_t size) noexcept {
        return __builtin_expect(may_find(), 0) != 0 && finds_slowly(memory, size);
    }

    ferry_device* device_of(std::span<const std::byte> memory) {
        return may_find() ? device_of_slowly(memory) : nullptr;
    }
    /// Only if may_find().
    ferry_device_allocation allocation_of(std::span<const std::byte> memory);

private:
    bool finds_slowly(const void* memory, std::size_t size) noexcept;
    ferry_device* device_of_slowly(std::span<const std::byte> memory);
    void rearm_watch();

    support::LoaderWatch watch_;
    Accelerators& accelerators_;
    support::LoaderWatch next_watch_;  // the loader thread's, until `rearming_` is ready
    std::future<void> rearming_;
    bool is_started_ = false;
};

}  // namespace ferry::memory
