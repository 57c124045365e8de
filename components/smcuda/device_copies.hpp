#pragma once

#include <deque>
#include <mutex>
#include <optional>

#include <ferry/kit/service_thread.hpp>

#include "ipc_cache.hpp"
#include "remote.hpp"

namespace ferry::smcuda {

/// One port's puts and gets from device to device.
class DeviceCopies {
public:
    /// While the worker computes, `service_thread` releases finished copies, for which a region's owner may be waiting,
    /// and closes idle IPC handles.
    DeviceCopies(kit::Scope scope, IpcCache& ipc_cache, kit::ServiceThread& service_thread)
        : scope_{scope}, ipc_cache_{ipc_cache}, service_thread_{service_thread} {}
    DeviceCopies(const DeviceCopies&) = delete;
    DeviceCopies& operator=(const DeviceCopies&) = delete;
    ~DeviceCopies() {
        service_thread_.remove(this);
        wait();
    }

    /// `address` is a validated address in the owner's process. Returns what a put or get returns.
    ferry_status start(Remote& remote, CrossMemory::Direction direction, std::uint64_t address,
                       const ferry_btl_access& access, const ferry_btl_rows& rows, Accessor& accessor,
                       RegionEntry& region);

    [[nodiscard]] bool empty() const { return count_ == 0; }
    int poll(const ferry_btl_upcalls& upcalls) noexcept;
    /// Waits until no copy touches memory any more. Their completions are reported at the next poll.
    void wait() noexcept;
    /// For a failed neighbour: completes all copies in flight, and closes its IPC handles.
    void purge(const Remote& remote, const ferry_btl_upcalls& upcalls);

private:
    struct Copy {
        /// Releases the peer's memory if the copy has finished. Returns FERRY_POSTED while it runs.
        ferry_status release_if_done(bool waits) noexcept;

        kit::DeviceCopy running;
        void* token = nullptr;
        IpcCache::Use import;
        std::optional<DeviceAccess> access;
        std::string reason;
    };

    void sweep() noexcept;

    static constexpr std::size_t max_copies = 400;

    std::size_t count_ = 0;
    kit::Scope scope_;
    IpcCache& ipc_cache_;
    kit::ServiceThread& service_thread_;
    bool has_sweep_task_ = false;
    std::mutex mutex_;
    std::deque<Copy> copies_;  // the oldest first
};

}  // namespace ferry::smcuda
