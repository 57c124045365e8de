#include "rma/block_cursor.hpp"

#include <algorithm>
#include <span>
#include <utility>

#include "support/error.hpp"

namespace ferry::rma {
namespace {

void widen(BlockCursor::Extent& extent, std::uint64_t count, std::int64_t stride) {
    std::int64_t reach = 0;
    std::uint64_t& side = stride < 0 ? extent.before : extent.after;
    if (!__builtin_mul_overflow(count - 1, stride, &reach)) {
        const auto distance = static_cast<std::uint64_t>(reach);
        if (!__builtin_add_overflow(side, reach < 0 ? -distance : distance, &side) && side <= INT64_MAX) {
            return;
        }
    }
    throw support::error(FERRY_ERR_OUT_OF_BOUNDS, "{} blocks with a stride of {} exceed the address space", count,
                         stride);
}

}  // namespace

void BlockCursor::set(const ferry_shape& shape) {
    dimensions_.clear();
    block_size_ = shape.block_size;
    local_ = remote_ = {0, block_size_};
    for (const ferry_stride& stride : std::span{shape.strides, shape.dimensions}) {
        widen(local_, stride.count, stride.local);
        widen(remote_, stride.count, stride.remote);
        const bool contiguous =
            dimensions_.empty() && stride.local == stride.remote && std::cmp_equal(stride.local, block_size_);
        if (contiguous) {
            block_size_ *= stride.count;
        } else if (stride.count > 1) {
            dimensions_.push_back({stride, 0});
        }
    }
    // Blocks are packed along the innermost dimension, so that should be the longest.
    if (strided()) {
        std::swap(dimensions_.front(),
                  *std::ranges::max_element(dimensions_, {}, [](const Dimension& each) { return each.stride.count; }));
    }
}

void BlockCursor::skip(std::uint64_t count, std::uint64_t& offset, std::byte*& local) {
    auto& [stride, index] = dimensions_.front();
    index += count;
    offset += count * static_cast<std::uint64_t>(stride.remote);
    local += static_cast<std::int64_t>(count) * stride.local;
}

bool BlockCursor::advance(std::uint64_t& offset, std::byte*& local) {
    for (auto& [stride, index] : dimensions_) {
        const bool wraps = ++index == stride.count;
        const std::int64_t steps = wraps ? 1 - static_cast<std::int64_t>(index) : 1;
        offset += static_cast<std::uint64_t>(steps * stride.remote);
        local += steps * stride.local;
        if (!wraps) {
            return true;
        }
        index = 0;
    }
    return false;
}

void BlockCursor::rewind() {
    for (Dimension& dimension : dimensions_) {
        dimension.index = 0;
    }
}

}  // namespace ferry::rma
