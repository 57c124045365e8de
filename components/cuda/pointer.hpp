#pragma once

#include <algorithm>
#include <array>

#include "driver.hpp"

namespace ferry::cuda {

/// All that ferry needs to know of a pointer, from one call of the driver.
struct Pointer {
    Pointer(const Driver& driver, const void* pointer) {
        std::array attributes{CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                              CU_POINTER_ATTRIBUTE_IS_MANAGED,
                              CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE,
                              CU_POINTER_ATTRIBUTE_SYNC_MEMOPS,
                              CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                              CU_POINTER_ATTRIBUTE_CONTEXT,
                              CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE,
                              CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                              CU_POINTER_ATTRIBUTE_RANGE_SIZE,
                              CU_POINTER_ATTRIBUTE_BUFFER_ID,
                              CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES};
        std::array<void*, attributes.size()> answers{&type,
                                                     &is_managed,
                                                     &has_legacy_ipc,
                                                     &syncs_memops,
                                                     &ordinal,
                                                     static_cast<void*>(&context),
                                                     static_cast<void*>(&pool),
                                                     &start,
                                                     &size,
                                                     &id,
                                                     &handle_types};
        const CUresult result =
            driver.cuPointerGetAttributes(attributes.size(), attributes.data(), answers.data(), address_of(pointer));
        // If the driver is not running, the pointer cannot be device memory.
        constexpr std::array not_running{CUDA_ERROR_NOT_INITIALIZED, CUDA_ERROR_DEINITIALIZED, CUDA_ERROR_STUB_LIBRARY,
                                         CUDA_ERROR_NO_DEVICE, CUDA_ERROR_INVALID_CONTEXT};
        if (result != CUDA_SUCCESS && std::ranges::count(not_running, result) == 0) {
            driver.check(result, "cuPointerGetAttributes");
        }
    }

    [[nodiscard]] bool is_on_device() const { return type == CU_MEMORYTYPE_DEVICE || is_managed != 0; }
    /// Whether its pool, or its memory from cuMemCreate, can be passed on as a file.
    [[nodiscard]] bool has_descriptor() const { return (handle_types & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) != 0; }

    unsigned type = 0;
    unsigned is_managed = 0;
    unsigned has_legacy_ipc = 0;
    unsigned syncs_memops = 0;
    int ordinal = 0;
    CUcontext context = nullptr;  // null for pooled and mapped memory
    CUmemoryPool pool = nullptr;
    CUdeviceptr start = 0;  // for mapped memory, these two are of the reserved addresses
    std::size_t size = 0;
    unsigned long long id = 0;
    std::uint64_t handle_types = 0;
};

}  // namespace ferry::cuda
