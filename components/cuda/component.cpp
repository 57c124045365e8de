// cuda: the accelerator plugin for NVIDIA GPUs. It works in the program's own CUDA contexts, and never calls cuInit.
//
// An Instance owns the driver's entry points and one ferry_device per CUDA context. query_pointer maps a buffer to its
// device. start_copy queues a copy and an event on one of that device's streams, and test_event polls the event.
#include <algorithm>
#include <list>
#include <map>

#include <ferry/kit/plugin.hpp>

#include "device.hpp"
#include "memops.hpp"

namespace ferry::cuda {
namespace {

class Instance {
public:
    explicit Instance(void* library) : driver_{library} {}
    Instance(const Instance&) = delete;
    Instance& operator=(const Instance&) = delete;
    ~Instance() {
        devices_.clear();
        for (const auto& [device, context] : primary_contexts_) {
            driver_.cuDevicePrimaryCtxRelease(device);
        }
    }

    void query(const void* pointer, ferry_device_allocation& allocation) {
        if (!is_on_device(pointer)) {
            allocation.device = nullptr;
            return;
        }
        CUcontext context = nullptr;
        int ordinal = 0;
        unsigned long long id = 0;
        std::array attributes{CU_POINTER_ATTRIBUTE_CONTEXT, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                              CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE,
                              CU_POINTER_ATTRIBUTE_BUFFER_ID};
        std::array<void*, 5> answers{static_cast<void*>(&context), &ordinal, static_cast<void*>(&allocation.base),
                                     &allocation.size, &id};
        driver_.check(
            driver_.cuPointerGetAttributes(attributes.size(), attributes.data(), answers.data(), address_of(pointer)),
            "cuPointerGetAttributes");
        allocation.device = &device_for(context, ordinal);
        allocation.uuid = allocation.device->uuid();
        allocation.id = id;
        synchronise_memops(driver_, allocation.device->context(), pointer);
    }

private:
    [[nodiscard]] bool is_on_device(const void* pointer) const {
        unsigned type = 0;
        unsigned managed = 0;
        std::array attributes{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED};
        std::array<void*, 2> answers{&type, &managed};
        const CUresult result =
            driver_.cuPointerGetAttributes(attributes.size(), attributes.data(), answers.data(), address_of(pointer));
        // If the driver is not running, the pointer cannot be device memory.
        constexpr std::array not_running{CUDA_ERROR_NOT_INITIALIZED, CUDA_ERROR_DEINITIALIZED, CUDA_ERROR_STUB_LIBRARY,
                                         CUDA_ERROR_NO_DEVICE, CUDA_ERROR_INVALID_CONTEXT};
        if (result != CUDA_SUCCESS && std::ranges::count(not_running, result) != 0) {
            return false;
        }
        driver_.check(result, "cuPointerGetAttributes");
        return type == CU_MEMORYTYPE_DEVICE || managed != 0;
    }

    ferry_device& device_for(CUcontext context, int ordinal) {
        const std::scoped_lock lock{mutex_};
        // Pooled and mapped memory belongs to no context.
        context = context != nullptr ? context : primary_context(ordinal);
        const unsigned long long id = driver_.id_of(context);
        const auto known =
            std::ranges::find_if(devices_, [&](const ferry_device& each) { return each.is(context, id); });
        return known != devices_.end() ? *known : devices_.emplace_front(driver_, context, id);
    }

    CUcontext primary_context(int ordinal) {
        CUdevice device = 0;
        driver_.check(driver_.cuDeviceGet(&device, ordinal), "cuDeviceGet");
        if (CUcontext context = nullptr; !primary_contexts_.contains(device)) {
            driver_.check(driver_.cuDevicePrimaryCtxRetain(&context, device), "cuDevicePrimaryCtxRetain");
            primary_contexts_[device] = context;
        }
        return primary_contexts_[device];
    }

    Driver driver_;
    std::mutex mutex_;
    std::map<CUdevice, CUcontext> primary_contexts_;
    std::list<ferry_device> devices_;
};

ferry_status open(ferry_scope*, void** instance) {
    // Never closed: the driver is not made to be unloaded.
    void* const library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    if (library == nullptr) {
        dlerror();
        return kit::fail(FERRY_RETRY, "the program has not loaded libcuda.so.1");
    }
    return kit::guard([&] { *instance = new Instance{library}; });
}

constexpr ferry_accelerator_operations operations{
    .struct_size = sizeof(ferry_accelerator_operations),
    .open = open,
    .close = [](void* instance) { delete static_cast<Instance*>(instance); },
    .query_pointer =
        [](void* instance, const void* pointer, ferry_device_allocation* allocation) {
            return kit::guard([&] { static_cast<Instance*>(instance)->query(pointer, *allocation); });
        },
    .start_copy =
        [](ferry_device* device, std::uint32_t direction, void* destination, const void* source, std::size_t size,
           void** event) {
            return kit::guard([&] { *event = device->start_copy(direction, destination, source, size); });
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
    .open_handle = [](ferry_device* device, const ferry_device_uuid* owner, const ferry_ipc_handle* handle,
                      void** base) { return kit::guard([&] { *base = device->open_handle(*owner, *handle); }); },
    .close_handle = [](ferry_device* device, void* base) { kit::guard([&] { device->close_handle(base); }); },
    .finish_copies = [](ferry_device* device) { return kit::guard([&] { device->finish_copies(); }); },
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
