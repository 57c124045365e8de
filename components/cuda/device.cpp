#include "device.hpp"

#include <bit>

#include <ferry/kit/plugin.hpp>

using namespace ferry;
using namespace ferry::cuda;

ferry_device::ferry_device(const Driver& driver, CUcontext context, unsigned long long context_id)
    : driver_{driver}, context_{context}, id_{context_id} {
    const InContext current{driver, context};
    driver.check(driver.cuCtxGetDevice(&device_), "cuCtxGetDevice");
    CUuuid uuid{};
    driver.check(driver.cuDeviceGetUuid(&uuid, device_), "cuDeviceGetUuid");
    uuid_ = std::bit_cast<ferry_device_uuid>(uuid);
    needs_flush_ =
        attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING) < CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER &&
        (attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS) &
         CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST) != 0;
}

ferry_device::~ferry_device() {
    if (!is_alive()) {
        return;
    }
    kit::guard([&] {
        const InContext current{driver_, context_};
        for (CUevent event : events_) {
            driver_.cuEventDestroy(event);
        }
        for (CUstream stream : streams_) {
            if (stream != nullptr) {
                driver_.cuStreamDestroy(stream);
            }
        }
    });
}

int ferry_device::attribute(CUdevice_attribute which) const {
    int value = 0;
    return driver_.cuDeviceGetAttribute(&value, which, device_) == CUDA_SUCCESS ? value : 0;
}

// ---- Copies ----

CUstream ferry_device::stream_for(std::uint32_t direction) {
    const std::scoped_lock lock{mutex_};
    CUstream& stream = streams_.at(direction);
    if (CUstream made = nullptr; stream == nullptr) {
        driver_.check(driver_.cuStreamCreate(&made, CU_STREAM_NON_BLOCKING), "cuStreamCreate");
        stream = made;
    }
    return stream;
}

CUevent ferry_device::take_event() {
    const std::scoped_lock lock{mutex_};
    CUevent event = nullptr;
    if (spare_events_.empty()) {
        driver_.check(driver_.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "cuEventCreate");
        events_.push_back(event);
    } else {
        event = spare_events_.back();
        spare_events_.pop_back();
    }
    return event;
}

void ferry_device::give_back(CUevent event) {
    const std::scoped_lock lock{mutex_};
    spare_events_.push_back(event);
}

void ferry_device::enqueue_copy(CUstream stream, CUdeviceptr to, CUdeviceptr from, std::size_t size,
                                const ferry_copy_rows& rows) const {
    const auto is_pitch = [&](std::size_t stride) { return stride >= size && stride <= INT32_MAX; };
    if (rows.count > 1 && is_pitch(rows.destination_stride) && is_pitch(rows.source_stride)) {
        CUDA_MEMCPY2D copy{};
        copy.srcMemoryType = copy.dstMemoryType = CU_MEMORYTYPE_UNIFIED;
        copy.srcDevice = from;
        copy.srcPitch = rows.source_stride;
        copy.dstDevice = to;
        copy.dstPitch = rows.destination_stride;
        copy.WidthInBytes = size;
        copy.Height = rows.count;
        // The driver may refuse a pitch that is not from cuMemAllocPitch.
        if (const CUresult result = driver_.cuMemcpy2DAsync(&copy, stream); result != CUDA_ERROR_INVALID_VALUE) {
            driver_.check(result, "cuMemcpy2DAsync");
            return;
        }
    }
    for (std::size_t row = 0; row < rows.count; ++row) {
        driver_.check(
            driver_.cuMemcpyAsync(to + row * rows.destination_stride, from + row * rows.source_stride, size, stream),
            "cuMemcpyAsync");
    }
}

CUevent ferry_device::start_copy(std::uint32_t direction, void* destination, const void* source, std::size_t size,
                                 const ferry_copy_rows& rows) {
    const InContext current{driver_, context_};
    CUstream stream = stream_for(direction);
    CUevent event = take_event();
    try {
        enqueue_copy(stream, address_of(destination), address_of(source), size, rows);
        driver_.check(driver_.cuEventRecord(event, stream), "cuEventRecord");
    } catch (const Error&) {
        driver_.cuStreamSynchronize(stream);  // the caller will assume that its buffers are no longer in use
        give_back(event);
        throw;
    }
    return event;
}

CUevent ferry_device::record_event(CUstream stream) {
    const InContext current{driver_, context_};
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    driver_.check(driver_.cuStreamIsCapturing(stream, &capture), "cuStreamIsCapturing");
    if (capture != CU_STREAM_CAPTURE_STATUS_NONE) {
        throw Error{FERRY_ERR_UNSUPPORTED, "the stream is being captured, and a transfer cannot be part of a graph"};
    }
    CUevent event = take_event();
    if (const CUresult result = driver_.cuEventRecord(event, stream); result != CUDA_SUCCESS) {
        give_back(event);
        driver_.check(result, "cuEventRecord");
    }
    return event;
}

bool ferry_device::has_finished(CUevent event) {
    const OutsideCapture relaxed{driver_};
    const CUresult result = driver_.cuEventQuery(event);
    if (result == CUDA_ERROR_NOT_READY) {
        return false;
    }
    give_back(event);
    driver_.check(result, "work on the device failed");
    return true;
}

void ferry_device::finish_copies() {
    if (!is_alive()) {
        return;
    }
    // The wait is outside the lock, so that other threads can start copies meanwhile.
    const std::array streams = [&] {
        const std::scoped_lock lock{mutex_};
        return streams_;
    }();
    const InContext current{driver_, context_};
    CUresult failure = CUDA_SUCCESS;
    for (CUstream stream : streams) {
        const CUresult result = stream != nullptr ? driver_.cuStreamSynchronize(stream) : CUDA_SUCCESS;
        failure = failure != CUDA_SUCCESS ? failure : result;
    }
    driver_.check(failure, "cuStreamSynchronize");
}

// ---- Memory ----

void ferry_device::pin(void* memory, std::size_t size) const {
    const InContext current{driver_, context_};
    driver_.check(driver_.cuMemHostRegister(memory, size, CU_MEMHOSTREGISTER_PORTABLE), "cuMemHostRegister");
}

void ferry_device::unpin(void* memory) const {
    if (is_alive()) {
        const InContext current{driver_, context_};
        driver_.cuMemHostUnregister(memory);
    }
}

void* ferry_device::allocate(std::size_t size) const {
    const InContext current{driver_, context_};
    CUdeviceptr memory = 0;
    driver_.check(driver_.cuMemAlloc(&memory, size), "cuMemAlloc");
    return reinterpret_cast<void*>(memory);
}

void ferry_device::deallocate(void* memory) const {
    if (is_alive()) {
        const InContext current{driver_, context_};
        driver_.cuMemFree(address_of(memory));
    }
}

// ---- IPC ----

ferry_ipc_handle ferry_device::export_handle(void* base) const {
    const InContext current{driver_, context_};
    return cuda::export_handle(driver_, base);
}

void* ferry_device::open_handle(const ferry_ipc_handle& handle) {
    const InContext current{driver_, context_};
    auto import = std::make_unique<Import>(driver_, device_, handle);
    const std::scoped_lock lock{mutex_};
    void* const base = import->base();
    imports_.emplace(base, std::move(import));
    return base;
}

void ferry_device::close_handle(void* base) {
    std::unique_lock lock{mutex_};
    std::unique_ptr<Import> import = std::move(imports_.extract(base).mapped());
    lock.unlock();
    if (!is_alive()) {
        import->disown_legacy_handle();
        return;
    }
    const InContext current{driver_, context_};
    import.reset();
}

// ---- GPUDirect RDMA ----

int ferry_device::export_dmabuf(void* memory, std::size_t size) const {
    const InContext current{driver_, context_};
    int file = -1;
    driver_.check(
        driver_.cuMemGetHandleForAddressRange(&file, address_of(memory), size, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0),
        "cuMemGetHandleForAddressRange");
    return file;
}

void ferry_device::flush_writes() const {
    if (needs_flush_) {
        const InContext current{driver_, context_};
        driver_.cuFlushGPUDirectRDMAWrites(CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX,
                                           CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER);
    }
}
