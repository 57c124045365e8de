#include "core/counters.hpp"

#include <utility>

namespace ferry::core {

void Counters::visit(const char* component, const char* device,
                     const std::function<void(const ferry_counter&)>& visitor) const {
    const auto show = [&](const char* operation, const char* protocol, Counter tally, std::uint64_t staged_bytes) {
        if (tally.count != 0 || tally.bytes != 0) {
            visitor({component, operation, protocol, tally.count, tally.bytes, staged_bytes, device});
        }
    };
    const auto show_device = [&](const char* operation, const DeviceCounters& on_device) {
        show(operation, "cuda-ipc", on_device.ipc, 0);
        show(operation, "staged", on_device.staged, on_device.staged.bytes);
    };
    for (const auto& [operation, messages] : {std::pair{"send", sent}, {"receive", received}}) {
        show(operation, "eager", messages.eager, messages.eager.bytes);
        show(operation, "streamed", messages.streamed, messages.streamed.bytes);
    }
    for (const auto& [operation, moved] : {std::pair{"put", puts}, {"get", gets}, {"atomic", atomics}}) {
        show(operation, "native", moved.native, 0);
        show(operation, "emulated", moved.emulated, moved.staged_bytes);
        show_device(operation, moved.device);
    }
    for (const auto& [operation, tagged] : {std::pair{"tag-send", tagged_sent}, {"tag-receive", tagged_received}}) {
        for (std::size_t each = 0; each < protocol_names.size(); ++each) {
            show(operation, protocol_names.at(each), tagged.carried.at(each), tagged.staged_bytes.at(each));
        }
        show_device(operation, tagged.device);
    }
    for (const auto& [operation, longs] : {std::pair{"long-send", longs_sent}, {"long-receive", longs_received}}) {
        show(operation, "packed", longs.packed, longs.packed.bytes);
        show(operation, "rdma", longs.rdma, 0);
        show_device(operation, longs.device);
    }
}

}  // namespace ferry::core
