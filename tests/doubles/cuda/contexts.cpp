// Devices and contexts.
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <utility>

#include "state.hpp"

namespace cuda_double {
namespace {

std::vector<CUcontext>& context_stack() {
    thread_local std::vector<CUcontext> stack;
    return stack;
}

std::vector<int> visible_gpus() {
    const char* const given = std::getenv("CUDA_DOUBLE_DEVICES");
    const int count = given != nullptr ? std::stoi(given) : 1;
    const char* const visible = std::getenv("CUDA_VISIBLE_DEVICES");
    std::vector<int> gpus;
    std::istringstream list{visible != nullptr ? visible : "0,1,2,3,4,5,6,7"};
    // The list ends at the first entry that names no device.
    for (int gpu = 0; list >> gpu && gpu >= 0 && gpu < count; list.ignore()) {
        gpus.push_back(gpu);
    }
    return gpus;
}

CUctx_st& primary_context(CUdevice device) {
    check_device(device);
    return state().contexts.at(device);
}

void end_context(CUctx_st& context) {
    synchronise();
    for (const auto& [address, allocation] : std::map{state().allocations}) {
        if (allocation->context == &context) {
            remove_allocation(*allocation);
        }
    }
    for (CUstream_st& stream : state().streams) {
        stream.destroyed = stream.destroyed || stream.context == &context;
    }
    for (CUevent_st& event : state().events) {
        event.destroyed = event.destroyed || event.context == &context;
    }
    context.id = 0;
    context.flags = 0;
}

}  // namespace

CUcontext current_context() {
    require(!context_stack().empty(), CUDA_ERROR_INVALID_CONTEXT);
    require(context_stack().back()->id != 0, CUDA_ERROR_CONTEXT_IS_DESTROYED);
    return context_stack().back();
}

void check_device(CUdevice device) {
    require(device >= 0 && std::cmp_less(device, state().gpus.size()), CUDA_ERROR_INVALID_DEVICE);
}

void check_peer_access(CUdevice device, int gpu) {
    check_device(device);
    require(gpu < 0 || gpu == state().gpus[device] || std::getenv("CUDA_DOUBLE_NO_PEER_ACCESS") == nullptr,
            CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
}

}  // namespace cuda_double

using namespace cuda_double;

CUresult cuInit(unsigned Flags) {
    return call(__func__, [&] {
        require(Flags == 0);
        if (state().initialised_by == 0) {
            state().gpus = visible_gpus();
            require(!state().gpus.empty(), CUDA_ERROR_NO_DEVICE);
            for (CUdevice device = 0; std::cmp_less(device, state().gpus.size()); ++device) {
                CUctx_st& context = state().contexts.emplace_back(CUctx_st{device});
                context.default_stream.context = &context;
            }
            state().initialised_by = getpid();
        }
    });
}

CUresult cuDeviceGetCount(int* count) {
    return call(__func__, [&] { *count = static_cast<int>(state().gpus.size()); });
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
    return call(__func__, [&] { check_device(*device = ordinal); });
}

CUresult cuDeviceGetName(char* name, int len, CUdevice dev) {
    return call(__func__, [&] {
        check_device(dev);
        std::snprintf(name, len, "a test double");
    });
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice dev) {
    return call(__func__, [&] {
        check_device(dev);
        *uuid = {"double"};
        uuid->bytes[15] = static_cast<char>(state().gpus[dev]);
    });
}

CUresult cuDeviceGetPCIBusId(char* pciBusId, int len, CUdevice dev) {
    return call(__func__, [&] {
        check_device(dev);
        std::snprintf(pciBusId, len, "0000:%02X:00.0", 0xa0 + state().gpus[dev]);
    });
}

// A NIC's writes are in no order with kernels, unless the host flushes them.
CUresult cuDeviceGetAttribute(int* pi, CUdevice_attribute attrib, CUdevice dev) {
    return call(__func__, [&] {
        check_device(dev);
        *pi = attrib == CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS
                  ? CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST
                  : 0;
    });
}

CUresult cuDeviceCanAccessPeer(int* canAccessPeer, CUdevice dev, CUdevice peerDev) {
    return call(__func__, [&] {
        check_device(dev);
        check_device(peerDev);
        *canAccessPeer = dev != peerDev && std::getenv("CUDA_DOUBLE_NO_PEER_ACCESS") == nullptr ? 1 : 0;
    });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice dev, unsigned* flags, int* active) {
    return call(__func__, [&] {
        *flags = primary_context(dev).flags;
        *active = primary_context(dev).id != 0 ? 1 : 0;
    });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* pctx, CUdevice dev) {
    return call(__func__, [&] {
        CUctx_st& context = primary_context(dev);
        context.id = context.id != 0 ? context.id : ++state().last_id;
        ++context.retained;
        *pctx = &context;
    });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice dev) {
    return call(__func__, [&] {
        CUctx_st& context = primary_context(dev);
        require(context.retained != 0, CUDA_ERROR_INVALID_CONTEXT);
        if (--context.retained == 0) {
            end_context(context);
        }
    });
}

CUresult cuDevicePrimaryCtxReset(CUdevice dev) {
    return call(__func__, [&] { end_context(primary_context(dev)); });
}

CUresult cuCtxGetId(CUcontext ctx, unsigned long long* ctxId) {
    return call(__func__, [&] {
        *ctxId = (ctx != nullptr ? ctx : current_context())->id;
        require(*ctxId != 0, CUDA_ERROR_CONTEXT_IS_DESTROYED);
    });
}

CUresult cuCtxGetDevice(CUdevice* device) {
    return call(__func__, [&] { *device = current_context()->device; });
}

CUresult cuCtxGetFlags(unsigned* flags) {
    return call(__func__, [&] { *flags = current_context()->flags; });
}

// Unlike the attribute of a pointer, the flag is not documented to wait for what is pending.
extern "C" decltype(&cuCtxSetFlags) resolve_cuCtxSetFlags() {
    const auto set_flags =
        +[](unsigned flags) { return call("cuCtxSetFlags", [&] { current_context()->flags = flags; }); };
    return std::getenv("CUDA_DOUBLE_12_0") == nullptr ? set_flags : nullptr;
}
[[gnu::ifunc("resolve_cuCtxSetFlags")]] CUresult cuCtxSetFlags(unsigned flags);

CUresult cuCtxGetCurrent(CUcontext* pctx) {
    return call(__func__, [&] { *pctx = context_stack().empty() ? nullptr : context_stack().back(); });
}

CUresult cuCtxSetCurrent(CUcontext ctx) {
    return call(__func__, [&] {
        if (!context_stack().empty()) {
            context_stack().pop_back();
        }
        if (ctx != nullptr) {
            context_stack().push_back(ctx);
        }
    });
}

CUresult cuCtxPushCurrent(CUcontext ctx) {
    return call(__func__, [&] {
        require(ctx != nullptr);
        context_stack().push_back(ctx);
    });
}

CUresult cuCtxPopCurrent(CUcontext* pctx) {
    return call(__func__, [&] {
        require(!context_stack().empty(), CUDA_ERROR_INVALID_CONTEXT);
        if (pctx != nullptr) {
            *pctx = context_stack().back();
        }
        context_stack().pop_back();
    });
}

CUresult cuCtxSynchronize() {
    return call(__func__, [] {
        current_context();
        synchronise();
    });
}
