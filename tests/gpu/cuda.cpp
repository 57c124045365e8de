#include "gpu/cuda.hpp"

#include <dlfcn.h>

#include <cstdlib>

namespace ferry::test {
namespace {

int number_in(const char* variable, int otherwise) {
    const char* const text = std::getenv(variable);
    return text != nullptr ? std::stoi(text) : otherwise;
}

// Only once the stream is idle has a copy from pageable memory reached the device.
void copy(void* destination, const void* source, std::size_t size) {
    if (size != 0) {
        must(DRIVER(cuMemcpy)(reinterpret_cast<CUdeviceptr>(destination), reinterpret_cast<CUdeviceptr>(source), size));
        must(DRIVER(cuStreamSynchronize)(nullptr));
    }
}

}  // namespace

void* driver_symbol(const char* name) {
    static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);
    void* const symbol = driver != nullptr ? dlsym(driver, name) : nullptr;
    if (symbol == nullptr) {
        throw std::runtime_error{std::string{"there is no CUDA driver with "} + name};
    }
    return symbol;
}

bool driver_is_loaded() { return dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD) != nullptr; }

void must(CUresult result) {
    if (result != CUDA_SUCCESS) {
        throw std::runtime_error{"a CUDA call of the test failed with " + std::to_string(result)};
    }
}

CUdevice own_gpu() {
    CUdevice device = 0;
    must(DRIVER(cuDeviceGet)(&device, number_in("FERRY_RANK", 0) % number_in("FERRY_TEST_GPUS", 1)));
    return device;
}

CUcontext start_cuda() {
    CUcontext context = nullptr;
    must(DRIVER(cuInit)(0));
    must(DRIVER(cuDevicePrimaryCtxRetain)(&context, own_gpu()));
    must(DRIVER(cuCtxSetCurrent)(context));
    return context;
}

Space::Space(const Context& context, Place place, std::size_t size) {
    if (place <= Place::heap) {
        bytes_ = on_host_.emplace(context, place == Place::heap ? Memory::heap : Memory::host, size).bytes();
        return;
    }
    CUdeviceptr address = 0;
    must(place == Place::device    ? DRIVER(cuMemAlloc)(&address, size)
         : place == Place::managed ? DRIVER(cuMemAllocManaged)(&address, size, CU_MEM_ATTACH_GLOBAL)
                                   : DRIVER(cuMemAllocAsync)(&address, size, nullptr));
    bytes_ = {reinterpret_cast<std::byte*>(address), size};
    must(DRIVER(cuStreamSynchronize)(nullptr));
}

Space::~Space() {  // NOLINT(bugprone-exception-escape): the driver is there by now
    if (!on_host_) {
        DRIVER(cuMemFree)(reinterpret_cast<CUdeviceptr>(bytes_.data()));
    }
}

void Space::write(Bytes data, std::size_t offset) const {
    if (on_host_) {
        std::ranges::copy(data, bytes(offset).begin());
    } else {
        copy(bytes(offset).data(), data.data(), data.size());
    }
}

std::vector<std::byte> Space::read(std::size_t offset, std::size_t size) const {
    const Bytes part = bytes(offset, size);
    if (on_host_) {
        return {part.begin(), part.end()};
    }
    std::vector<std::byte> result(part.size());
    copy(result.data(), part.data(), part.size());
    return result;
}

bool GpuJob::shares(const std::string& operation) const {
    return component == "smcuda" && has(operation) && context.parameter("btl_smcuda_use_cuda_ipc").value == "true" &&
           std::getenv("FERRY_TEST_DEVICE_PATH") == nullptr;
}

bool GpuJob::shares_messages() const {
    const std::string_view forced = context.parameter("btl_base_protocol").value;
    return (shares("put") || shares("get")) && forced != "eager" && forced != "streamed";
}

void GpuJob::pass_on(const Gather& source, const Scatter& destination) {
    auto receive = worker.tag_receive({previous, 1}, destination);
    auto send = worker.tag_send(next, 1, source);
    worker.wait(send, patience);
    worker.wait(receive, patience);
}

}  // namespace ferry::test
