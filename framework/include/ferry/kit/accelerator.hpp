#pragma once

#include <sched.h>

#include <ferry/accelerator.h>

namespace ferry::kit {

/// An open accelerator plugin.
struct Accelerator {
    ferry_status query(const void* pointer, ferry_device_allocation& allocation) const noexcept {
        allocation = {};
        allocation.struct_size = sizeof allocation;
        return operations->query_pointer(instance, pointer, &allocation);
    }

    const ferry_accelerator_operations* operations = nullptr;
    void* instance = nullptr;
};

/// One asynchronous copy.
class DeviceCopy {
public:
    ferry_status start(const Accelerator& accelerator, ferry_device* device, ferry_copy_direction direction,
                       void* destination, const void* source, size_t size) noexcept {
        test_event_ = accelerator.operations->test_event;
        device_ = device;
        const ferry_status status =
            accelerator.operations->start_copy(device, direction, destination, source, size, &event_);
        status_ = status < 0 ? status : FERRY_POSTED;
        return status_;
    }

    /// Returns FERRY_POSTED while the copy runs. Only the first call that returns an error sets the error text.
    ferry_status test() noexcept {
        if (status_ == FERRY_POSTED) {
            const ferry_status status = test_event_(device_, event_);
            status_ = status == FERRY_RETRY ? FERRY_POSTED : status;
        }
        return status_;
    }

    ferry_status wait() noexcept {
        while (test() == FERRY_POSTED) {
            sched_yield();
        }
        return status_;
    }

private:
    decltype(ferry_accelerator_operations::test_event) test_event_ = nullptr;
    ferry_device* device_ = nullptr;
    void* event_ = nullptr;
    ferry_status status_ = FERRY_DONE;
};

}  // namespace ferry::kit
