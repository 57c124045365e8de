// Handles between processes. An importer maps the exporter's file, and so keeps seeing an allocation that was freed.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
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
    void* const contents = inode_of(file) == handle.inode
                               ? mmap(nullptr, handle.size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
                               : MAP_FAILED;
    close(file);
    require(contents != MAP_FAILED, CUDA_ERROR_INVALID_HANDLE);
    auto& counts = state().counts;
    counts["imported bytes"] += static_cast<long long>(handle.size);
    counts["most imported bytes"] = std::max(counts["most imported bytes"], counts["imported bytes"]);
    return add_allocation({.kind = Kind::imported,
                           .context = context,
                           .address = reserve_addresses(handle.size),
                           .size = handle.size,
                           .contents = static_cast<std::byte*>(contents),
                           .origin = handle});
}

}  // namespace

CUresult cuIpcGetMemHandle(CUipcMemHandle* pHandle, CUdeviceptr dptr) {
    return call(__func__, [&] {
        current_context();
        const auto allocation = allocation_at(dptr);
        require(allocation && allocation->kind == Kind::plain && allocation->address == dptr);
        const Handle handle{magic,
                            ++state().last_id,
                            getpid(),
                            allocation->file,
                            inode_of(allocation->file),
                            dptr,
                            allocation->size,
                            state().gpus[allocation->context->device]};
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
        require(std::ranges::count(state().gpus, meaning.gpu) != 0);
        const int own_gpu = state().gpus[context->device];
        require(meaning.gpu == own_gpu || has_peer_access(own_gpu, static_cast<int>(meaning.gpu)),
                CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
        Allocation* const open = already_open(meaning, context);
        Allocation& allocation = open != nullptr ? *open : import(meaning, context);
        ++allocation.opened;
        *pdptr = allocation.address;
    });
}

CUresult cuIpcCloseMemHandle(CUdeviceptr dptr) {
    return call(__func__, [&] {
        const auto allocation = allocation_at(dptr);
        if (!allocation || allocation->kind != Kind::imported || allocation->address != dptr) {
            misuse("closing a handle that is not open");
        }
        require(allocation->context == current_context(), CUDA_ERROR_INVALID_CONTEXT);
        if (--allocation->opened == 0) {
            remove_allocation(*allocation);
        }
    });
}
