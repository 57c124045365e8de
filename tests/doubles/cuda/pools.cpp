// The stream-ordered allocator.
#include <cstring>

#include "state.hpp"

using namespace cuda_double;
using Kind = Allocation::Kind;

namespace {

constexpr std::size_t shared_pool_size = std::size_t{256} << 20U;

struct Place {
    std::size_t offset;
    std::size_t size;
};

CUdeviceptr place_in(CUmemoryPool pool, const std::shared_ptr<Block>& block, Place place) {
    Allocation& allocation = add_allocation(Kind::pooled, nullptr, block, place.offset, place.size);
    allocation.pool = pool;
    allocation.device = pool->device;
    allocation.is_accessible = pool->is_accessible;
    return allocation.address;
}

CUdeviceptr allocate(CUmemoryPool pool, std::size_t size) {
    require(size != 0 && !pool->is_imported);
    const std::shared_ptr<Block> block = pool->block ? pool->block : Block::create(size, state().gpus[pool->device]);
    const std::size_t offset = block->find_room(size);
    require(offset != block->size, CUDA_ERROR_OUT_OF_MEMORY);
    return place_in(pool, block, {offset, size});
}

}  // namespace

CUresult cuMemAllocAsync(CUdeviceptr* dptr, std::size_t bytesize, CUstream) {
    return call(__func__, [&] {
        static std::map<CUdevice, CUmemPoolHandle_st> default_pools;
        const CUdevice device = current_context()->device;
        *dptr = allocate(&default_pools.try_emplace(device, CUmemPoolHandle_st{device}).first->second, bytesize);
    });
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr* dptr, std::size_t bytesize, CUmemoryPool pool, CUstream) {
    return call(__func__, [&] { *dptr = allocate(pool, bytesize); });
}

CUresult cuMemPoolCreate(CUmemoryPool* pool, const CUmemPoolProps* poolProps) {
    return call(__func__, [&] {
        check_device(poolProps->location.id);
        CUmemPoolHandle_st made{poolProps->location.id};
        if (poolProps->handleTypes == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) {
            made.block = Block::create(shared_pool_size, state().gpus[made.device]);
            made.block->has_descriptor = true;
        }
        *pool = new CUmemPoolHandle_st{made};
    });
}

CUresult cuMemPoolDestroy(CUmemoryPool pool) {
    return call(__func__, [&] {
        count_open_handles(pool->is_imported ? -1 : 0);
        delete pool;
    });
}

CUresult cuMemPoolExportToShareableHandle(void* handle_out, CUmemoryPool pool, CUmemAllocationHandleType handleType,
                                          unsigned long long) {
    return call(__func__, [&] {
        require(handleType == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && pool->block && !pool->is_imported);
        *static_cast<int*>(handle_out) = pool->block->share();
    });
}

CUresult cuMemPoolImportFromShareableHandle(CUmemoryPool* pool_out, void* handle, CUmemAllocationHandleType handleType,
                                            unsigned long long) {
    return call(__func__, [&] {
        require(handleType == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
        *pool_out = new CUmemPoolHandle_st{0, Block::import(static_cast<int>(reinterpret_cast<std::intptr_t>(handle))),
                                           true, false};
        count_open_handles(1);
    });
}

CUresult cuMemPoolSetAccess(CUmemoryPool pool, const CUmemAccessDesc* map, std::size_t count) {
    return call(__func__, [&] {
        require(count == 1 && pool->block);
        check_peer_access(map->location.id, pool->block->gpu);
        pool->is_accessible = map->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    });
}

CUresult cuMemPoolGetAccess(CUmemAccess_flags* flags, CUmemoryPool memPool, CUmemLocation* location) {
    return call(__func__, [&] {
        const bool has = location->type == CU_MEM_LOCATION_TYPE_DEVICE && memPool->is_accessible;
        *flags = has ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_NONE;
    });
}

CUresult cuMemPoolExportPointer(CUmemPoolPtrExportData* shareData_out, CUdeviceptr ptr) {
    return call(__func__, [&] {
        const auto allocation = allocation_at(ptr);
        require(allocation && allocation->kind == Kind::pooled && allocation->address == ptr &&
                allocation->block->has_descriptor);
        const Place place{ptr - allocation->block->address, allocation->size};
        std::memcpy(shareData_out, &place, sizeof place);
    });
}

CUresult cuMemPoolImportPointer(CUdeviceptr* ptr_out, CUmemoryPool pool, CUmemPoolPtrExportData* shareData) {
    return call(__func__, [&] {
        Place place{};
        std::memcpy(&place, shareData, sizeof place);
        require(pool->is_imported && place.offset + place.size <= pool->block->size);
        *ptr_out = place_in(pool, pool->block, place);
    });
}
