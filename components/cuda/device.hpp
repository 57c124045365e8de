#pragma once

#include <array>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include <ferry/accelerator.h>

#include "ipc.hpp"

/// One of the program's CUDA contexts, and ferry's streams and events in it. Thread-safe.
struct ferry_device {
    ferry_device(const ferry::cuda::Driver& driver, CUcontext context, unsigned long long context_id);
    ferry_device(const ferry_device&) = delete;
    ferry_device& operator=(const ferry_device&) = delete;
    ~ferry_device();

    [[nodiscard]] bool is(CUcontext context, unsigned long long id) const { return context == context_ && id == id_; }
    [[nodiscard]] CUcontext context() const { return context_; }
    [[nodiscard]] const ferry_device_uuid& uuid() const { return uuid_; }

    /// False after a device reset, which destroys all streams and events of the context.
    [[nodiscard]] bool is_alive() const { return driver_.id_of(context_) == id_; }

    CUevent start_copy(std::uint32_t direction, void* destination, const void* source, std::size_t size,
                       const ferry_copy_rows& rows);
    /// For one of the program's streams in this context.
    CUevent record_event(CUstream stream);
    /// False while the work before it runs.
    bool has_finished(CUevent event);
    void finish_copies();

    void pin(void* memory, std::size_t size) const;
    void unpin(void* memory) const;
    [[nodiscard]] void* allocate(std::size_t size) const;
    void deallocate(void* memory) const;

    [[nodiscard]] ferry_ipc_handle export_handle(void* base) const;
    [[nodiscard]] void* open_handle(const ferry_ipc_handle& handle);
    void close_handle(void* base);

    [[nodiscard]] int export_dmabuf(void* memory, std::size_t size) const;
    void flush_writes() const;

private:
    [[nodiscard]] int attribute(CUdevice_attribute which) const;
    void enqueue_copy(CUstream stream, CUdeviceptr to, CUdeviceptr from, std::size_t size,
                      const ferry_copy_rows& rows) const;
    CUstream stream_for(std::uint32_t direction);
    CUevent take_event();
    void give_back(CUevent event);

    const ferry::cuda::Driver& driver_;
    CUcontext context_;
    unsigned long long id_;
    CUdevice device_ = 0;
    ferry_device_uuid uuid_{};
    std::mutex mutex_;
    std::array<CUstream, 3> streams_{};  // one for each direction, so that the copy engines work side by side
    std::vector<CUevent> events_;
    std::vector<CUevent> spare_events_;
    std::multimap<void*, std::unique_ptr<ferry::cuda::Import>> imports_;  // by base
    bool needs_flush_ = false;                                            // of a NIC's writes
};
