// The CUDA driver, as the program has loaded it.
#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include <string>

#include <ferry/error.hpp>

// In two steps, since <cuda.h> renames many functions to their current versions.
#define FERRY_CUDA_QUOTE(name) #name
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares the name
#define FERRY_CUDA_ENTRY(name) decltype(&::name) name = find<decltype(&::name)>(FERRY_CUDA_QUOTE(name))

namespace ferry::cuda {

class Driver {
    template <class Function>
    Function find_optional(const char* name) const {
        void* const symbol = dlsym(library_, name);
        if (symbol == nullptr) {
            dlerror();  // the program's next dlerror must not report this
        }
        return reinterpret_cast<Function>(symbol);
    }

    template <class Function>
    Function find(const char* name) const {
        const auto function = find_optional<Function>(name);
        if (function == nullptr) {
            throw Error{FERRY_ERR_UNSUPPORTED,
                        std::string{"the driver lacks "} + name + "; ferry needs CUDA 12 or later"};
        }
        return function;
    }

    void* library_;

public:
    explicit Driver(void* library) : library_{library} {}

    [[nodiscard]] std::string describe(CUresult result, const char* call) const {
        const char* name = nullptr;
        return std::string{call} + ": " +
               (cuGetErrorName(result, &name) == CUDA_SUCCESS ? name : std::to_string(result));
    }

    void check(CUresult result, const char* call) const {
        if (result != CUDA_SUCCESS) {
            const bool lacks_room = result == CUDA_ERROR_OUT_OF_MEMORY || result == CUDA_ERROR_ALREADY_MAPPED ||
                                    result == CUDA_ERROR_TOO_MANY_PEERS;
            throw Error{lacks_room ? FERRY_ERR_RESOURCE : FERRY_ERR_SYSTEM, describe(result, call)};
        }
    }

    /// The context's unique id, which changes with a device reset. 0 if the context has been destroyed.
    [[nodiscard]] unsigned long long id_of(CUcontext context) const {
        unsigned long long id = 0;
        return cuCtxGetId(context, &id) == CUDA_SUCCESS ? id : 0;
    }

    /// Null in the driver of CUDA 12.0.
    CUresult (*cuCtxSetFlags)(unsigned flags) = find_optional<CUresult (*)(unsigned)>("cuCtxSetFlags");

    FERRY_CUDA_ENTRY(cuCtxGetCurrent);
    FERRY_CUDA_ENTRY(cuCtxGetDevice);
    FERRY_CUDA_ENTRY(cuCtxGetFlags);
    FERRY_CUDA_ENTRY(cuCtxGetId);
    FERRY_CUDA_ENTRY(cuCtxPopCurrent);
    FERRY_CUDA_ENTRY(cuCtxPushCurrent);
    FERRY_CUDA_ENTRY(cuDeviceGet);
    FERRY_CUDA_ENTRY(cuDeviceGetAttribute);
    FERRY_CUDA_ENTRY(cuDeviceGetCount);
    FERRY_CUDA_ENTRY(cuDeviceGetPCIBusId);
    FERRY_CUDA_ENTRY(cuDeviceGetUuid);
    FERRY_CUDA_ENTRY(cuDevicePrimaryCtxRelease);
    FERRY_CUDA_ENTRY(cuDevicePrimaryCtxRetain);
    FERRY_CUDA_ENTRY(cuEventCreate);
    FERRY_CUDA_ENTRY(cuEventDestroy);
    FERRY_CUDA_ENTRY(cuEventQuery);
    FERRY_CUDA_ENTRY(cuEventRecord);
    FERRY_CUDA_ENTRY(cuFlushGPUDirectRDMAWrites);
    FERRY_CUDA_ENTRY(cuGetErrorName);
    FERRY_CUDA_ENTRY(cuIpcCloseMemHandle);
    FERRY_CUDA_ENTRY(cuIpcGetMemHandle);
    FERRY_CUDA_ENTRY(cuIpcOpenMemHandle);
    FERRY_CUDA_ENTRY(cuMemAddressFree);
    FERRY_CUDA_ENTRY(cuMemAddressReserve);
    FERRY_CUDA_ENTRY(cuMemAlloc);
    FERRY_CUDA_ENTRY(cuMemExportToShareableHandle);
    FERRY_CUDA_ENTRY(cuMemFree);
    FERRY_CUDA_ENTRY(cuMemGetAccess);
    FERRY_CUDA_ENTRY(cuMemGetAddressRange);
    FERRY_CUDA_ENTRY(cuMemGetAllocationPropertiesFromHandle);
    FERRY_CUDA_ENTRY(cuMemGetHandleForAddressRange);
    FERRY_CUDA_ENTRY(cuMemHostRegister);
    FERRY_CUDA_ENTRY(cuMemHostUnregister);
    FERRY_CUDA_ENTRY(cuMemImportFromShareableHandle);
    FERRY_CUDA_ENTRY(cuMemMap);
    FERRY_CUDA_ENTRY(cuMemPoolDestroy);
    FERRY_CUDA_ENTRY(cuMemPoolExportPointer);
    FERRY_CUDA_ENTRY(cuMemPoolExportToShareableHandle);
    FERRY_CUDA_ENTRY(cuMemPoolImportFromShareableHandle);
    FERRY_CUDA_ENTRY(cuMemPoolImportPointer);
    FERRY_CUDA_ENTRY(cuMemPoolSetAccess);
    FERRY_CUDA_ENTRY(cuMemRelease);
    FERRY_CUDA_ENTRY(cuMemRetainAllocationHandle);
    FERRY_CUDA_ENTRY(cuMemSetAccess);
    FERRY_CUDA_ENTRY(cuMemUnmap);
    FERRY_CUDA_ENTRY(cuMemcpy2DAsync);
    FERRY_CUDA_ENTRY(cuMemcpyAsync);
    FERRY_CUDA_ENTRY(cuPointerGetAttributes);
    FERRY_CUDA_ENTRY(cuPointerSetAttribute);
    FERRY_CUDA_ENTRY(cuStreamCreate);
    FERRY_CUDA_ENTRY(cuStreamDestroy);
    FERRY_CUDA_ENTRY(cuStreamGetCtx);
    FERRY_CUDA_ENTRY(cuStreamIsCapturing);
    FERRY_CUDA_ENTRY(cuStreamSynchronize);
    FERRY_CUDA_ENTRY(cuThreadExchangeStreamCaptureMode);
};

/// Relaxes the thread's capture mode. Otherwise calls such as cuEventQuery fail during a graph capture, and invalidate
/// it.
class OutsideCapture {
public:
    explicit OutsideCapture(const Driver& driver) : driver_{driver} {
        driver.cuThreadExchangeStreamCaptureMode(&mode_);
    }
    OutsideCapture(const OutsideCapture&) = delete;
    OutsideCapture& operator=(const OutsideCapture&) = delete;
    ~OutsideCapture() { driver_.cuThreadExchangeStreamCaptureMode(&mode_); }

private:
    const Driver& driver_;
    CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

/// Makes a context current for a scope, and then restores the thread's own.
class InContext {
public:
    InContext(const Driver& driver, CUcontext context) : driver_{driver}, relaxed_{driver} {
        driver.check(driver.cuCtxPushCurrent(context), "cuCtxPushCurrent");
    }
    InContext(const InContext&) = delete;
    InContext& operator=(const InContext&) = delete;
    ~InContext() {
        CUcontext popped = nullptr;
        driver_.cuCtxPopCurrent(&popped);
    }

private:
    const Driver& driver_;
    OutsideCapture relaxed_;
};

/// A reference to the physical memory behind a mapping of the virtual-memory API.
class PhysicalMemory {
public:
    PhysicalMemory(const Driver& driver, CUmemGenericAllocationHandle handle) : driver_{driver}, handle_{handle} {}
    PhysicalMemory(const PhysicalMemory&) = delete;
    PhysicalMemory& operator=(const PhysicalMemory&) = delete;
    ~PhysicalMemory() { driver_.cuMemRelease(handle_); }

    [[nodiscard]] CUmemGenericAllocationHandle get() const { return handle_; }

private:
    const Driver& driver_;
    CUmemGenericAllocationHandle handle_;
};

inline CUdeviceptr address_of(const void* memory) { return reinterpret_cast<std::uintptr_t>(memory); }

}  // namespace ferry::cuda
