// Allocations, and what the driver says of a pointer.
#include <unistd.h>

#include <cstring>

#include "state.hpp"

namespace cuda_double {
namespace {

using Kind = Allocation::Kind;

std::shared_ptr<Block> block_with_room(CUcontext context, std::size_t size, CUdevice device) {
    for (const auto& [address, other] : state().allocations) {
        if (size <= granule / 2 && other->kind == Kind::plain && other->context == context &&
            other->size <= granule / 2 && other->block->find_room(size) != granule) {
            return other->block;
        }
    }
    return Block::create(size, state().gpus[device]);
}

CUdeviceptr allocate(Kind kind, std::size_t size) {
    CUcontext context = current_context();
    require(size != 0);
    const std::shared_ptr<Block> block =
        block_with_room(kind == Kind::plain ? context : nullptr, size, context->device);
    const Allocation& allocation = add_allocation(kind, context, block, block->find_room(size), size);
    std::memset(allocation.contents, 0xcd, size);
    return allocation.address;
}

template <class T>
void answer(void* place, T value) {
    std::memcpy(place, static_cast<const void*>(&value), sizeof(T));  // NOLINT(bugprone-sizeof-expression)
}

// `of` is null for a pointer that the driver does not know.
void describe(const Allocation* of, CUpointer_attribute attribute, void* place) {
    const Allocation none{};
    const Allocation& it = of != nullptr ? *of : none;
    const auto reservation =
        it.kind == Kind::mapped ? std::prev(state().reservations.upper_bound(it.address)) : state().reservations.end();
    switch (attribute) {
        case CU_POINTER_ATTRIBUTE_CONTEXT: answer(place, it.context); break;
        case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE: answer(place, it.pool); break;
        case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
            answer<std::uint64_t>(place,
                                  it.block && it.block->has_descriptor ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : 0);
            break;
        case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
            answer<unsigned>(place, of == nullptr             ? 0
                                    : it.kind == Kind::pinned ? CU_MEMORYTYPE_HOST
                                                              : CU_MEMORYTYPE_DEVICE);
            break;
        case CU_POINTER_ATTRIBUTE_BUFFER_ID: answer(place, it.id); break;
        case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS: answer(place, it.sync_memops); break;
        case CU_POINTER_ATTRIBUTE_IS_MANAGED: answer(place, it.kind == Kind::managed); break;
        case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
            answer<int>(place, of != nullptr ? it.device : CU_DEVICE_INVALID);
            break;
        case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
            answer(place, of != nullptr && it.kind == Kind::plain);
            break;
        case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
            answer(place, it.kind == Kind::mapped ? reservation->first : it.address);
            break;
        case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
            answer(place, it.kind == Kind::mapped ? reservation->second.size : it.size);
            break;
        default: require(false);
    }
}

}  // namespace

std::shared_ptr<Allocation> allocation_at(CUdeviceptr address, std::size_t size) {
    const auto next = state().allocations.upper_bound(address);
    std::shared_ptr<Allocation> found = next != state().allocations.begin() ? std::prev(next)->second : nullptr;
    if (!found || address - found->address >= found->size) {
        return nullptr;
    }
    // Only mappings may lie side by side.
    if (const std::size_t room = found->size - (address - found->address); size > room) {
        const auto after = found->kind == Kind::mapped ? allocation_at(address + room, size - room) : nullptr;
        require(after && after->contents == found->contents + found->size);
    }
    return found;
}

Allocation& add_allocation(const Allocation& allocation) {
    Allocation& added = *(state().allocations[allocation.address] = std::make_shared<Allocation>(allocation));
    added.id = ++state().last_id;
    added.device = added.context != nullptr ? added.context->device : 0;
    return added;
}

Allocation& add_allocation(Kind kind, CUcontext context, const std::shared_ptr<Block>& block, std::size_t offset,
                           std::size_t size) {
    block->used.emplace(offset, size);
    std::byte* const contents = block->contents + offset;
    const CUdeviceptr address =
        kind == Kind::managed ? reinterpret_cast<CUdeviceptr>(contents) : block->address + offset;
    return add_allocation({kind, context, address, size, contents, block});
}

void remove_allocation(Allocation& allocation) {
    allocation.gone = true;
    if (allocation.block && allocation.kind != Kind::mapped) {
        allocation.block->used.erase(static_cast<std::size_t>(allocation.contents - allocation.block->contents));
    }
    allocation.block.reset();
    count_open_handles(-allocation.opened);
    const CUdeviceptr address = allocation.address;  // a copy, since this may destroy the allocation
    state().allocations.erase(address);
}

}  // namespace cuda_double

using namespace cuda_double;

CUresult cuMemAlloc(CUdeviceptr* dptr, std::size_t bytesize) {
    return call(__func__, [&] { *dptr = allocate(Kind::plain, bytesize); });
}

CUresult cuMemAllocManaged(CUdeviceptr* dptr, std::size_t bytesize, unsigned flags) {
    return call(__func__, [&] {
        require(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST);
        *dptr = allocate(Kind::managed, bytesize);
    });
}

// It only "may" synchronise, so this one does not.
CUresult cuMemFree(CUdeviceptr dptr) {
    return call(__func__, [&] {
        current_context();
        const auto allocation = allocation_at(dptr);
        require(allocation && allocation->address == dptr && allocation->kind <= Kind::managed);
        remove_allocation(*allocation);
    });
}

CUresult cuMemHostRegister(void* p, std::size_t bytesize, unsigned) {
    return call(__func__, [&] {
        const auto address = reinterpret_cast<CUdeviceptr>(p);
        const auto next = state().allocations.upper_bound(address);
        require(p != nullptr && bytesize != 0);
        require(!allocation_at(address) && (next == state().allocations.end() || next->first >= address + bytesize),
                CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
        add_allocation({Kind::pinned, current_context(), address, bytesize, static_cast<std::byte*>(p)});
    });
}

CUresult cuMemHostUnregister(void* p) {
    return call(__func__, [&] {
        current_context();
        const auto allocation = allocation_at(reinterpret_cast<CUdeviceptr>(p));
        require(allocation && allocation->kind == Kind::pinned && allocation->contents == p,
                CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
        remove_allocation(*allocation);
    });
}

CUresult cuPointerGetAttributes(unsigned numAttributes, CUpointer_attribute* attributes, void** data, CUdeviceptr ptr) {
    return call(__func__, [&] {
        for (unsigned index = 0; index < numAttributes; ++index) {
            describe(allocation_at(ptr).get(), attributes[index], data[index]);
        }
    });
}

CUresult cuPointerGetAttribute(void* data, CUpointer_attribute attribute, CUdeviceptr ptr) {
    return call(__func__, [&] {
        require(allocation_at(ptr) != nullptr);
        describe(allocation_at(ptr).get(), attribute, data);
    });
}

CUresult cuMemGetAddressRange(CUdeviceptr* pbase, std::size_t* psize, CUdeviceptr dptr) {
    return call(__func__, [&] {
        current_context();
        const auto allocation = allocation_at(dptr);
        require(allocation != nullptr, CUDA_ERROR_NOT_FOUND);
        if (pbase != nullptr) {
            *pbase = allocation->address;
        }
        *psize = allocation->size;
    });
}

// The file's position stands for the start of the dma-buf. The double cannot join several mappings in one.
CUresult cuMemGetHandleForAddressRange(void* handle, CUdeviceptr dptr, std::size_t size, CUmemRangeHandleType,
                                       unsigned long long) {
    return call(__func__, [&] {
        current_context();
        const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
        const auto next = state().allocations.lower_bound(dptr + size);
        require(dptr % page == 0 && size % page == 0 && next != state().allocations.begin());
        const Allocation& last = *std::prev(next)->second;
        require(last.kind == Kind::plain || last.kind == Kind::mapped, CUDA_ERROR_NOT_SUPPORTED);
        const CUdeviceptr start = last.kind == Kind::plain ? last.block->address : last.address;
        require(start <= dptr && dptr + size <= start + last.block->size, CUDA_ERROR_NOT_SUPPORTED);
        *static_cast<int*>(handle) = last.block->share(dptr - start);
    });
}

CUresult cuFlushGPUDirectRDMAWrites(CUflushGPUDirectRDMAWritesTarget, CUflushGPUDirectRDMAWritesScope) {
    return call(__func__, [] { current_context(); });
}

void* cudaDoubleBusAddress(const void* memory) {
    const std::scoped_lock lock{state().mutex};
    const auto address = reinterpret_cast<CUdeviceptr>(memory);
    const auto allocation = allocation_at(address);
    if (allocation && allocation->kind == Kind::managed) {
        misuse("registering managed memory with a NIC");
    }
    return allocation && allocation->kind != Kind::pinned ? allocation->contents + (address - allocation->address)
                                                          : nullptr;
}

CUresult cuPointerSetAttribute(const void* value, CUpointer_attribute attribute, CUdeviceptr ptr) {
    return call(__func__, [&] {
        current_context();
        const auto allocation = allocation_at(ptr);
        require(allocation && attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS);
        require(allocation->context != nullptr, CUDA_ERROR_NOT_SUPPORTED);
        allocation->sync_memops = *static_cast<const unsigned*>(value) != 0;
        await(allocation->last_memop);
    });
}
