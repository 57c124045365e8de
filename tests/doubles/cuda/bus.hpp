#pragma once

#include <dlfcn.h>

namespace cuda_double {

/// For the doubles of NICs: where they find the CUDA double's device memory. Null for any other.
inline void* bus_address_of(const void* memory) {
    void* const driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    return driver != nullptr ? reinterpret_cast<void* (*)(const void*)>(dlsym(driver, "cudaDoubleBusAddress"))(memory)
                             : nullptr;
}

}  // namespace cuda_double
