#include "core/counters.hpp"

#include <utility>

namespace ferry::core {

void Counters::visit(const char* component, const char* device,
                     const std::function<void(const ferry_counter&)>& visitor) const {
    // Some protocols stage every byte, so their staged bytes are not counted apart.
    const auto show = [&](const char* operation, const char* protocol, Counter counter, bool all_staged) {
        if (counter.count != 0 || counter.bytes != 0) {
            visitor({component, operation, protocol, counter.count, counter.bytes,
                     all_staged ? counter.bytes : counter.staged_bytes, device});
        }
    };
    const auto show_device = [&](const char* operation, const DeviceCounters& on_device) {
        for (std::size_t path = 0; path < on_device.by_path.size(); ++path) {
            show(operation, DeviceCounters::names.at(path), on_device.by_path.at(path),
                 static_cast<DevicePath>(path + 1) >= DevicePath::device_staged);
        }
    };
    for (const auto& [operation, messages] : {std::pair{"send", sent}, {"receive", received}}) {
        show(operation, "eager", messages.eager, true);
        show(operation, "streamed", messages.streamed, true);
    }
    for (const auto& [operation, moved] : {std::pair{"put", puts}, {"get", gets}, {"atomic", atomics}}) {
        show(operation, "native", moved.native, false);
        show(operation, "emulated", moved.emulated, false);
        show_device(operation, moved.device);
    }
    for (const auto& [operation, tagged] : {std::pair{"tag-send", tagged_sent}, {"tag-receive", tagged_received}}) {
        for (std::size_t each = 0; each < protocol_names.size(); ++each) {
            show(operation, protocol_names.at(each), tagged.carried.at(each),
                 static_cast<Protocol>(each) == Protocol::eager);
        }
        show_device(operation, tagged.device);
    }
    for (const auto& [operation, longs] : {std::pair{"long-send", longs_sent}, {"long-receive", longs_received}}) {
        show(operation, "packed", longs.packed, true);
        show(operation, "rdma", longs.rdma, false);
        show_device(operation, longs.device);
    }
}

}  // namespace ferry::core
