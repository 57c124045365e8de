#include "am/frame.hpp"

#include "support/copy.hpp"

namespace ferry::am {

using core::Bytes;
using core::require;
using core::take;

void Frame::write(std::byte* room, const ferry_am& am) const {
    if (arguments != 0) {
        std::memset(room + arguments_size() - 8, 0, 8);
        kit::copy_short(room, am.arguments, arguments * sizeof *am.arguments);
    }
    if (is_long()) {
        const ferry_btl_key& key = memory::btl_key_of(*am.key);
        new (room + arguments_size()) Destination{key.stamp, am.offset, key.slot};
    }
    if (shape == Shape::rdma_long) {
        new (room + arguments_size() + sizeof(Destination)) std::uint64_t{am.size};
    }
}

ferry_status unframe(const core::Endpoint& endpoint, core::Header header, ferry_message& message) {
    const memory::Regions& regions = endpoint.worker.resources.regions;
    const Frame frame = Frame::from_bits(header.frame());
    require(frame.arguments <= FERRY_MAX_ARGUMENTS && message.size >= frame.size());
    message.arguments = static_cast<const std::uint32_t*>(message.data);
    message.argument_count = frame.arguments;
    Bytes rest = Bytes{static_cast<const std::byte*>(message.data), message.size}.subspan(frame.arguments_size());
    if (!frame.is_long()) {
        message.category = frame.shape == Frame::Shape::medium ? FERRY_MEDIUM : FERRY_SHORT;
        message.data = rest.data();
        message.size = rest.size();
        return FERRY_DONE;
    }

    const auto destination = take<Frame::Destination>(rest);
    const bool packed = frame.shape == Frame::Shape::packed_long;
    const std::uint64_t size = packed ? rest.size() : take<std::uint64_t>(rest);
    const memory::RegionInUse in_use{regions.hazards_of(endpoint.worker.index), destination.stamp};
    void* place = nullptr;
    const auto slot = static_cast<std::uint32_t>(destination.slot);
    const ferry_status status =
        regions.resolve(slot, destination.stamp, destination.offset, size, FERRY_ACCESS_WRITE, place);
    if (status < 0) [[unlikely]] {
        ferry_device* const device = packed ? nullptr
                                            : regions.resolve_on_device(slot, destination.stamp, destination.offset,
                                                                        size, FERRY_ACCESS_WRITE, place);
        if (device == nullptr) {
            return support::fail(status, "{} sent a Long of {} bytes that fits no registered region here: {}",
                                 core::describe(endpoint.peer), size, support::status_name(status));
        }
        if (endpoint.lane.config().has_gpudirect()) {
            endpoint.worker.resources.accelerators.flush_writes(device);
        }
    }
    if (packed) {
        support::copy(place, rest.data(), size);
    }
    core::LongCounters& received = endpoint.lane.counters->longs_received;
    (packed ? received.packed : received.rdma).add(size);
    message.category = FERRY_LONG;
    message.data = place;
    message.size = size;
    return FERRY_DONE;
}

}  // namespace ferry::am
