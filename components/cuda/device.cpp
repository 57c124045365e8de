#include "device.hpp"

#include <bit>
#include <cstring>

#include <ferry/kit/plugin.hpp>

using namespace ferry;
using namespace ferry::cuda;

ferry_device::ferry_device(const Driver& driver, CUcontext context, unsigned long long context_id)
    : driver_{driver}, context_{context}, id_{context_id} {
    const InContext current{driver, context};
    driver.check(driver.cuCtxGetDevice(&device_), "cuCtxGetDevice");
    uuid_ = uuid_of(device_);
}

ferry_device::~ferry_device() {
    if (!is_alive()) {
        return;
    }
    kit::guard([&] {
        const InContext current{driver_, context_};
        for (CUevent event : spare_events_) {
            driver_.cuEventDestroy(event);
        }
        for (CUstream stream : streams_) {
            if (stream != nullptr) {
                driver_.cuStreamDestroy(stream);
            }
        }
    });
}

ferry_device_uuid ferry_device::uuid_of(CUdevice device) const {
    CUuuid uuid{};
    driver_.check(driver_.cuDeviceGetUuid(&uuid, device), "cuDeviceGetUuid");
    return std::bit_cast<ferry_device_uuid>(uuid);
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

CUevent ferry_device::start_copy(std::uint32_t direction, void* destination, const void* source, std::size_t size) {
    const InContext current{driver_, context_};
    CUstream stream = stream_for(direction);
    CUevent event = take_event();
    try {
        driver_.check(driver_.cuMemcpyAsync(address_of(destination), address_of(source), size, stream),
                      "cuMemcpyAsync");
        driver_.check(driver_.cuEventRecord(event, stream), "cuEventRecord");
    } catch (const Error&) {
        driver_.cuStreamSynchronize(stream);  // the caller will assume that its buffers are no longer in use
        give_back(event);
        throw;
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
    driver_.check(result, "a copy on the device failed");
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

// ---- IPC ----

ferry_ipc_handle ferry_device::export_handle(void* base) const {
    unsigned managed = 0;
    unsigned shareable = 0;
    std::array attributes{CU_POINTER_ATTRIBUTE_IS_MANAGED, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE};
    std::array<void*, 2> answers{&managed, &shareable};
    driver_.check(
        driver_.cuPointerGetAttributes(attributes.size(), attributes.data(), answers.data(), address_of(base)),
        "cuPointerGetAttributes");
    if (shareable == 0) {
        throw Error{FERRY_ERR_UNSUPPORTED, managed != 0 ? "it is managed memory, not from cudaMalloc"
                                                        : "it is pooled or mapped memory, not from cudaMalloc"};
    }
    const InContext current{driver_, context_};
    CUipcMemHandle handle{};
    driver_.check(driver_.cuIpcGetMemHandle(&handle, address_of(base)), "cuIpcGetMemHandle");
    return std::bit_cast<ferry_ipc_handle>(handle);
}

// By UUID, since CUDA_VISIBLE_DEVICES gives each process its own numbering.
void ferry_device::require_access_to(const ferry_device_uuid& owner) const {
    int count = 0;
    driver_.check(driver_.cuDeviceGetCount(&count), "cuDeviceGetCount");
    for (int ordinal = 0; ordinal < count; ++ordinal) {
        CUdevice other = 0;
        driver_.check(driver_.cuDeviceGet(&other, ordinal), "cuDeviceGet");
        if (std::memcmp(uuid_of(other).bytes, owner.bytes, sizeof owner.bytes) != 0) {
            continue;
        }
        int has_access = 1;
        if (other != device_) {
            driver_.check(driver_.cuDeviceCanAccessPeer(&has_access, device_, other), "cuDeviceCanAccessPeer");
        }
        if (has_access == 0) {
            throw Error{FERRY_ERR_UNSUPPORTED, "this GPU has no peer access to that one; see nvidia-smi topo -p2p r"};
        }
        return;
    }
    throw Error{FERRY_ERR_UNSUPPORTED, "its GPU is hidden from this process; see CUDA_VISIBLE_DEVICES"};
}

void* ferry_device::open_handle(const ferry_device_uuid& owner, const ferry_ipc_handle& handle) const {
    require_access_to(owner);
    const InContext current{driver_, context_};
    CUdeviceptr base = 0;
    driver_.check(
        driver_.cuIpcOpenMemHandle(&base, std::bit_cast<CUipcMemHandle>(handle), CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
        "cuIpcOpenMemHandle");
    return reinterpret_cast<void*>(base);
}

void ferry_device::close_handle(void* base) const {
    if (is_alive()) {
        const InContext current{driver_, context_};
        driver_.cuIpcCloseMemHandle(address_of(base));
    }
}
