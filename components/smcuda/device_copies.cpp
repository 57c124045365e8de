#include "device_copies.hpp"

namespace ferry::smcuda {

ferry_status DeviceCopies::start(Remote& remote, CrossMemory::Direction direction, std::uint64_t address,
                                 const ferry_btl_access& access) {
    if (count_ == most) {
        return FERRY_RETRY;
    }
    DeviceEntry entry{};
    if (const ferry_status status = remote.read_device_entry(*access.key, entry); status < 0) {
        return status;
    }
    const kit::Accelerator accelerator = scope_.accelerator();
    ferry_device_allocation local;
    if (const ferry_status status = accelerator.query(access.local, local); status < 0 || local.device == nullptr) {
        return status < 0 ? status : FERRY_ERR_UNSUPPORTED;
    }
    // The driver refuses a process its own handles, and it needs none.
    auto* there = reinterpret_cast<std::byte*>(address);
    Imports::Use import;
    if (!remote.process().is_self()) {
        import = imports_.open(*access.key, entry, local);
        if (!import) {
            return FERRY_ERR_UNSUPPORTED;
        }
        there = import->mapped + (address - entry.base);
    }

    const bool is_put = direction == CrossMemory::Direction::to_peer;
    Copy& copy = copies_.emplace_back(Copy{{}, access.token, std::move(import)});
    const ferry_status status =
        copy.running.start(accelerator, local.device, FERRY_COPY_BETWEEN_DEVICES, is_put ? there : access.local,
                           is_put ? access.local : there, access.size);
    if (status < 0) {
        copies_.pop_back();
    }
    count_ = copies_.size();
    return status;
}

int DeviceCopies::poll(const ferry_btl_upcalls& upcalls) noexcept {
    int events = 0;
    // No more than there are now, since each may start another.
    for (std::size_t left = count_; left != 0; --left, ++events) {
        Copy& oldest = copies_.front();
        const ferry_status status = oldest.running.test();
        if (status == FERRY_POSTED) {
            break;
        }
        if (!oldest.reason.empty()) {
            kit::fail(status, oldest.reason.c_str());
        }
        void* const token = oldest.token;
        copies_.pop_front();
        --count_;
        upcalls.completed(token, status);
    }
    return events;
}

void DeviceCopies::wait() noexcept {
    for (Copy& copy : copies_) {
        if (copy.running.wait() < 0 && copy.reason.empty()) {
            kit::guard([&] { copy.reason = kit::host().last_error(); });
        }
    }
}

void DeviceCopies::let_go_of(const Remote& remote, const ferry_btl_upcalls& upcalls) {
    wait();
    poll(upcalls);
    imports_.forget(remote.address().id);
}

}  // namespace ferry::smcuda
