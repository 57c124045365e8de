#pragma once

#include <sched.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>

#include <ferry/accelerator.h>

namespace ferry::kit {

/// Whether the `size` bytes at `memory` lie wholly in the device allocation. It is false for host memory.
inline bool covers(const ferry_device_allocation& allocation, const void* memory, size_t size) {
    const size_t offset = reinterpret_cast<uintptr_t>(memory) - reinterpret_cast<uintptr_t>(allocation.base);
    return allocation.device != nullptr && offset < allocation.size && size <= allocation.size - offset;
}

/// An open accelerator plugin, from Scope::accelerator(). It owns nothing, and any thread may use it. See
/// ferry_accelerator_abi(3).
struct Accelerator {
    /// Fills `allocation` for the memory at `pointer`. For host memory, allocation.device is null.
    ferry_status query(const void* pointer, ferry_device_allocation& allocation) const noexcept {
        allocation = {};
        allocation.struct_size = sizeof allocation;
        return operations->query_pointer(instance, pointer, &allocation);
    }

    /// Like query(), but it need not ask the driver. It is for a buffer that ferry has passed to the component, which
    /// ferry has queried already.
    ferry_status recall(const void* pointer, ferry_device_allocation& allocation) const noexcept {
        allocation = {};
        allocation.struct_size = sizeof allocation;
        const auto ask = operations->recall_pointer != nullptr ? operations->recall_pointer : operations->query_pointer;
        return ask(instance, pointer, &allocation);
    }

    /// The PCI address of the device that the calling thread uses, or "" if that is not known yet. It is std::nullopt
    /// if the program has not started the driver, or the plugin has no locate.
    [[nodiscard]] std::optional<std::string> locate() const {
        std::array<char, 32> pci{};
        return operations->locate != nullptr && operations->locate(instance, pci.data(), pci.size()) == FERRY_DONE
                   ? std::optional<std::string>{pci.data()}
                   : std::nullopt;
    }

    const ferry_accelerator_operations* operations = nullptr;
    void* instance = nullptr;
};

/// Tracks one asynchronous copy, or the work on one of the program's streams. Call test() or wait() until it has ended,
/// before reusing or destroying this object. The destructor neither waits nor releases the event.
class DeviceCopy {
public:
    /// Starts to copy `rows.count` blocks of `size` bytes. Returns FERRY_POSTED or an error, or FERRY_DONE for no rows.
    /// Both buffers are borrowed until the copy ends. If the plugin has no start_copy_rows, this call waits for all
    /// rows but the last.
    ferry_status start(const Accelerator& accelerator, ferry_device* device, ferry_copy_direction direction,
                       void* destination, const void* source, size_t size, ferry_copy_rows rows = {1, 0, 0}) noexcept {
        const ferry_accelerator_operations& operations = *accelerator.operations;
        device_ = device;
        if (rows.count > 1 && operations.start_copy_rows != nullptr) {
            return started(accelerator,
                           operations.start_copy_rows(device, direction, destination, source, size, &rows, &event_));
        }
        status_ = FERRY_DONE;
        for (size_t row = 0; row < rows.count && wait() == FERRY_DONE; ++row) {
            char* const to = static_cast<char*>(destination) + static_cast<ptrdiff_t>(row * rows.destination_stride);
            const char* const from =
                static_cast<const char*>(source) + static_cast<ptrdiff_t>(row * rows.source_stride);
            started(accelerator, operations.start_copy(device, direction, to, from, size, &event_));
        }
        return status_;
    }

    /// Tracks the work that is now queued on `stream`. Returns FERRY_POSTED or an error. The plugin must have
    /// record_event.
    ferry_status follow(const Accelerator& accelerator, void* stream) noexcept {
        return started(accelerator,
                       accelerator.operations->record_event(accelerator.instance, stream, &device_, &event_));
    }

    /// Returns FERRY_POSTED while the copy runs, and then FERRY_DONE or its error. Only the first call that returns an
    /// error sets the error text.
    ferry_status test() noexcept {
        if (status_ == FERRY_POSTED) {
            const ferry_status status = test_event_(device_, event_);
            status_ = status == FERRY_RETRY ? FERRY_POSTED : status;
        }
        return status_;
    }

    /// Yields the processor until the copy has ended, and returns FERRY_DONE or its error.
    ferry_status wait() noexcept {
        while (test() == FERRY_POSTED) {
            sched_yield();
        }
        return status_;
    }

private:
    ferry_status started(const Accelerator& accelerator, ferry_status status) noexcept {
        test_event_ = accelerator.operations->test_event;
        return status_ = status < 0 ? status : FERRY_POSTED;
    }

    decltype(ferry_accelerator_operations::test_event) test_event_ = nullptr;
    ferry_device* device_ = nullptr;
    void* event_ = nullptr;
    ferry_status status_ = FERRY_DONE;
};

}  // namespace ferry::kit
