#include "device/buffer.hpp"

#include "support/error.hpp"

namespace ferry::device {

void Buffer::set_slowly(Segments segments, memory::DeviceFinder& finder) {
    start_ = nullptr;
    size_ = 0;
    segments_.clear();
    for (const auto [data, size] : segments) {
        if (size == 0) {
            continue;
        }
        if (data == nullptr || size > PTRDIFF_MAX - size_) {
            throw support::error(FERRY_ERR_ARGUMENT, "a buffer of {} bytes is {}", size,
                                 data == nullptr ? "NULL" : "larger than any memory");
        }
        auto* const memory = static_cast<std::byte*>(data);
        ferry_device* const device = finder.device_of({memory, size});
        device_ = device != nullptr ? device : device_;
        // Adjacent segments are merged, but not on a device, where they may be different allocations.
        if (segments_.empty()) {
            start_ = memory;
        } else if (segments_.back().memory_end == memory && device_ == nullptr) {
            segments_.pop_back();
        }
        size_ += size;
        segments_.push_back({memory + size, size_, device});
    }
    if (segments_.size() == 1) {
        segments_.clear();
    }
}

void Buffer::read(std::uint64_t from, std::span<std::byte> into) const {
    for_each(from, from + into.size(), [&](std::span<std::byte> part, ferry_device*) {
        support::copy(into.data(), part.data(), part.size());
        into = into.subspan(part.size());
        return true;
    });
}

void Buffer::write_slowly(std::uint64_t from, std::span<const std::byte> data) const {
    for_each(from, std::min(from + data.size(), size_), [&](std::span<std::byte> part, ferry_device*) {
        support::copy(part.data(), data.data(), part.size());
        data = data.subspan(part.size());
        return true;
    });
}

}  // namespace ferry::device
