// Handles between processes. CUDA has one kind for each way to allocate: cudaMalloc, a pool, and cuMemCreate.
#pragma once

#include <ferry/accelerator.h>

#include "driver.hpp"

namespace ferry::cuda {

/// This and Import need a current context.
ferry_ipc_handle export_handle(const Driver& driver, void* base);

/// Another process's allocation, opened for one device.
class Import {
public:
    Import(const Driver& driver, CUdevice device, const ferry_ipc_handle& handle);
    Import(const Import&) = delete;
    Import& operator=(const Import&) = delete;
    ~Import();

    [[nodiscard]] void* base() const { return reinterpret_cast<void*>(base_); }
    /// For a context that has been reset, which has closed its legacy handles itself.
    void disown_legacy_handle() { is_legacy_ = false; }

private:
    explicit Import(const Driver& driver) : driver_{driver} {}

    void open_legacy(const ferry_ipc_handle& handle);
    void open_pooled(const ferry_ipc_handle& handle, const CUmemAccessDesc& access);
    void open_mapped(const ferry_ipc_handle& handle, const CUmemAccessDesc& access);

    const Driver& driver_;
    CUdeviceptr base_ = 0;
    bool is_legacy_ = false;
    CUmemoryPool pool_ = nullptr;
    std::size_t reserved_ = 0;
    bool is_mapped_ = false;
};

}  // namespace ferry::cuda
