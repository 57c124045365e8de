#include "memops.hpp"

#include <memory>
#include <mutex>

namespace ferry::cuda {
namespace {

constexpr unsigned context_sync_memops = 0x80;  // CU_CTX_SYNC_MEMOPS, which the header of CUDA 12.0 lacks

// Any use of the legacy stream spoils the capture of a blocking stream. So this waits for an event on a blocking stream
// of its own, which follows the legacy stream's work.
void await_legacy_stream(const Driver& driver) {
    CUstream stream = nullptr;
    driver.check(driver.cuStreamCreate(&stream, CU_STREAM_DEFAULT), "cuStreamCreate");
    const std::unique_ptr<CUstream_st, decltype(driver.cuStreamDestroy)> owned_stream{stream, driver.cuStreamDestroy};
    CUevent event = nullptr;
    driver.check(driver.cuEventCreate(&event, CU_EVENT_DISABLE_TIMING), "cuEventCreate");
    const std::unique_ptr<CUevent_st, decltype(driver.cuEventDestroy)> owned_event{event, driver.cuEventDestroy};
    driver.check(driver.cuEventRecord(event, stream), "cuEventRecord");
    driver.check(driver.cuStreamSynchronize(stream), "cuStreamSynchronize");
}

void await_per_thread_stream(const Driver& driver) {
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    driver.check(driver.cuStreamIsCapturing(CU_STREAM_PER_THREAD, &capture), "cuStreamIsCapturing");
    if (capture == CU_STREAM_CAPTURE_STATUS_NONE) {
        driver.check(driver.cuStreamSynchronize(CU_STREAM_PER_THREAD), "cuStreamSynchronize");
    }
}

// Sets CU_CTX_SYNC_MEMOPS. It covers only later memops, so wait for the pending ones. If it cannot be set, every call
// waits.
void flag_context(const Driver& driver, CUcontext context) {
    // A second thread must not trust the flag while the first still waits.
    static std::mutex mutex;
    const std::scoped_lock lock{mutex};
    const InContext current{driver, context};
    unsigned flags = 0;
    driver.check(driver.cuCtxGetFlags(&flags), "cuCtxGetFlags");
    if ((flags & context_sync_memops) != 0) {
        return;
    }
    if (driver.cuCtxSetFlags != nullptr) {
        driver.cuCtxSetFlags(flags | context_sync_memops);
    }
    await_legacy_stream(driver);
    await_per_thread_stream(driver);
}

}  // namespace

// The driver returns only when the allocation's pending memops have ended.
bool synchronise_memops_of(const Driver& driver, CUcontext context, const void* pointer) {
    const InContext current{driver, context};
    const unsigned on = 1;
    return driver.cuPointerSetAttribute(&on, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, address_of(pointer)) == CUDA_SUCCESS;
}

void synchronise_all_memops(const Driver& driver, CUcontext context) {
    flag_context(driver, context);
    // Mapped memory belongs to no context, so the program may copy it in another than ferry does.
    if (CUcontext own = nullptr;
        driver.cuCtxGetCurrent(&own) == CUDA_SUCCESS && own != nullptr && own != context && driver.id_of(own) != 0) {
        flag_context(driver, own);
    }
}

}  // namespace ferry::cuda
