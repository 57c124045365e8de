#include "base/transfer.hpp"

#include "base/links.hpp"

namespace ferry::base {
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
    throw support::error(FERRY_ERR_OUT_OF_BOUNDS, "{} blocks with a stride of {} reach beyond any memory", count,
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

ferry_status explain(ferry_status status, Transfer::Kind kind, const Link& link, const ferry_btl_key& key,
                     std::uint64_t offset, std::uint64_t size) noexcept {
    support::guard([&] {
        constexpr std::array names{"put", "get", "atomic"};
        constexpr std::array rights{"write", "read", "atomic"};
        const auto index = static_cast<std::size_t>(kind);
        std::string reason = support::last_error();
        if (index >= names.size()) {
            support::fail(status, "cannot flush {}: {}", describe(link.peer), reason);
            return;
        }
        if (status == FERRY_ERR_BAD_KEY) {
            reason = "its key names no live region; the region was deregistered, or the key is damaged";
        } else if (status == FERRY_ERR_OUT_OF_BOUNDS) {
            reason = fmt::format("it lies outside the region, whose key says {} bytes", key.size);
        } else if (kind == Transfer::Kind::atomic && key.memory_kind == FERRY_MEMORY_DEVICE) {
            reason = "the region is a device's memory, which takes no atomics";
        } else if (status == FERRY_ERR_ACCESS) {
            reason = fmt::format("the region does not grant {} access", rights.at(index));
        }
        support::fail(status, "the {} of {} bytes at offset {} of a region of rank {} failed: {}", names.at(index),
                      size, offset, link.peer.rank, reason);
    });
    return status;
}

ferry_status refuse_device_memory() noexcept {
    return support::fail(FERRY_ERR_UNSUPPORTED,
                         "the data of this message lies on a device, or the driver cannot say where; send it as a Long "
                         "or a tagged message");
}

}  // namespace ferry::base
