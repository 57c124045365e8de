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
    /// `sweeper` lets go of what the worker leaves behind while it computes: finished copies, which a region's owner
    /// may be waiting for, and idle imports.
    DeviceCopies(kit::Scope scope, IpcCache& ipc_cache, kit::ServiceThread& service_thread)
        : scope_{scope}, ipc_cache_{ipc_cache}, service_thread_{service_thread} {}
    DeviceCopies(const DeviceCopies&) = delete;
    DeviceCopies& operator=(const DeviceCopies&) = delete;
    ~DeviceCopies() {
        service_thread_.remove(this);
        wait();
    }

    /// `address` is in the owner, and has been checked. Answers as a put or get does.
    ferry_status start(Remote& remote, CrossMemory::Direction direction, std::uint64_t address,
                       const ferry_btl_access& access, Accessor& accessor, RegionEntry& region);

    [[nodiscard]] bool empty() const { return count_ == 0; }
    int poll(const ferry_btl_upcalls& upcalls) noexcept;
    /// Returns when none of them touches memory any more. They complete at the next poll.
    void wait() noexcept;
    /// For a neighbour that has ended: completes all that are under way, and closes its allocations.
    void purge(const Remote& remote, const ferry_btl_upcalls& upcalls);

private:
    struct Copy {
        /// Lets go of the peer's memory once it has ended. FERRY_POSTED until then.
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
