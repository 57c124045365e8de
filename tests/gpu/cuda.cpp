#include "gpu/cuda.hpp"

#include <cstdlib>
#include <thread>

namespace ferry::test {
namespace {

int number_in(const char* variable, int otherwise) {
    const char* const text = std::getenv(variable);
    return text != nullptr ? std::stoi(text) : otherwise;
}

int own_ordinal() { return number_in("FERRY_RANK", 0) % number_in("FERRY_TEST_GPUS", 1); }

}  // namespace

CUdevice own_gpu() {
    CUdevice device = 0;
    must(DRIVER(cuDeviceGet)(&device, own_ordinal()));
    return device;
}

CUcontext start_cuda() { return start_cuda_on(own_ordinal()); }

bool soon(const std::function<bool()>& condition) {
    for (int waits = 0; waits < 2000 && !condition(); ++waits) {
        std::this_thread::sleep_for(10ms);
    }
    return condition();
}

namespace {

CUmemAllocationProp properties_for(Place place) {
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, own_gpu()};
    properties.requestedHandleTypes =
        place != Place::mapped_private ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : CU_MEM_HANDLE_TYPE_NONE;
    return properties;
}

void map_new_memory(CUdeviceptr address, std::size_t size, const CUmemAllocationProp& properties) {
    CUmemGenericAllocationHandle handle{};
    must(DRIVER(cuMemCreate)(&handle, size, &properties, 0));
    must(DRIVER(cuMemMap)(address, size, 0, handle, 0));
    must(DRIVER(cuMemRelease)(handle));
    const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    must(DRIVER(cuMemSetAccess)(address, size, &access, 1));
}

}  // namespace

CUdeviceptr Space::map(Place place, std::size_t size) {
    const CUmemAllocationProp properties = properties_for(place);
    std::size_t granule = 0;
    must(DRIVER(cuMemGetAllocationGranularity)(&granule, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
    size = (size + granule - 1) / granule * granule;
    CUdeviceptr address = 0;
    must(DRIVER(cuMemAddressReserve)(&address, size, 0, 0, 0));
    for (std::size_t offset = 0; offset < size; offset += mappings_.back()) {
        map_new_memory(address + offset, mappings_.emplace_back(place == Place::mapped_in_pieces ? granule : size),
                       properties);
    }
    return address;
}

void Space::unmap_last() const {
    must(DRIVER(cuMemUnmap)(reinterpret_cast<CUdeviceptr>(&bytes_[last_mapping()]), mappings_.back()));
}

void Space::map_last() const {
    map_new_memory(reinterpret_cast<CUdeviceptr>(&bytes_[last_mapping()]), mappings_.back(),
                   properties_for(Place::mapped_in_pieces));
}

Space::Space(const Context& context, Place place, std::size_t size) {
    if (place <= Place::heap) {
        bytes_ = on_host_.emplace(context, place == Place::heap ? Memory::heap : Memory::host, size).bytes();
        return;
    }
    CUdeviceptr address = 0;
    if (place >= Place::mapped) {
        address = map(place, size);
    } else if (place == Place::shared_pool) {
        CUmemPoolProps properties{};
        properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
        properties.handleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
        properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, own_gpu()};
        must(DRIVER(cuMemPoolCreate)(&pool_, &properties));
        must(DRIVER(cuMemAllocFromPoolAsync)(&address, size, pool_, nullptr));
    } else {
        must(place == Place::device    ? DRIVER(cuMemAlloc)(&address, size)
             : place == Place::managed ? DRIVER(cuMemAllocManaged)(&address, size, CU_MEM_ATTACH_GLOBAL)
                                       : DRIVER(cuMemAllocAsync)(&address, size, nullptr));
    }
    bytes_ = {reinterpret_cast<std::byte*>(address), size};
    must(DRIVER(cuStreamSynchronize)(nullptr));
}

Space::~Space() {  // NOLINT(bugprone-exception-escape): the driver is there by now
    const auto address = reinterpret_cast<CUdeviceptr>(bytes_.data());
    std::size_t mapped = 0;
    for (const std::size_t size : mappings_) {
        DRIVER(cuMemUnmap)(address + std::exchange(mapped, mapped + size), size);
    }
    if (mapped != 0) {
        DRIVER(cuMemAddressFree)(address, mapped);
    } else if (!on_host_) {
        DRIVER(cuMemFree)(address);
    }
    if (pool_ != nullptr) {
        DRIVER(cuMemPoolDestroy)(pool_);
    }
}

void Space::write(Bytes data, std::size_t offset) const {
    if (on_host_) {
        std::ranges::copy(data, bytes(offset).begin());
    } else {
        copy_and_wait(bytes(offset).data(), data.data(), data.size());
    }
}

std::vector<std::byte> Space::read(std::size_t offset, std::size_t size) const {
    const Bytes part = bytes(offset, size);
    if (on_host_) {
        return {part.begin(), part.end()};
    }
    std::vector<std::byte> result(part.size());
    copy_and_wait(result.data(), part.data(), part.size());
    return result;
}

std::string GpuJob::device_path() const {
    if (const char* const given = std::getenv("FERRY_TEST_DEVICE_PATH")) {
        return given;
    }
    return component == "smcuda" && (has("put") || has("get")) &&
                   context.parameter("btl_smcuda_use_cuda_ipc").value == "true"
               ? "cuda-ipc"
               : "staged";
}

std::string GpuJob::message_path() const {
    const std::string_view forced = context.parameter("btl_base_protocol").value;
    return forced != "eager" && forced != "streamed" ? device_path() : "staged";
}

void GpuJob::pass_on(const Gather& source, const Scatter& destination) {
    auto receive = worker.tag_receive({previous, 1}, destination);
    auto send = worker.tag_send(next, 1, source);
    worker.wait(send, patience);
    worker.wait(receive, patience);
}

}  // namespace ferry::test
