#include "device/staging.hpp"

namespace ferry::device {
namespace {

// A packet cannot be refused, so beyond these limits its handler waits for the device.
constexpr std::size_t most_running = 256;
constexpr std::size_t most_packet_bytes = std::size_t{8} << 20U;

}  // namespace

Staging::~Staging() { wait_and_drop(0); }

// Makes the copies that `start` begins one operation.
template <class Start>
ferry_status Staging::start_batch(core::Continuation& next, Start start) {
    const std::size_t before = copies_.size();
    try {
        start();
    } catch (const std::exception&) {
        wait_and_drop(before);
        throw;
    }
    if (copies_.size() == before) {
        return FERRY_DONE;
    }
    copies_.back().next = &next;
    worker_.poll_later();
    return FERRY_POSTED;
}

void Staging::start_copy(ferry_device* device, ferry_copy_direction direction, std::byte* destination,
                         const std::byte* source, std::size_t size, ferry_copy_rows rows) {
    if (copies_.size() - retired_ >= most_running) {
        retire_oldest(true);
    }
    const kit::Accelerator& accelerator = worker_.resources.accelerators.require();
    support::check(
        copies_.emplace_back().running.start(accelerator, device, direction, destination, source, size, rows));
}

void Staging::start_copies(ferry_copy_direction direction, const Buffer& buffer, std::uint64_t offset,
                           std::span<std::byte> staged) {
    const bool is_upload = direction == FERRY_COPY_TO_DEVICE;
    buffer.for_each(offset, offset + staged.size(), [&](const Buffer::Part& part) {
        const std::size_t size = part.first.size();
        const auto [to, from] =
            is_upload ? std::pair{part.first.data(), staged.data()} : std::pair{staged.data(), part.first.data()};
        staged = staged.subspan(part.size());
        if (part.device == nullptr) {
            support::copy(to, from, size);
        } else {
            start_copy(part.device, direction, to, from, size,
                       {part.count, is_upload ? part.stride : size, is_upload ? size : part.stride});
        }
        return true;
    });
}

ferry_status Staging::copy_on(ferry_device* device, std::byte* destination, const std::byte* source, std::size_t size,
                              core::Continuation& next) {
    return start_batch(next,
                       [&] { start_copy(device, FERRY_COPY_BETWEEN_DEVICES, destination, source, size, {1, 0, 0}); });
}

ferry_status Staging::download(const Buffer& source, std::uint64_t offset, std::span<std::byte> staged,
                               core::Continuation& next) {
    return start_batch(next, [&] { start_copies(FERRY_COPY_FROM_DEVICE, source, offset, staged); });
}

ferry_status Staging::upload(const Buffer& destination, std::uint64_t offset, std::span<std::byte> staged,
                             core::Continuation& next) {
    return start_batch(next, [&] { start_copies(FERRY_COPY_TO_DEVICE, destination, offset, staged); });
}

ferry_status Staging::upload_packet(const Buffer& destination, std::uint64_t offset, core::Bytes data,
                                    core::Continuation& next) {
    Chunk chunk;  // outlives the copies that an exception takes back
    return start_batch(next, [&] {
        for (std::size_t done = 0; done < data.size(); done += ChunkPool::largest) {
            while (packet_bytes_ > most_packet_bytes) {
                retire_oldest(true);
            }
            const std::size_t size = std::min(data.size() - done, ChunkPool::largest);
            chunk = take_chunk(destination.device(), size);
            support::copy(chunk.get(), &data[done], size);
            const std::size_t before = copies_.size();
            start_copies(FERRY_COPY_TO_DEVICE, destination, offset + done, {chunk.get(), size});
            if (copies_.size() != before) {
                copies_.back().packet = std::move(chunk);
                packet_bytes_ += copies_.back().packet_size = size;
            }
        }
    });
}

void Staging::copy_now(const Buffer& destination, const Buffer& source) {
    const auto finish = [this, before = copies_.size()] {
        if (const std::optional<Error> problem = wait_and_drop(before)) {
            throw Error{*problem};
        }
    };
    if (source.device() != nullptr && destination.device() != nullptr && source.contiguous() &&
        destination.contiguous()) {
        copy_on(destination.device(), destination.whole().data(), source.whole().data(), source.size(), core::no_op);
        finish();
        return;
    }
    const Chunk chunk = take_chunk(source.device() != nullptr ? source.device() : destination.device(),
                                   std::min(source.size(), ChunkPool::largest));
    for (std::uint64_t done = 0; done < source.size(); done += ChunkPool::largest) {
        const std::span staged{chunk.get(), std::min(source.size() - done, ChunkPool::largest)};
        download(source, done, staged, core::no_op);
        finish();
        upload(destination, done, staged, core::no_op);
        finish();
    }
}

// Waits for all but the `kept` oldest copies and forgets them. Gives their first error.
std::optional<Error> Staging::wait_and_drop(std::size_t kept) {
    std::optional<Error> problem;
    while (copies_.size() > kept) {
        while (retire_oldest(true)) {
        }
        if (const ferry_status status = copies_.back().running.test(); status < 0) {
            support::guard([&] { problem.emplace(status, copies_.back().reason); });
        }
        copies_.pop_back();
        --retired_;
    }
    return problem;
}

// False if no copy has ended. It resumes nothing, so it may run anywhere.
bool Staging::retire_oldest(bool waits) noexcept {
    if (retired_ == copies_.size()) {
        return false;
    }
    Copy& copy = copies_[retired_];
    const ferry_status status = waits ? copy.running.wait() : copy.running.test();
    if (status == FERRY_POSTED) {
        return false;
    }
    if (status < 0) {
        support::guard([&] { copy.reason = support::last_error(); });
    }
    copy.packet.reset();
    packet_bytes_ -= copy.packet_size;
    ++retired_;
    return true;
}

int Staging::poll() noexcept {
    int events = 0;
    // No more than there are now, since each continuation may start another.
    for (std::size_t left = copies_.size(); left != 0 && (retired_ != 0 || retire_oldest(false)); --left, ++events) {
        Copy copy = std::move(copies_.front());
        copies_.pop_front();
        --retired_;
        if (status_ >= 0) {
            status_ = copy.running.test();
            reason_ = std::move(copy.reason);
        }
        if (copy.next != nullptr) {
            if (status_ < 0) {
                support::set_last_error(reason_);
            }
            copy.next->resume(*copy.next, std::exchange(status_, FERRY_DONE));
        }
    }
    if (!copies_.empty()) {
        worker_.poll_later();
    }
    return events;
}

void Staging::reset() {
    while (!copies_.empty()) {
        retire_oldest(true);
        poll();
    }
}

void Staging::log_why_staged(const core::Endpoint& endpoint) {
    if (!endpoint.lane.config().shares_devices() && explained_.insert(&endpoint).second) {
        worker_.resources.log.note(
            fmt::format("for rank {}, device memory is {}", endpoint.peer.rank,
                        wireup::describe_device_path(endpoint.lane.module(), endpoint.lane.config())));
    }
}

}  // namespace ferry::device
