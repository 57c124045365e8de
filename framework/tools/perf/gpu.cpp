#include "tools/perf/gpu.hpp"

#include <bit>

#include <ferry/kit/foreign.hpp>
#include <fmt/core.h>

#ifdef FERRY_HAVE_CUDA
#include <cuda.h>

// In two steps, since <cuda.h> renames many functions to their current versions.
#define FERRY_QUOTE(name) #name
#define FERRY_CUDA_CALL(function, ...) call<decltype(function)>(FERRY_QUOTE(function), __VA_ARGS__)

namespace ferry::perf::gpu {
namespace {

std::optional<kit::ForeignLibrary> driver;

template <class Function, class... Arguments>
void call(const char* name, Arguments... arguments) {
    static std::map<const char*, Function*> known;
    if (!driver) {
        driver.emplace({"libcuda.so.1"});
    }
    Function*& function = known[name];
    function = function != nullptr ? function : driver->find<Function>(name);
    if (const CUresult result = function(arguments...); result != CUDA_SUCCESS) {
        const char* words = nullptr;
        driver->find<decltype(cuGetErrorName)>("cuGetErrorName")(result, &words);
        throw Error{FERRY_ERR_SYSTEM, fmt::format("{}: {}", name, words != nullptr ? words : std::to_string(result))};
    }
}

template <class Call>
void clean_up(Call call) noexcept {
    try {
        call();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): whatever broke the device has been reported
    }
}

CUdeviceptr address_of(const void* memory) { return reinterpret_cast<std::uintptr_t>(memory); }

}  // namespace

void start(Rank rank) try {
    int count = 0;
    CUdevice device = 0;
    CUcontext context = nullptr;
    FERRY_CUDA_CALL(cuInit, 0U);
    FERRY_CUDA_CALL(cuDeviceGetCount, &count);
    FERRY_CUDA_CALL(cuDeviceGet, &device, static_cast<int>(rank) % std::max(count, 1));
    FERRY_CUDA_CALL(cuDevicePrimaryCtxRetain, &context, device);
    FERRY_CUDA_CALL(cuCtxSetCurrent, context);
} catch (const Error& problem) {
    throw Error{problem.status(), fmt::format("--memory cuda needs an NVIDIA GPU and its driver: {}", problem.what())};
}

bool has(const void* memory) {
    unsigned type = 0;
    if (driver) {
        CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
        void* answer = &type;
        FERRY_CUDA_CALL(cuPointerGetAttributes, 1U, &attribute, &answer, address_of(memory));
    }
    return type == CU_MEMORYTYPE_DEVICE;
}

void* allocate(std::size_t size) {
    CUdeviceptr address = 0;
    FERRY_CUDA_CALL(cuMemAlloc, &address, std::max<std::size_t>(size, 1));
    return reinterpret_cast<void*>(address);
}

void free(void* memory) {
    clean_up([&] { FERRY_CUDA_CALL(cuMemFree, address_of(memory)); });
}

void copy(void* destination, const void* source, std::size_t size, std::uint64_t times, std::uint64_t window) {
    for (std::uint64_t done = 1; done <= times && size != 0; ++done) {
        FERRY_CUDA_CALL(cuMemcpyAsync, address_of(destination), address_of(source), size, CUstream{});
        if (done % window == 0 || done == times) {
            FERRY_CUDA_CALL(cuStreamSynchronize, CUstream{});
        }
    }
}

IpcHandle export_handle(void* memory) {
    CUipcMemHandle handle{};
    FERRY_CUDA_CALL(cuIpcGetMemHandle, &handle, address_of(memory));
    return std::bit_cast<IpcHandle>(handle);
}

std::shared_ptr<std::byte> open_handle(const IpcHandle& handle) {
    CUdeviceptr address = 0;
    FERRY_CUDA_CALL(cuIpcOpenMemHandle, &address, std::bit_cast<CUipcMemHandle>(handle),
                    CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    return {reinterpret_cast<std::byte*>(address),
            [address](std::byte*) { clean_up([&] { FERRY_CUDA_CALL(cuIpcCloseMemHandle, address); }); }};
}

}  // namespace ferry::perf::gpu

#else

namespace ferry::perf::gpu {

void start(Rank) {
    throw Error{FERRY_ERR_UNSUPPORTED, "--memory cuda needs a ferry that was built with the CUDA Toolkit's headers"};
}
bool has(const void*) { return false; }
void* allocate(std::size_t) { return nullptr; }
void free(void*) {}
void copy(void*, const void*, std::size_t, std::uint64_t, std::uint64_t) {}
IpcHandle export_handle(void*) { return {}; }
std::shared_ptr<std::byte> open_handle(const IpcHandle&) { return nullptr; }

}  // namespace ferry::perf::gpu

#endif
