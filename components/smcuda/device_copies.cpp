#include "device_copies.hpp"

namespace ferry::smcuda {

ferry_status DeviceCopies::start(Remote& remote, CrossMemory::Direction direction, std::uint64_t address,
                                 const ferry_btl_access& access, const ferry_btl_rows& rows, Accessor& accessor,
                                 RegionEntry& region) {
    if (count_ == max_copies) {
        return FERRY_RETRY;
    }
    if (!has_sweep_task_) {
        service_thread_.add(this, [this] {
            sweep();
            return kit::ServiceThread::usual_pause;
        });
        has_sweep_task_ = true;
    }
    DeviceEntry entry{};
    if (const ferry_status status = remote.read_device_entry(*access.key, entry); status < 0) {
        return status;
    }
    const kit::Accelerator accelerator = scope_.accelerator();
    ferry_device_allocation local;
    if (const ferry_status status = accelerator.recall(access.local, local); status < 0 || local.device == nullptr) {
        return status < 0 ? status : FERRY_ERR_UNSUPPORTED;
    }
    // A process cannot open its own IPC handles, and does not need to.
    auto* there = reinterpret_cast<std::byte*>(address);
    IpcCache::Use import;
    if (!remote.process().is_self()) {
        const ferry_status status = entry.has_handle != 0
                                        ? ipc_cache_.open(remote.process(), *access.key, entry, local, import)
                                        : FERRY_ERR_UNSUPPORTED;
        if (status < 0) {
            return status;
        }
        there = import->mapped + (address - entry.base);
    }

    const bool is_put = direction == CrossMemory::Direction::to_peer;
    const std::scoped_lock lock{mutex_};
    Copy& copy = copies_.emplace_back();
    copy.token = access.token;
    copy.import = std::move(import);
    copy.access.emplace(accessor, region);
    const ferry_status status = copy.running.start(
        accelerator, local.device, FERRY_COPY_BETWEEN_DEVICES, is_put ? there : access.local,
        is_put ? access.local : there, access.size,
        {rows.count, is_put ? rows.stride : rows.local_stride, is_put ? rows.local_stride : rows.stride});
    if (status < 0) {
        copies_.pop_back();
    }
    count_ = copies_.size();
    return status;
}

ferry_status DeviceCopies::Copy::release_if_done(bool waits) noexcept {
    const ferry_status status = waits ? running.wait() : running.test();
    if (status < 0 && access) {
        kit::guard([&] { reason = kit::host().last_error(); });
    }
    if (status != FERRY_POSTED) {
        access.reset();
        import.reset();
    }
    return status;
}

void DeviceCopies::sweep() noexcept {
    if (const std::unique_lock lock{mutex_, std::try_to_lock}; lock) {
        for (Copy& copy : copies_) {
            copy.release_if_done(false);
        }
    }
    ipc_cache_.close_unused();
}

int DeviceCopies::poll(const ferry_btl_upcalls& upcalls) noexcept {
    int events = 0;
    // Bounded by the current count, since each completion may start another copy.
    for (std::size_t left = count_; left != 0; --left, ++events) {
        std::unique_lock lock{mutex_};
        Copy& oldest = copies_.front();
        const ferry_status status = oldest.release_if_done(false);
        if (status == FERRY_POSTED) {
            break;
        }
        if (!oldest.reason.empty()) {
            kit::fail(status, oldest.reason.c_str());
        }
        void* const token = oldest.token;
        copies_.pop_front();
        --count_;
        lock.unlock();
        upcalls.completed(token, status);
    }
    return events;
}

void DeviceCopies::wait() noexcept {
    const std::scoped_lock lock{mutex_};
    for (Copy& copy : copies_) {
        copy.release_if_done(true);
    }
}

void DeviceCopies::purge(const Remote& remote, const ferry_btl_upcalls& upcalls) {
    wait();
    poll(upcalls);
    ipc_cache_.forget(remote.address().id);
}

}  // namespace ferry::smcuda
