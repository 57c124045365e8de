#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include <ferry/ferry.h>
#include <ferry/kit/blocks.hpp>

#include "memory/accelerators.hpp"
#include "support/copy.hpp"

namespace ferry::device {

using Segments = std::span<const ferry_segment>;

/// A caller's memory, in one segment or many, addressed as one run of bytes.
class Buffer {
public:
    Buffer() = default;
    /// `device` is null for host memory.
    Buffer(std::span<std::byte> memory, ferry_device* device)
        : start_{memory.data()}, size_{memory.size()}, device_{device} {}

    /// Blocks of `bytes` in all, of which the first is at `first`.
    Buffer(std::byte* first, kit::Blocks blocks, std::uint64_t bytes, ferry_device* device)
        : start_{first}, size_{bytes}, device_{device} {
        if (bytes != blocks.size) {
            runs_.push_back({first, blocks, 0, bytes, device});
            segments_ = bytes / blocks.size;
        }
    }

    /// Throws if the segments cannot be memory.
    void set(Segments segments, memory::DeviceFinder& finder) {
        if (segments.size() != 1 || finder.may_find() || !set_on_host(segments[0])) [[unlikely]] {
            set_slowly(segments, finder);
        }
    }

    /// False if the segment cannot be memory.
    [[gnu::always_inline]] bool set_on_host(ferry_segment segment) noexcept {
        start_ = static_cast<std::byte*>(segment.data);
        size_ = segment.size;
        device_ = nullptr;
        runs_.clear();
        return (segment.data != nullptr || segment.size == 0) && segment.size <= PTRDIFF_MAX;
    }

    [[nodiscard]] std::uint64_t size() const { return size_; }
    /// The device of one of its segments; null if all are on the host. read() and write() are only for that case.
    [[nodiscard]] ferry_device* device() const { return device_; }
    [[nodiscard]] bool contiguous() const { return runs_.empty(); }
    [[nodiscard]] std::uint64_t mean_segment() const { return contiguous() ? size_ : size_ / segments_; }
    /// For a contiguous buffer.
    [[nodiscard]] std::span<std::byte> whole() const { return {start_, size_}; }

    /// One segment on the host, or on a device as many as one 2-D copy takes.
    struct Part {
        [[nodiscard]] std::uint64_t size() const { return count * first.size(); }

        std::span<std::byte> first;
        ferry_device* device;
        std::uint64_t count = 1;
        std::uint64_t stride = 0;
    };

    /// Calls visit(part) for the parts of a range, until one returns false.
    template <class Visit>
    void for_each(std::uint64_t from, std::uint64_t to, Visit visit) const {
        if (contiguous() && from < to) {
            visit(Part{{start_ + from, to - from}, device_});
            return;
        }
        for (const Run* run = run_at(from); from < to; run += from == run->end ? 1 : 0) {
            const std::span<std::byte> segment = run->segment_from(from);
            const std::uint64_t left = std::min(to, run->end) - from;
            const bool has_rows = run->device != nullptr && segment.size() == run->blocks.size && left > segment.size();
            const Part part{segment.first(std::min(left, segment.size())), run->device,
                            has_rows ? left / segment.size() : 1, run->blocks.stride};
            if (!visit(part)) {
                return;
            }
            from += part.size();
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
    /// Segments of one size, at equal distances.
    struct Run {
        /// The rest of the segment that holds an offset of the buffer.
        [[nodiscard]] std::span<std::byte> segment_from(std::uint64_t offset) const {
            const std::uint64_t within = (offset - start) % blocks.size;
            return {first + static_cast<std::ptrdiff_t>((offset - start) / blocks.size * blocks.stride + within),
                    blocks.size - within};
        }

        std::byte* first;
        kit::Blocks blocks;
        std::uint64_t start;  // its offsets in the buffer
        std::uint64_t end;
        ferry_device* device;
    };

    [[nodiscard]] const Run* run_at(std::uint64_t offset) const {
        return std::to_address(std::ranges::upper_bound(runs_, offset, {}, &Run::end));
    }
    template <class Copy>
    void copy_by_runs(std::uint64_t from, std::uint64_t to, Copy copy) const;

    void set_slowly(Segments segments, memory::DeviceFinder& finder);
    void write_slowly(std::uint64_t from, std::span<const std::byte> data) const;

    std::byte* start_ = nullptr;
    std::uint64_t size_ = 0;
    ferry_device* device_ = nullptr;
    std::vector<Run> runs_;     // empty if there is only one segment
    std::size_t segments_ = 0;  // in those
};

}  // namespace ferry::device
