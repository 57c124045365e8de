#include "device/buffer.hpp"

#include <ferry/kit/plugin.hpp>
#include <ferry/kit/posix.hpp>

#include "support/error.hpp"

namespace ferry::device {
namespace {

std::uint64_t distance(const void* from, const void* to) {
    return reinterpret_cast<std::uintptr_t>(to) - reinterpret_cast<std::uintptr_t>(from);
}

// How many segments at the front have the size of the first, and lie at equal distances.
std::size_t length_of_run(Segments segments) {
    const std::uint64_t stride = segments.size() > 1 ? distance(segments[0].data, segments[1].data) : 0;
    std::size_t count = 1;
    while (count < segments.size() && segments[count].size == segments[0].size && segments[count].data != nullptr &&
           distance(segments[count - 1].data, segments[count].data) == stride) {
        ++count;
    }
    return count;
}

// Lowers `count` to the segments at the front that lie in the same memory as the first, and returns its device. It asks
// the driver only about what lies outside `known`, which it keeps up to date.
ferry_device* locate_run(Segments segments, std::size_t& count, memory::DeviceFinder& finder,
                         ferry_device_allocation& known) {
    const auto bytes = [&](std::size_t index) { return kit::bytes_at(segments[index].data, segments[index].size); };
    const auto is_known = [&](std::size_t index) {
        return known.device != nullptr && kit::covers(known, segments[index].data, segments[index].size);
    };
    if (!is_known(0)) {
        known = finder.allocation_of(bytes(0));
    }
    if (known.device == nullptr) {
        // A page belongs to the host or to one device.
        const auto page = [&](std::size_t index) { return distance(nullptr, segments[index].data) / kit::page_size(); };
        std::size_t within = 1;
        while (within < count && (page(within) == page(within - 1) || finder.device_of(bytes(within)) == nullptr)) {
            ++within;
        }
        count = within;
        return nullptr;
    }
    std::size_t within = 1;
    while (within < count && is_known(within)) {
        ++within;
    }
    count = within;
    return known.device;
}

}  // namespace

void Buffer::set_slowly(Segments segments, memory::DeviceFinder& finder) {
    device_ = nullptr;
    size_ = segments_ = 0;
    runs_.clear();
    ferry_device_allocation known{};
    for (std::size_t count = 1; !segments.empty(); segments = segments.subspan(count)) {
        const auto [data, size] = segments.front();
        count = length_of_run(segments);
        if (size == 0) {
            continue;
        }
        if (data == nullptr || size > (PTRDIFF_MAX - size_) / count) {
            throw support::error(FERRY_ERR_ARGUMENT, "a buffer of {} bytes is {}", size,
                                 data == nullptr ? "NULL" : "larger than the address space");
        }
        auto* const memory = static_cast<std::byte*>(data);
        ferry_device* const device = finder.may_find() ? locate_run(segments, count, finder, known) : nullptr;
        Run run{
            memory, {size, count > 1 ? distance(data, segments[1].data) : size}, size_, size_ + count * size, device};
        device_ = run.device != nullptr ? run.device : device_;
        // Adjacent segments on the host are merged.
        if (run.blocks.stride == size) {
            if (const Run* const last = runs_.empty() || device_ != nullptr ? nullptr : &runs_.back();
                last != nullptr && last->end - last->start == last->blocks.size &&
                last->first + last->blocks.size == memory) {
                run.first = last->first;
                run.start = last->start;
                runs_.pop_back();
                --segments_;
            }
            run.blocks = {run.end - run.start, run.end - run.start};
        }
        runs_.push_back(run);
        segments_ += (run.end - run.start) / run.blocks.size;
        size_ = run.end;
    }
    start_ = runs_.empty() ? nullptr : runs_.front().first;
    if (segments_ == 1) {
        runs_.clear();
    }
}

// Calls copy(memory, blocks, offset, size) for as many whole segments at once as it can, and for parts of segments.
template <class Copy>
void Buffer::copy_by_runs(std::uint64_t from, std::uint64_t to, Copy copy) const {
    for (const Run* run = run_at(from); from < to; run += from == run->end ? 1 : 0) {
        const std::span<std::byte> segment = run->segment_from(from);
        const std::uint64_t left = std::min(to, run->end) - from;
        const bool is_whole = segment.size() == run->blocks.size && left >= segment.size();
        const std::uint64_t size = is_whole ? left - left % segment.size() : std::min(left, segment.size());
        copy(segment.data(), is_whole ? run->blocks : kit::Blocks{size, size}, from, size);
        from += size;
    }
}

void Buffer::read(std::uint64_t from, std::span<std::byte> into) const {
    if (contiguous()) {
        support::copy(into.data(), start_ + from, into.size());
        return;
    }
    copy_by_runs(from, from + into.size(),
                 [&](const std::byte* memory, kit::Blocks blocks, std::uint64_t offset, std::uint64_t size) {
                     size == blocks.size ? support::copy(&into[offset - from], memory, size)
                                         : kit::pack(&into[offset - from], memory, blocks, size);
                 });
}

void Buffer::write_slowly(std::uint64_t from, std::span<const std::byte> data) const {
    const std::uint64_t to = std::min(from + data.size(), size_);
    if (contiguous()) {
        support::copy(start_ + std::min(from, to), data.data(), to - std::min(from, to));
        return;
    }
    copy_by_runs(from, to, [&](std::byte* memory, kit::Blocks blocks, std::uint64_t offset, std::uint64_t size) {
        size == blocks.size ? support::copy(memory, &data[offset - from], size)
                            : kit::unpack(memory, blocks, &data[offset - from], size);
    });
}

}  // namespace ferry::device
