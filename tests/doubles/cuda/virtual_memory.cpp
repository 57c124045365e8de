// The virtual-memory API.
#include <sys/mman.h>

#include "state.hpp"

using namespace cuda_double;
using Kind = Allocation::Kind;

namespace {

std::map<CUmemGenericAllocationHandle, std::shared_ptr<Block>>& handles() {
    static auto* const forever = new std::map<CUmemGenericAllocationHandle, std::shared_ptr<Block>>;
    return *forever;
}

CUmemGenericAllocationHandle handle_for(std::shared_ptr<Block> block) {
    return handles().emplace(++state().last_id, std::move(block)).first->first;
}

const std::shared_ptr<Block>& block_of(CUmemGenericAllocationHandle handle) {
    require(handles().contains(handle));
    return handles().at(handle);
}

void map_file(void* place, std::size_t size, int file) {
    const int flags = MAP_FIXED | (file >= 0 ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE);
    require(mmap(place, size, file >= 0 ? PROT_READ | PROT_WRITE : PROT_NONE, flags, file, 0) != MAP_FAILED);
}

// The range must consist of whole mappings.
void for_each_mapping(CUdeviceptr start, std::size_t size, const std::function<void(Allocation&)>& visit) {
    for (CUdeviceptr next = start; next != start + size;) {
        const auto mapping = allocation_at(next);
        require(mapping && mapping->kind == Kind::mapped && mapping->address == next &&
                next + mapping->size <= start + size);
        next += mapping->size;
        visit(*mapping);
    }
}

}  // namespace

CUresult cuMemGetAllocationGranularity(std::size_t* granularity, const CUmemAllocationProp*,
                                       CUmemAllocationGranularity_flags) {
    return call(__func__, [&] { *granularity = granule; });
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, std::size_t size, const CUmemAllocationProp* prop,
                     unsigned long long) {
    return call(__func__, [&] {
        require(size != 0 && size % granule == 0);
        const bool on_device = prop->location.type == CU_MEM_LOCATION_TYPE_DEVICE;
        check_device(on_device ? prop->location.id : 0);
        const std::shared_ptr<Block> block = Block::create(size, on_device ? state().gpus[prop->location.id] : -1);
        block->has_descriptor = prop->requestedHandleTypes == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
        *handle = handle_for(block);
    });
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
    return call(__func__, [&] { require(handles().erase(handle) == 1); });
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle* handle, void* addr) {
    return call(__func__, [&] {
        const auto mapping = allocation_at(reinterpret_cast<CUdeviceptr>(addr));
        require(mapping && mapping->kind == Kind::mapped);
        *handle = handle_for(mapping->block);
    });
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp* prop, CUmemGenericAllocationHandle handle) {
    return call(__func__, [&] {
        constexpr int host_numa = 3;  // which the header of CUDA 12.0 lacks
        *prop = {};
        prop->location.type =
            block_of(handle)->gpu >= 0 ? CU_MEM_LOCATION_TYPE_DEVICE : static_cast<CUmemLocationType>(host_numa);
    });
}

CUresult cuMemExportToShareableHandle(void* shareableHandle, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType handleType, unsigned long long) {
    return call(__func__, [&] {
        require(handleType == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && block_of(handle)->has_descriptor);
        *static_cast<int*>(shareableHandle) = block_of(handle)->share();
    });
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle* handle, void* osHandle,
                                        CUmemAllocationHandleType shHandleType) {
    return call(__func__, [&] {
        require(shHandleType == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
        *handle = handle_for(Block::import(static_cast<int>(reinterpret_cast<std::intptr_t>(osHandle))));
    });
}

CUresult cuMemAddressReserve(CUdeviceptr* ptr, std::size_t size, std::size_t, CUdeviceptr, unsigned long long) {
    return call(__func__, [&] {
        require(size != 0 && size % granule == 0);
        void* const contents = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        *ptr = reserve_addresses(size);
        state().reservations[*ptr] = {size, static_cast<std::byte*>(contents)};
    });
}

CUresult cuMemAddressFree(CUdeviceptr ptr, std::size_t size) {
    return call(__func__, [&] {
        require(state().reservations.contains(ptr) && state().reservations[ptr].size == size && !allocation_at(ptr));
        munmap(state().reservations.extract(ptr).mapped().contents, size);
        state().freed_addresses.emplace(size, ptr);
    });
}

CUresult cuMemMap(CUdeviceptr ptr, std::size_t size, std::size_t offset, CUmemGenericAllocationHandle handle,
                  unsigned long long) {
    return call(__func__, [&] {
        const auto next = state().reservations.upper_bound(ptr);
        require(next != state().reservations.begin() && offset == 0 && size == block_of(handle)->size &&
                !allocation_at(ptr));
        const auto& [start, reservation] = *std::prev(next);
        require(ptr + size <= start + reservation.size);
        std::byte* const contents = reservation.contents + (ptr - start);
        map_file(contents, size, block_of(handle)->file);
        add_allocation({Kind::mapped, nullptr, ptr, size, contents, block_of(handle)}).is_accessible = false;
        count_open_handles(block_of(handle)->own ? 0 : 1);
    });
}

CUresult cuMemUnmap(CUdeviceptr ptr, std::size_t size) {
    return call(__func__, [&] {
        for_each_mapping(ptr, size, [](Allocation& mapping) {
            map_file(mapping.contents, mapping.size, -1);
            map_file(reinterpret_cast<void*>(mapping.address), mapping.size, -1);
            count_open_handles(mapping.block->own ? 0 : -1);
            remove_allocation(mapping);
        });
    });
}

CUresult cuMemSetAccess(CUdeviceptr ptr, std::size_t size, const CUmemAccessDesc* desc, std::size_t count) {
    return call(__func__, [&] {
        require(count == 1 && desc->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
        for_each_mapping(ptr, size, [&](Allocation& mapping) {
            if (desc->location.type == CU_MEM_LOCATION_TYPE_DEVICE) {
                check_peer_access(desc->location.id, mapping.block->gpu);
                mapping.device = desc->location.id;
                mapping.is_accessible = true;
            } else {
                require(mapping.block->gpu < 0);
                map_file(reinterpret_cast<void*>(mapping.address), mapping.size, mapping.block->file);
                mapping.is_open_to_host = true;
            }
        });
    });
}

CUresult cuMemGetAccess(unsigned long long* flags, const CUmemLocation* location, CUdeviceptr ptr) {
    return call(__func__, [&] {
        const auto mapping = allocation_at(ptr);
        require(mapping && mapping->kind == Kind::mapped);
        const bool has =
            location->type == CU_MEM_LOCATION_TYPE_DEVICE ? mapping->is_accessible : mapping->is_open_to_host;
        *flags = has ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_NONE;
    });
}
