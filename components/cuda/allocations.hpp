#pragma once

#include <list>
#include <map>
#include <optional>

#include "device.hpp"
#include "pointer.hpp"

namespace ferry::cuda {

/// The allocations that ferry has met, and the ferry_device of each CUDA context. Thread-safe.
class Allocations {
public:
    explicit Allocations(const Driver& driver) : driver_{driver} {}
    Allocations(const Allocations&) = delete;
    Allocations& operator=(const Allocations&) = delete;
    ~Allocations();

    /// Asks the driver once, unless the allocation is new.
    ferry_device_allocation query(const void* pointer);
    /// The answer to the latest query there.
    ferry_device_allocation recall(const void* pointer);
    /// With no context, it is the primary one of that device.
    ferry_device& device_for(CUcontext context, int ordinal = 0);

private:
    struct Record {
        ferry_device_allocation allocation;  // without a device if the processor can use the memory
        bool refuses_sync_memops;
    };

    std::optional<Record> find(const void* pointer);
    void insert(const Record& record);
    ferry_device_allocation describe(const void* pointer, const Pointer& known);
    CUcontext primary_context(int ordinal);

    const Driver& driver_;
    std::mutex mutex_;
    std::map<CUdevice, CUcontext> primary_contexts_;
    std::list<ferry_device> devices_;
    std::map<CUdeviceptr, Record> records_;  // by their end; they do not overlap
};

}  // namespace ferry::cuda
