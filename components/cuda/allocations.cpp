#include "allocations.hpp"

#include <utility>

#include "memops.hpp"

namespace ferry::cuda {
namespace {

// The driver does not report a free, so records of freed memory pile up. Any record can be made again.
constexpr std::size_t most_records = 16384;

// cuMemCreate can also allocate on the host, and the driver calls that device memory all the same.
bool is_open_to_processor(const Driver& driver, const PhysicalMemory& memory, const void* pointer) {
    CUmemAllocationProp properties{};
    driver.check(driver.cuMemGetAllocationPropertiesFromHandle(&properties, memory.get()),
                 "cuMemGetAllocationPropertiesFromHandle");
    unsigned long long access = 0;
    return properties.location.type != CU_MEM_LOCATION_TYPE_DEVICE &&
           driver.cuMemGetAccess(&access, &properties.location, address_of(pointer)) == CUDA_SUCCESS &&
           access == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
}

}  // namespace

Allocations::~Allocations() {
    devices_.clear();
    for (const auto& [device, context] : primary_contexts_) {
        driver_.cuDevicePrimaryCtxRelease(device);
    }
}

ferry_device_allocation Allocations::query(const void* pointer) {
    const Pointer known{driver_, pointer};
    if (!known.is_on_device()) {
        return {};
    }
    std::optional<Record> record = find(pointer);
    // Pooled and mapped memory outlives a reset of the context through which it was reached.
    const bool is_new =
        !record || record->allocation.id != known.id ||
        (known.context == nullptr && record->allocation.device != nullptr && !record->allocation.device->is_alive());
    if (is_new) {
        record = Record{describe(pointer, known), false};
    }
    if (const ferry_device* const device = record->allocation.device; device != nullptr && known.syncs_memops == 0) {
        record->refuses_sync_memops =
            record->refuses_sync_memops || !synchronise_memops_of(driver_, device->context(), pointer);
        if (record->refuses_sync_memops) {
            synchronise_all_memops(driver_, device->context());
        }
    }
    if (is_new) {
        insert(*record);
    }
    return record->allocation;
}

ferry_device_allocation Allocations::recall(const void* pointer) {
    const std::optional<Record> record = find(pointer);
    return record ? record->allocation : query(pointer);
}

std::optional<Allocations::Record> Allocations::find(const void* pointer) {
    const std::scoped_lock lock{mutex_};
    const auto next = records_.upper_bound(address_of(pointer));
    return next != records_.end() && address_of(next->second.allocation.base) <= address_of(pointer)
               ? std::optional{next->second}
               : std::nullopt;
}

void Allocations::insert(const Record& record) {
    const CUdeviceptr start = address_of(record.allocation.base);
    const CUdeviceptr end = start + record.allocation.size;
    const std::scoped_lock lock{mutex_};
    if (records_.size() >= most_records) {
        records_.clear();
    }
    for (auto old = records_.upper_bound(start);
         old != records_.end() && address_of(old->second.allocation.base) < end;) {
        old = records_.erase(old);
    }
    records_.emplace(end, record);
}

ferry_device_allocation Allocations::describe(const void* pointer, const Pointer& known) {
    ferry_device& device = device_for(known.context, std::max(known.ordinal, 0));
    const bool has_handle = known.has_legacy_ipc != 0 || known.has_descriptor();
    ferry_device_allocation allocation{.struct_size = sizeof allocation,
                                       .device = &device,
                                       .uuid = device.uuid(),
                                       .base = reinterpret_cast<void*>(known.start),
                                       .size = known.size,
                                       .id = known.id,
                                       .flags = (has_handle ? 0U : unsigned{FERRY_ALLOCATION_PRIVATE}) |
                                                (known.is_managed != 0 ? unsigned{FERRY_ALLOCATION_MIGRATES} : 0U),
                                       .ordinal = std::max(known.ordinal, 0),
                                       .range_base = nullptr,
                                       .range_size = 0};
    if (known.has_legacy_ipc != 0 || known.is_managed != 0 || known.pool != nullptr) {
        return allocation;
    }
    const InContext current{driver_, device.context()};
    if (CUmemGenericAllocationHandle handle{};
        driver_.cuMemRetainAllocationHandle(&handle, const_cast<void*>(pointer)) == CUDA_SUCCESS) {
        const PhysicalMemory memory{driver_, handle};
        CUdeviceptr mapping = 0;
        driver_.check(driver_.cuMemGetAddressRange(&mapping, &allocation.size, address_of(pointer)),
                      "cuMemGetAddressRange");
        allocation.range_base = std::exchange(allocation.base, reinterpret_cast<void*>(mapping));
        allocation.range_size = known.size;
        allocation.device = is_open_to_processor(driver_, memory, pointer) ? nullptr : &device;
    }
    return allocation;
}

ferry_device& Allocations::device_for(CUcontext context, int ordinal) {
    const std::scoped_lock lock{mutex_};
    context = context != nullptr ? context : primary_context(ordinal);
    const unsigned long long id = driver_.id_of(context);
    const auto known = std::ranges::find_if(devices_, [&](const ferry_device& each) { return each.is(context, id); });
    return known != devices_.end() ? *known : devices_.emplace_front(driver_, context, id);
}

CUcontext Allocations::primary_context(int ordinal) {
    CUdevice device = 0;
    driver_.check(driver_.cuDeviceGet(&device, ordinal), "cuDeviceGet");
    if (CUcontext context = nullptr; !primary_contexts_.contains(device)) {
        driver_.check(driver_.cuDevicePrimaryCtxRetain(&context, device), "cuDevicePrimaryCtxRetain");
        primary_contexts_[device] = context;
    }
    return primary_contexts_[device];
}

}  // namespace ferry::cuda
