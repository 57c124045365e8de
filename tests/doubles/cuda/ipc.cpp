// The handles of cuMemAlloc. An importer maps the exporter's file, and so keeps seeing an allocation that was freed.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstring>

#include "state.hpp"

using namespace cuda_double;
using Kind = Allocation::Kind;

namespace {

constexpr std::uint64_t magic = 0x6375'6461'6970'6321;

static_assert(sizeof(Handle) <= sizeof(CUipcMemHandle));

std::uint64_t inode_of(int file) {
    struct stat status{};
    return fstat(file, &status) == 0 ? status.st_ino : 0;
}

// Null unless the context has it open. Throws if an older allocation at its address still is.
Allocation* already_open(const Handle& handle, CUcontext context) {
    for (const auto& [address, open] : state().allocations) {
        const Handle& origin = open->origin;
        if (open->kind == Kind::imported && open->context == context && origin.process == handle.process &&
            origin.address < handle.address + handle.size && handle.address < origin.address + origin.size) {
            require(origin.inode == handle.inode, CUDA_ERROR_ALREADY_MAPPED);
            return open.get();
        }
    }
    return nullptr;
}

Allocation& import(const Handle& handle, CUcontext context) {
    const std::string path = "/proc/" + std::to_string(handle.process) + "/fd/" + std::to_string(handle.file);
    const int file = open(path.c_str(), O_RDWR | O_CLOEXEC);
    const std::shared_ptr<Block> block = inode_of(file) == handle.inode ? Block::import(file) : nullptr;
    close(file);
    require(block != nullptr, CUDA_ERROR_INVALID_HANDLE);
    check_peer_access(context->device, block->gpu);
    Allocation& allocation = add_allocation(Kind::imported, context, block, 0, block->size);
    allocation.origin = handle;
    return allocation;
}

}  // namespace

CUresult cuIpcGetMemHandle(CUipcMemHandle* pHandle, CUdeviceptr dptr) {
    return call(__func__, [&] {
        current_context();
        const auto allocation = allocation_at(dptr);
        require(allocation && allocation->kind == Kind::plain && allocation->address == dptr);
        const Block& block = *allocation->block;
        const Handle handle{magic,      ++state().last_id,   getpid(), block.file, inode_of(block.file), block.address,
                            block.size, dptr - block.address};
        *pHandle = {};
        std::memcpy(pHandle, &handle, sizeof handle);
    });
}

CUresult cuIpcOpenMemHandle(CUdeviceptr* pdptr, CUipcMemHandle handle, unsigned Flags) {
    return call(__func__, [&] {
        CUcontext context = current_context();
        Handle meaning{};
        std::memcpy(&meaning, &handle, sizeof meaning);
        require(Flags == CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
        require(meaning.magic == magic, CUDA_ERROR_INVALID_HANDLE);
        require(meaning.process != getpid(), CUDA_ERROR_INVALID_CONTEXT);
        Allocation* const open = already_open(meaning, context);
        Allocation& allocation = open != nullptr ? *open : import(meaning, context);
        ++allocation.opened;
        count_open_handles(1);
        *pdptr = allocation.address + meaning.offset;
    });
}

CUresult cuIpcCloseMemHandle(CUdeviceptr dptr) {
    return call(__func__, [&] {
        const auto allocation = allocation_at(dptr);
        if (!allocation || allocation->kind != Kind::imported) {
            misuse("closing a handle that is not open");
        }
        require(allocation->context == current_context(), CUDA_ERROR_INVALID_CONTEXT);
        count_open_handles(-1);
        if (--allocation->opened == 0) {
            remove_allocation(*allocation);
        }
    });
}
