#include "ipc_exports.hpp"

namespace ferry::smcuda {

DeviceEntry IpcExports::add(const ferry_btl_key& key) {
    const kit::Accelerator accelerator = scope_.accelerator();
    const void* const memory = reinterpret_cast<void*>(key.address);
    ferry_device_allocation allocation;
    if (const ferry_status status = accelerator.recall(memory, allocation); status < 0) {
        throw Error{status, kit::host().last_error()};
    }
    DeviceEntry entry{
        allocation.id, reinterpret_cast<std::uintptr_t>(allocation.base), allocation.size, allocation.uuid, 0, {}};
    if (!kit::covers(allocation, memory, key.size) || (allocation.flags & FERRY_ALLOCATION_PRIVATE) != 0 ||
        accelerator.operations->export_handle == nullptr) {
        return entry;
    }
    std::call_once(has_task_, [this] {
        service_thread_.add(this, [this] {
            drop_unused();
            return kit::ServiceThread::usual_pause;
        });
    });
    const std::scoped_lock lock{mutex_};
    const auto [place, is_new] = by_id_.try_emplace(allocation.id);
    Export& known = place->second;
    if (ferry_ipc_handle handle{{}, 0, -1}; is_new) {
        if (accelerator.operations->export_handle(allocation.device, allocation.base, &handle) == FERRY_DONE) {
            known.descriptor = kit::Descriptor{handle.descriptor};
            handle.descriptor = known.descriptor.get();
            known.handle = handle;
        } else {
            scope_.note(std::string{"a device allocation has no IPC handle: "} + kit::host().last_error());
        }
    }
    by_stamp_.emplace(key.stamp, &known);
    ++known.regions;
    if (is_new && known.descriptor.get() >= 0 && ++descriptors_made_ % most_idle_descriptors == 0) {
        std::erase_if(by_id_,
                      [](const auto& each) { return each.second.regions == 0 && each.second.descriptor.get() >= 0; });
    }
    entry.has_handle = known.handle ? 1 : 0;
    entry.handle = known.handle.value_or(ferry_ipc_handle{});
    return entry;
}

void IpcExports::remove(const ferry_btl_key& key) noexcept {
    const std::scoped_lock lock{mutex_};
    if (const auto ending = by_stamp_.extract(key.stamp)) {
        --ending.mapped()->regions;
        ending.mapped()->last_used = std::chrono::steady_clock::now();
    }
}

void IpcExports::drop_unused() noexcept {
    const std::scoped_lock lock{mutex_};
    const auto long_ago = std::chrono::steady_clock::now() - std::chrono::seconds{1};
    std::erase_if(by_id_,
                  [&](const auto& each) { return each.second.regions == 0 && each.second.last_used < long_ago; });
}

}  // namespace ferry::smcuda
