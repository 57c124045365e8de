#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include <ferry/ferry.h>

#include "memory/accelerators.hpp"
#include "support/copy.hpp"

namespace ferry::protocol {

using Segments = std::span<const ferry_segment>;

/// A caller's memory, in one stretch or many, addressed as one run of bytes.
class Buffer {
public:
    /// Throws if the segments cannot be memory.
    void set(Segments segments, memory::DeviceFinder& finder) {
        device_ = nullptr;
        if (segments.size() == 1 && segments[0].data != nullptr && segments[0].size <= PTRDIFF_MAX &&
            !finder.may_find()) [[likely]] {
            start_ = static_cast<std::byte*>(segments[0].data);
            size_ = segments[0].size;
            stretches_.clear();
        } else {
            set_slowly(segments, finder);
        }
    }

    [[nodiscard]] std::uint64_t size() const { return size_; }
    /// Of one of its stretches, if any lies on a device. read() and write() are for a buffer that has none.
    [[nodiscard]] ferry_device* device() const { return device_; }
    [[nodiscard]] bool contiguous() const { return stretches_.empty(); }
    [[nodiscard]] std::uint64_t mean_stretch() const { return contiguous() ? size_ : size_ / stretches_.size(); }
    /// Of one that is contiguous.
    [[nodiscard]] std::span<std::byte> whole() const { return {start_, size_}; }

    /// Calls visit(stretch) for each within a range, until one answers false.
    template <class Visit>
    void for_each(std::uint64_t from, std::uint64_t to, Visit visit) const {
        if (contiguous() && from < to) {
            visit(std::span{start_ + from, to - from});
            return;
        }
        for (auto stretch = std::ranges::upper_bound(stretches_, from, {}, &Stretch::end); from < to; ++stretch) {
            const std::uint64_t end = std::min(to, stretch->end);
            if (!visit(std::span{stretch->memory_end - (stretch->end - from), end - from})) {
                return;
            }
            from = end;
        }
    }

    void read(std::uint64_t from, std::span<std::byte> into) const;

    /// What lies beyond the end is dropped.
    [[gnu::always_inline]] void write(std::uint64_t from, std::span<const std::byte> data) const {
        if (contiguous() && from + data.size() <= size_) [[likely]] {
            support::copy(start_ + from, data.data(), data.size());
        } else {
            write_slowly(from, data);
        }
    }

private:
    struct Stretch {
        std::byte* memory_end;
        std::uint64_t end;
    };

    void set_slowly(Segments segments, memory::DeviceFinder& finder);
    void write_slowly(std::uint64_t from, std::span<const std::byte> data) const;

    std::byte* start_ = nullptr;
    std::uint64_t size_ = 0;
    ferry_device* device_ = nullptr;
    std::vector<Stretch> stretches_;  // none if there is only one
};

}  // namespace ferry::protocol
