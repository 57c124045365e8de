// An LRU cache of the neighbours' device allocations that this process has opened by CUDA IPC.
//
// There is no handshake. The owner publishes each allocation's handle, id and device with its region, and the initiator
// of a copy decides alone whether to open it. So no messages can cross, arrive early or go unanswered.
#pragma once

#include <chrono>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <set>

#include <ferry/kit/accelerator.hpp>
#include <ferry/kit/plugin.hpp>

#include "peer_process.hpp"

namespace ferry::smcuda {

/// Thread-safe.
class IpcCache {
public:
    struct Limits {
        std::size_t handles;
        std::uint64_t bytes;
        bool same_device;
    };

    struct Import {
        std::uint64_t owner;
        ferry_device* device;  // the local device that opened it
        std::uint64_t id;
        std::uint64_t base;  // in the owner
        std::uint64_t size;
        std::byte* mapped = nullptr;                   // null if the open failed; failures are cached too
        ferry_status refusal = FERRY_ERR_UNREACHABLE;  // what a put or get returns then
        std::size_t users = 0;
        std::size_t uses_until_retry = 0;  // after a transient failure
        bool stale = false;
        std::chrono::steady_clock::time_point last_used{};
    };

    struct Release {
        IpcCache* ipc_cache;
        void operator()(Import* import) const { ipc_cache->release(*import); }
    };
    /// Keeps an allocation open.
    using Use = std::unique_ptr<Import, Release>;

    IpcCache(kit::Scope scope, const Limits& limits) : scope_{scope}, limits_{limits} {}
    IpcCache(const IpcCache&) = delete;
    IpcCache& operator=(const IpcCache&) = delete;
    ~IpcCache();

    /// The entry must have a handle. If the allocation cannot be reached from the device of `local`, this logs the
    /// reason once, and returns what a put or get should.
    ferry_status open(const PeerProcess& owner, const ferry_btl_key& key, const DeviceEntry& entry,
                      const ferry_device_allocation& local, Use& use);
    /// Closes a failed neighbour's allocations; the driver cannot free them while they are open here.
    void forget(std::uint64_t owner);
    /// Closes allocations that have been idle for a second. Their owners may have freed them, and need the memory back.
    void close_unused() noexcept;

private:
    using Name = std::tuple<std::uint64_t, ferry_device*, std::uint64_t>;

    ferry_status map(Import& import, const PeerProcess& owner, const DeviceEntry& entry);
    void make_room(std::uint64_t bytes);
    /// Closes the idle allocations of every context in this process, since the driver counts them together. Returns
    /// whether there were any.
    bool close_idle_everywhere();
    void explain(std::uint32_t rank, const std::string& reason, bool is_expected);
    void release(Import& import) noexcept;
    template <class Condition>
    void close_idle(Condition condition) noexcept;
    [[nodiscard]] bool exceeds_limits(std::uint64_t more_bytes) const {
        return by_use_.size() > limits_.handles || bytes_ + more_bytes > limits_.bytes;
    }

    kit::Scope scope_;
    Limits limits_;
    std::mutex mutex_;
    kit::Accelerator accelerator_;
    std::list<Import> by_use_;  // the least recent first
    std::map<Name, std::list<Import>::iterator> by_name_;
    std::uint64_t bytes_ = 0;  // of the GPUs' memory that the open allocations hold
    std::size_t evictions_ = 0;
    std::set<std::string> explained_;
};

}  // namespace ferry::smcuda
