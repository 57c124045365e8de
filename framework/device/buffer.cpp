#include "device/buffer.hpp"

#include "support/error.hpp"

namespace ferry::protocol {

void Buffer::set_slowly(Segments segments, memory::DeviceFinder& finder) {
    start_ = nullptr;
    size_ = 0;
    stretches_.clear();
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
        // On a device, neighbours may be different allocations.
        if (stretches_.empty()) {
            start_ = memory;
        } else if (stretches_.back().memory_end == memory && device_ == nullptr) {
            stretches_.pop_back();
        }
        size_ += size;
        stretches_.push_back({memory + size, size_});
    }
    if (stretches_.size() == 1) {
        stretches_.clear();
    }
}

void Buffer::read(std::uint64_t from, std::span<std::byte> into) const {
    for_each(from, from + into.size(), [&](std::span<std::byte> stretch) {
        support::copy(into.data(), stretch.data(), stretch.size());
        into = into.subspan(stretch.size());
        return true;
    });
}

void Buffer::write_slowly(std::uint64_t from, std::span<const std::byte> data) const {
    for_each(from, std::min(from + data.size(), size_), [&](std::span<std::byte> stretch) {
        support::copy(stretch.data(), data.data(), stretch.size());
        data = data.subspan(stretch.size());
        return true;
    });
}

}  // namespace ferry::protocol
