#include "ipc.hpp"

#include <bit>
#include <cstring>

#include "pointer.hpp"

namespace ferry::cuda {
namespace {

enum Kind : std::uint32_t { legacy, pooled, mapped };

constexpr CUmemAllocationHandleType as_file = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

template <class Contents>
void store(ferry_ipc_handle& handle, const Contents& contents) {
    static_assert(sizeof contents <= sizeof handle.bytes);
    std::memcpy(handle.bytes, &contents, sizeof contents);
}

template <class Contents>
Contents load(const ferry_ipc_handle& handle) {
    Contents contents{};
    std::memcpy(&contents, handle.bytes, sizeof contents);
    return contents;
}

void* file_of(const ferry_ipc_handle& handle) { return reinterpret_cast<void*>(std::intptr_t{handle.descriptor}); }

}  // namespace

ferry_ipc_handle export_handle(const Driver& driver, void* base) {
    const Pointer known{driver, base};
    ferry_ipc_handle handle{{}, known.has_legacy_ipc != 0 ? legacy : known.pool != nullptr ? pooled : mapped, -1};
    if (handle.kind == legacy) {
        CUipcMemHandle made{};
        driver.check(driver.cuIpcGetMemHandle(&made, address_of(base)), "cuIpcGetMemHandle");
        store(handle, made);
    } else if (handle.kind == pooled) {
        CUmemPoolPtrExportData made{};
        driver.check(driver.cuMemPoolExportPointer(&made, address_of(base)), "cuMemPoolExportPointer");
        store(handle, made);
        driver.check(driver.cuMemPoolExportToShareableHandle(&handle.descriptor, known.pool, as_file, 0),
                     "cuMemPoolExportToShareableHandle");
    } else {
        std::size_t size = 0;
        driver.check(driver.cuMemGetAddressRange(nullptr, &size, address_of(base)), "cuMemGetAddressRange");
        store(handle, size);
        CUmemGenericAllocationHandle retained{};
        driver.check(driver.cuMemRetainAllocationHandle(&retained, base), "cuMemRetainAllocationHandle");
        const PhysicalMemory memory{driver, retained};
        driver.check(driver.cuMemExportToShareableHandle(&handle.descriptor, memory.get(), as_file, 0),
                     "cuMemExportToShareableHandle");
    }
    return handle;
}

// It delegates, so that the destructor undoes an open that fails half-way.
Import::Import(const Driver& driver, CUdevice device, const ferry_ipc_handle& handle) : Import{driver} {
    const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, device}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    switch (handle.kind) {
        case pooled: open_pooled(handle, access); break;
        case mapped: open_mapped(handle, access); break;
        default: open_legacy(handle);
    }
}

Import::~Import() {
    if (is_legacy_) {
        driver_.cuIpcCloseMemHandle(base_);
    }
    if (pool_ != nullptr) {
        if (base_ != 0) {
            driver_.cuMemFree(base_);
        }
        driver_.cuMemPoolDestroy(pool_);
    }
    if (is_mapped_) {
        driver_.cuMemUnmap(base_, reserved_);
    }
    if (reserved_ != 0) {
        driver_.cuMemAddressFree(base_, reserved_);
    }
}

// Only the open tells whether the owner's GPU is in reach: CUDA_VISIBLE_DEVICES hides it from every query, but not
// from this.
void Import::open_legacy(const ferry_ipc_handle& handle) {
    const CUresult result =
        driver_.cuIpcOpenMemHandle(&base_, load<CUipcMemHandle>(handle), CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
    if (result == CUDA_ERROR_PEER_ACCESS_UNSUPPORTED) {
        throw Error{FERRY_ERR_UNSUPPORTED, "this GPU has no peer access to that one; see nvidia-smi topo -p2p r"};
    }
    driver_.check(result, "cuIpcOpenMemHandle");
    is_legacy_ = true;
}

void Import::open_pooled(const ferry_ipc_handle& handle, const CUmemAccessDesc& access) {
    CUmemoryPool pool = nullptr;
    driver_.check(driver_.cuMemPoolImportFromShareableHandle(&pool, file_of(handle), as_file, 0),
                  "cuMemPoolImportFromShareableHandle");
    pool_ = pool;
    driver_.check(driver_.cuMemPoolSetAccess(pool_, &access, 1), "cuMemPoolSetAccess");
    auto place = load<CUmemPoolPtrExportData>(handle);
    CUdeviceptr base = 0;
    driver_.check(driver_.cuMemPoolImportPointer(&base, pool_, &place), "cuMemPoolImportPointer");
    base_ = base;
}

void Import::open_mapped(const ferry_ipc_handle& handle, const CUmemAccessDesc& access) {
    CUmemGenericAllocationHandle imported{};
    driver_.check(driver_.cuMemImportFromShareableHandle(&imported, file_of(handle), as_file),
                  "cuMemImportFromShareableHandle");
    const PhysicalMemory memory{driver_, imported};
    const auto size = load<std::size_t>(handle);
    driver_.check(driver_.cuMemAddressReserve(&base_, size, 0, 0, 0), "cuMemAddressReserve");
    reserved_ = size;
    driver_.check(driver_.cuMemMap(base_, size, 0, memory.get(), 0), "cuMemMap");
    is_mapped_ = true;
    driver_.check(driver_.cuMemSetAccess(base_, size, &access, 1), "cuMemSetAccess");
}

}  // namespace ferry::cuda
