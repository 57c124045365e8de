// cuda: the accelerator plugin for NVIDIA GPUs. It works in the program's own CUDA contexts, and never calls cuInit.
//
// An Instance owns the driver's entry points and one ferry_device per CUDA context. query_pointer maps a buffer to its
// device. start_copy queues a copy and an event on one of that device's streams, and test_event polls the event.
#include <ferry/kit/plugin.hpp>

#include "allocations.hpp"

namespace ferry::cuda {
namespace {

struct Instance {
    explicit Instance(void* library) : driver{library} {}

    Driver driver;
    Allocations allocations{driver};
};

Instance& instance_of(void* instance) { return *static_cast<Instance*>(instance); }

ferry_status open(ferry_scope*, void** instance) {
    // Never closed: the driver is not made to be unloaded.
    void* const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    if (library == nullptr) {
        dlerror();
        return kit::fail(FERRY_RETRY, "the program has not loaded libcuda.so.1");
    }
    return kit::guard([&] { *instance = new Instance{library}; });
}

ferry_status start_copy_rows(ferry_device* device, std::uint32_t direction, void* destination, const void* source,
                             std::size_t size, const ferry_copy_rows* rows, void** event) {
    return kit::guard([&] { *event = device->start_copy(direction, destination, source, size, *rows); });
}

int is_allocated(void* instance, const ferry_device_allocation* allocation) {
    unsigned long long id = 0;
    kit::guard([&] { id = Pointer{instance_of(instance).driver, allocation->base}.id; });
    return id == allocation->id ? 1 : 0;
}

ferry_status record_event(void* instance, void* stream, ferry_device** device, void** event) {
    return kit::guard([&] {
        auto& [driver, allocations] = instance_of(instance);
        CUcontext context = nullptr;
        driver.check(driver.cuStreamGetCtx(static_cast<CUstream>(stream), &context), "cuStreamGetCtx");
        *device = &allocations.device_for(context);
        *event = (*device)->record_event(static_cast<CUstream>(stream));
    });
}

ferry_status locate(void* instance, char* pci, std::size_t size) {
    const Driver& driver = instance_of(instance).driver;
    int count = 0;
    if (driver.cuDeviceGetCount(&count) != CUDA_SUCCESS) {
        return FERRY_RETRY;
    }
    CUdevice device = 0;
    const bool is_known = driver.cuCtxGetDevice(&device) == CUDA_SUCCESS ||
                          (count == 1 && driver.cuDeviceGet(&device, 0) == CUDA_SUCCESS);
    if (!is_known || driver.cuDeviceGetPCIBusId(pci, static_cast<int>(size), device) != CUDA_SUCCESS) {
        *pci = '\0';
    }
    return FERRY_DONE;
}

constexpr ferry_accelerator_operations operations{
    .struct_size = sizeof(ferry_accelerator_operations),
    .open = open,
    .close = [](void* instance) { delete &instance_of(instance); },
    .query_pointer =
        [](void* instance, const void* pointer, ferry_device_allocation* allocation) {
            return kit::guard([&] { *allocation = instance_of(instance).allocations.query(pointer); });
        },
    .start_copy =
        [](ferry_device* device, std::uint32_t direction, void* destination, const void* source, std::size_t size,
           void** event) {
            const ferry_copy_rows one{1, 0, 0};
            return start_copy_rows(device, direction, destination, source, size, &one, event);
        },
    .test_event =
        [](ferry_device* device, void* event) {
            return kit::guard(
                [&] { return device->has_finished(static_cast<CUevent>(event)) ? FERRY_DONE : FERRY_RETRY; });
        },
    .pin = [](ferry_device* device, void* memory,
              std::size_t size) { return kit::guard([&] { device->pin(memory, size); }); },
    .unpin = [](ferry_device* device, void* memory) { kit::guard([&] { device->unpin(memory); }); },
    .export_handle =
        [](ferry_device* device, void* base, ferry_ipc_handle* handle) {
            return kit::guard([&] { *handle = device->export_handle(base); });
        },
    .open_handle = [](ferry_device* device, const ferry_device_uuid*, const ferry_ipc_handle* handle,
                      void** base) { return kit::guard([&] { *base = device->open_handle(*handle); }); },
    .close_handle = [](ferry_device* device, void* base) { kit::guard([&] { device->close_handle(base); }); },
    .finish_copies = [](ferry_device* device) { return kit::guard([&] { device->finish_copies(); }); },
    .recall_pointer =
        [](void* instance, const void* pointer, ferry_device_allocation* allocation) {
            return kit::guard([&] { *allocation = instance_of(instance).allocations.recall(pointer); });
        },
    .is_allocated = is_allocated,
    .start_copy_rows = start_copy_rows,
    .record_event = record_event,
    .allocate = [](ferry_device* device, std::size_t size,
                   void** memory) { return kit::guard([&] { *memory = device->allocate(size); }); },
    .deallocate = [](ferry_device* device, void* memory) { kit::guard([&] { device->deallocate(memory); }); },
    .export_dmabuf =
        [](ferry_device* device, void* memory, std::size_t size, int* descriptor) {
            return kit::guard([&] { *descriptor = device->export_dmabuf(memory, size); });
        },
    .flush_writes = [](ferry_device* device) { kit::guard([&] { device->flush_writes(); }); },
    .locate = locate,
};

}  // namespace
}  // namespace ferry::cuda

extern "C" FERRY_EXPORT const ferry_plugin* mca_accelerator_cuda_component(std::uint32_t, std::uint32_t,
                                                                           const ferry_host* host) {
    using namespace ferry;
    static constexpr ferry_plugin plugin = kit::describe_plugin(
        "accelerator", {"cuda", "0.1.0", "The memory of NVIDIA GPUs, through the CUDA driver"}, &cuda::operations);
    kit::use_host(host);
    return &plugin;
}
