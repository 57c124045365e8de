// Which memory is a device's. The driver is asked, and only once the program itself has loaded it.
#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <span>
#include <string>

#include <ferry/kit/accelerator.hpp>

#include "support/loader_watch.hpp"
#include "support/log.hpp"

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

    /// Null while none can be opened.
    const kit::Accelerator* find();
    /// Throws instead, with the reasons.
    const kit::Accelerator& require();

    /// Null for host memory. Throws if the memory runs out of its device allocation.
    ferry_device* device_of(std::span<const std::byte> memory);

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
};

/// The same question for one worker, at next to no cost while no driver is loaded.
class DeviceFinder {
public:
    explicit DeviceFinder(Accelerators& accelerators) : accelerators_{accelerators} {}

    /// Until the first, and after the second, all memory is taken for the host's.
    void start();
    void stop() { watch_.stop(); }

    [[nodiscard]] bool may_find() const { return watch_.tripped(); }

    /// True also if device_of() would throw.
    bool finds(const void* memory, std::size_t size) noexcept {
        return __builtin_expect(may_find(), 0) != 0 && finds_slowly(memory, size);
    }

    ferry_device* device_of(std::span<const std::byte> memory) { return may_find() ? ask(memory) : nullptr; }

private:
    bool finds_slowly(const void* memory, std::size_t size) noexcept;
    ferry_device* ask(std::span<const std::byte> memory);

    support::LoaderWatch watch_;
    Accelerators& accelerators_;
    bool has_driver_ = false;
};

}  // namespace ferry::memory
