// Allocations, and what the driver says of a pointer.
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>

#include "state.hpp"

namespace cuda_double {
namespace {

using Kind = Allocation::Kind;

constexpr std::size_t granule = std::size_t{2} << 20U;

std::size_t reserved_size(std::size_t size) { return (size + granule - 1) / granule * granule; }

CUdeviceptr allocate(Kind kind, std::size_t size) {
    CUcontext context = current_context();
    require(size != 0);
    const int file = memfd_create("cuda-double", MFD_CLOEXEC);
    require(file >= 0 && ftruncate(file, static_cast<off_t>(size)) == 0, CUDA_ERROR_OUT_OF_MEMORY);
    void* const contents = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    require(contents != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
    std::memset(contents, 0xcd, size);
    const CUdeviceptr address =
        kind == Kind::managed ? reinterpret_cast<CUdeviceptr>(contents) : reserve_addresses(size);
    return add_allocation({kind, context, address, size, static_cast<std::byte*>(contents), file}).address;
}

template <class T>
void answer(void* place, T value) {
    std::memcpy(place, static_cast<const void*>(&value), sizeof(T));  // NOLINT(bugprone-sizeof-expression)
}

// `of` is null for a pointer that the driver does not know.
void describe(const Allocation* of, CUpointer_attribute attribute, void* place) {
    const Allocation none{};
    const Allocation& it = of != nullptr ? *of : none;
    switch (attribute) {
        case CU_POINTER_ATTRIBUTE_CONTEXT: answer(place, it.kind != Kind::pooled ? it.context : nullptr); break;
        case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
            answer<unsigned>(place, of == nullptr             ? 0
                                    : it.kind == Kind::pinned ? CU_MEMORYTYPE_HOST
                                                              : CU_MEMORYTYPE_DEVICE);
            break;
        case CU_POINTER_ATTRIBUTE_BUFFER_ID: answer(place, it.id); break;
        case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS: answer(place, it.sync_memops); break;
        case CU_POINTER_ATTRIBUTE_IS_MANAGED: answer(place, it.kind == Kind::managed); break;
        case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
            answer<int>(place, of != nullptr ? it.context->device : CU_DEVICE_INVALID);
            break;
        case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
            answer(place, of != nullptr && it.kind == Kind::plain);
            break;
        case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: answer(place, it.address); break;
        case CU_POINTER_ATTRIBUTE_RANGE_SIZE: answer(place, it.size); break;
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
    require(size <= found->size - (address - found->address));
    return found;
}

// The address that was freed last is the first to be used again.
CUdeviceptr reserve_addresses(std::size_t size) {
    if (const auto [first, end] = state().freed_addresses.equal_range(reserved_size(size)); first != end) {
        return state().freed_addresses.extract(std::prev(end)).mapped();
    }
    void* const fresh =
        mmap(nullptr, reserved_size(size), PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    require(fresh != MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY);
    return reinterpret_cast<CUdeviceptr>(fresh);
}

Allocation& add_allocation(const Allocation& allocation) {
    Allocation& added = *(state().allocations[allocation.address] = std::make_shared<Allocation>(allocation));
    added.id = ++state().last_id;
    return added;
}

void remove_allocation(Allocation& allocation) {
    allocation.gone = true;
    if (allocation.kind != Kind::pinned) {
        munmap(allocation.contents, allocation.size);
        close(allocation.file);
    }
    if (allocation.kind != Kind::pinned && allocation.kind != Kind::managed) {
        state().freed_addresses.emplace(reserved_size(allocation.size), allocation.address);
    }
    if (allocation.kind == Kind::imported) {
        state().counts["imported bytes"] -= static_cast<long long>(allocation.size);
    }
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

CUresult cuMemAllocAsync(CUdeviceptr* dptr, std::size_t bytesize, CUstream) {
    return call(__func__, [&] { *dptr = allocate(Kind::pooled, bytesize); });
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

CUresult cuPointerSetAttribute(const void* value, CUpointer_attribute attribute, CUdeviceptr ptr) {
    return call(__func__, [&] {
        current_context();
        const auto allocation = allocation_at(ptr);
        require(allocation && attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS);
        require(allocation->kind != Kind::pooled, CUDA_ERROR_NOT_SUPPORTED);
        allocation->sync_memops = *static_cast<const unsigned*>(value) != 0;
        await(allocation->last_memop);
    });
}
