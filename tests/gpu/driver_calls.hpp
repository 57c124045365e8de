// Calls of whichever CUDA driver the system gives the tests.
#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include <stdexcept>
#include <string>

#include "doubles/cuda/control.h"

// In two steps, since <cuda.h> renames many functions to their current versions.
#define FERRY_QUOTE(name) #name
#define DRIVER(function) reinterpret_cast<decltype(&(function))>(ferry::test::driver_symbol(FERRY_QUOTE(function)))

namespace ferry::test {

/// Loads the driver.
inline void* driver_symbol(const char* name) {
    static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
    void* const symbol = driver != nullptr ? dlsym(driver, name) : nullptr;
    if (symbol == nullptr) {
        throw std::runtime_error{std::string{"there is no CUDA driver with "} + name};
    }
    return symbol;
}

inline bool driver_is_loaded() { return dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD) != nullptr; }

inline void must(CUresult result) {
    if (result != CUDA_SUCCESS) {
        throw std::runtime_error{"a CUDA call of the test failed with " + std::to_string(result)};
    }
}

/// Makes the device's primary context current.
inline CUcontext start_cuda_on(int ordinal) {
    CUdevice device = 0;
    CUcontext context = nullptr;
    must(DRIVER(cuInit)(0));
    must(DRIVER(cuDeviceGet)(&device, ordinal));
    must(DRIVER(cuDevicePrimaryCtxRetain)(&context, device));
    must(DRIVER(cuCtxSetCurrent)(context));
    return context;
}

/// Only once the stream is idle has a copy from pageable memory reached the device.
inline void copy_and_wait(void* destination, const void* source, std::size_t size) {
    if (size != 0) {
        must(DRIVER(cuMemcpy)(reinterpret_cast<CUdeviceptr>(destination), reinterpret_cast<CUdeviceptr>(source), size));
        must(DRIVER(cuStreamSynchronize)(nullptr));
    }
}

inline long long double_count(const char* what) { return DRIVER(cudaDoubleCount)(what); }

}  // namespace ferry::test
