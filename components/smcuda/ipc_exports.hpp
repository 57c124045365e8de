#pragma once

#include <chrono>
#include <map>
#include <mutex>

#include <ferry/kit/plugin.hpp>
#include <ferry/kit/service_thread.hpp>

#include "layout.hpp"

namespace ferry::smcuda {

/// The IPC handles of the device allocations in which this context has regions. Thread-safe.
///
/// A handle may own a descriptor, which keeps the GPU's memory allocated. So it is dropped a second after its last
/// region, and sooner if there are many, since they count against the program's limit.
class IpcExports {
public:
    IpcExports(kit::Scope scope, kit::ServiceThread& service_thread) : scope_{scope}, service_thread_{service_thread} {}
    IpcExports(const IpcExports&) = delete;
    IpcExports& operator=(const IpcExports&) = delete;
    ~IpcExports() { service_thread_.remove(this); }

    /// The entry has no handle if the allocation has none, or the region spans several.
    DeviceEntry add(const ferry_btl_key& key);
    void remove(const ferry_btl_key& key) noexcept;

private:
    struct Export {
        std::optional<ferry_ipc_handle> handle;
        kit::Descriptor descriptor;
        std::size_t regions = 0;
        std::chrono::steady_clock::time_point last_used{};
    };

    static constexpr std::size_t most_idle_descriptors = 64;

    void drop_unused() noexcept;

    kit::Scope scope_;
    kit::ServiceThread& service_thread_;
    std::once_flag has_task_;
    std::mutex mutex_;
    std::map<std::uint64_t, Export> by_id_;
    std::map<std::uint64_t, Export*> by_stamp_;
    std::size_t descriptors_made_ = 0;
};

}  // namespace ferry::smcuda
