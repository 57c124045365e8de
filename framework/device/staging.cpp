#include "device/staging.hpp"

#include <algorithm>
#include <bit>

#include "support/copy.hpp"

namespace ferry::base {
namespace {

// A message cannot be refused, so beyond these its handler waits for the device.
constexpr std::size_t most_running = 256;
constexpr std::size_t most_bytes_uploading = std::size_t{8} << 20U;

}  // namespace

DeviceCopier::~DeviceCopier() {
    while (settle_oldest(true)) {
    }
    for (const Slab& slab : pinned_slabs_) {
        accelerators_.find()->operations->unpin(slab.device, slab.memory);
    }
}

DeviceCopier::Pinned DeviceCopier::take(ferry_device* device, std::size_t size) {
    const auto size_class =
        static_cast<std::size_t>(std::bit_width((std::max(size, std::size_t{1}) - 1) / smallest_pinned));
    std::vector<std::byte*>& spare = (device != nullptr ? spare_ : spare_unpinned_).at(size_class);
    if (device != nullptr && std::ranges::count(devices_seen_, device) == 0) {
        pin_again(device);
    }
    if (spare.empty()) {
        add_slab(device, smallest_pinned << size_class, spare);
    }
    Pinned block{spare.back(), {&spare}};
    spare.pop_back();
    return block;
}

void DeviceCopier::add_slab(ferry_device* device, std::size_t block_size, std::vector<std::byte*>& spare) {
    spare.reserve(spare.capacity() + largest_pinned / block_size);
    pinned_slabs_.reserve(pinned_slabs_.size() + 1);
    auto* const slab = static_cast<std::byte*>(heap_.allocate(largest_pinned, kit::page_size()));
    for (std::size_t offset = 0; offset < largest_pinned; offset += block_size) {
        spare.push_back(slab + offset);
    }
    const auto pin = device != nullptr ? accelerator().pin : nullptr;
    if (pin == nullptr) {
        return;
    }
    if (pin(device, slab, largest_pinned) == FERRY_DONE) {
        pinned_slabs_.push_back({device, slab});
    } else {
        log_.warn(
            fmt::format("device memory is staged slowly, through memory that could not be pinned ({}); see that "
                        "the host has memory to spare",
                        support::last_error()));
    }
}

// A new device may be an old one that was reset, and has let go of its pins. Memory that is still pinned is refused.
void DeviceCopier::pin_again(ferry_device* device) {
    devices_seen_.push_back(device);
    for (Slab& slab : pinned_slabs_) {
        if (accelerator().pin(device, slab.memory, largest_pinned) == FERRY_DONE) {
            slab.device = device;
        }
    }
}

void DeviceCopier::start(ferry_device* device, ferry_copy_direction direction, void* destination, const void* source,
                         std::size_t size, Continuation& next) {
    if (copies_.size() - settled_ >= most_running) {
        settle_oldest(true);
    }
    const kit::Accelerator& accelerator = accelerators_.require();
    Copy& copy = copies_.emplace_back(Copy{{}, &next});
    if (const ferry_status status = copy.running.start(accelerator, device, direction, destination, source, size);
        status < 0) {
        copies_.pop_back();
        support::check(status);
    }
    busy_ = scheduler_.due = true;
}

void DeviceCopier::upload(ferry_device* device, std::byte* destination, Bytes data, Continuation& next) {
    while (bytes_uploading_ > most_bytes_uploading) {
        settle_oldest(true);
    }
    Pinned source = take(device, data.size());
    support::copy(source.get(), data.data(), data.size());
    start(device, FERRY_COPY_TO_DEVICE, destination, source.get(), data.size(), next);
    copies_.back().source = std::move(source);
    bytes_uploading_ += copies_.back().source_size = data.size();
}

void DeviceCopier::download_now(ferry_device* device, std::byte* destination, Bytes source) {
    const Pinned pinned = take(device, std::min(source.size(), largest_pinned));
    for (std::size_t done = 0; done < source.size(); done += largest_pinned) {
        const std::size_t size = std::min(source.size() - done, largest_pinned);
        kit::DeviceCopy copy;
        copy.start(accelerators_.require(), device, FERRY_COPY_FROM_DEVICE, pinned.get(), &source[done], size);
        support::check(copy.wait());
        support::copy(destination + done, pinned.get(), size);
    }
}

// False if none has ended. It resumes nothing, so that anyone may call it.
bool DeviceCopier::settle_oldest(bool waits) noexcept {
    if (settled_ == copies_.size()) {
        return false;
    }
    Copy& copy = copies_[settled_];
    const ferry_status status = waits ? copy.running.wait() : copy.running.test();
    if (status == FERRY_POSTED) {
        return false;
    }
    if (status < 0) {
        support::guard([&] { copy.reason = support::last_error(); });
    }
    copy.source.reset();
    bytes_uploading_ -= copy.source_size;
    ++settled_;
    return true;
}

int DeviceCopier::poll() noexcept {
    int events = 0;
    // No more than there are now, since each may start another.
    for (std::size_t left = copies_.size(); left != 0 && (settled_ != 0 || settle_oldest(false)); --left, ++events) {
        Copy copy = std::move(copies_.front());
        copies_.pop_front();
        --settled_;
        busy_ = !copies_.empty();
        const ferry_status status = copy.running.test();
        if (status < 0) {
            support::set_last_error(copy.reason);
        }
        copy.next->resume(*copy.next, status);
    }
    return events;
}

void DeviceCopier::finish_all() noexcept {
    while (busy_) {
        settle_oldest(true);
        poll();
    }
}

void DeviceCopier::explain_staging(Endpoint& endpoint) const {
    if (!std::exchange(endpoint.staging_explained, true) && !endpoint.lane.config().shares_devices()) {
        log_.note(fmt::format("device memory is staged through the host for rank {}: {} reaches only host memory there",
                              endpoint.peer.rank, endpoint.lane.contact->module->name()));
    }
}

}  // namespace ferry::base
