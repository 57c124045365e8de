#include "core/checksum.hpp"

#include "core/endpoint_table.hpp"
#include "support/copy.hpp"
#include "support/text.hpp"

namespace ferry::base {
namespace {

constexpr std::size_t digest_size = sizeof(std::uint64_t);

std::uint64_t digest_of(std::uint64_t place, std::uint32_t tag, Bytes data) {
    return support::digest({reinterpret_cast<const char*>(data.data()), data.size()}) ^ (place << 32U | tag);
}

ferry_status reserve(void* arg, std::size_t size, void** buffer) {
    Endpoint& endpoint = *static_cast<Endpoint*>(arg);
    const ferry_status status =
        endpoint.lane.operations->reserve(endpoint.lane.btl_endpoint, size + digest_size, buffer);
    endpoint.checked_packet = static_cast<std::byte*>(*buffer);
    return status;
}

void commit(void* arg, std::uint32_t tag, std::size_t size) {
    const Endpoint& endpoint = *static_cast<Endpoint*>(arg);
    const std::uint64_t digest = digest_of(endpoint.packets_sent, tag, {endpoint.checked_packet, size});
    std::memcpy(endpoint.checked_packet + size, &digest, digest_size);
    endpoint.lane.operations->commit(endpoint.lane.btl_endpoint, tag, size + digest_size);
}

ferry_status send(void* endpoint, std::uint32_t tag, const void* data, std::size_t size) {
    void* buffer = nullptr;
    const ferry_status status = reserve(endpoint, size, &buffer);
    if (status == FERRY_DONE) {
        support::copy(buffer, data, size);
        commit(endpoint, tag, size);
    }
    return status;
}

std::string operation_of(Header tag) {
    if (!tag.is_service()) {
        return fmt::format("an active message for handler {}", tag.handler());
    }
    switch (static_cast<Service>(tag.handler())) {
        case Service::echo: return "a flush";
        case Service::put:
        case Service::fetch_from: return "a put";
        case Service::get:
        case Service::push_to: return "a get";
        case Service::atomic:
        case Service::forward_atomic: return "an atomic";
        default: return "a tagged message";
    }
}

}  // namespace

void restrict_to_checked_messages(Capabilities& capabilities) {
    if (capabilities.max_send_size < FERRY_BTL_MIN_SEND_SIZE + digest_size) {
        throw support::error(FERRY_ERR_UNREACHABLE, "btl_base_checksum needs a max_send_size of at least {}",
                             FERRY_BTL_MIN_SEND_SIZE + digest_size);
    }
    capabilities.max_send_size -= digest_size;
    capabilities.flags &= FERRY_BTL_SEND;
}

Wire checked_wire(Endpoint& endpoint) { return {&endpoint, send, reserve, commit}; }

Bytes verify(const Endpoint& endpoint, Header tag, Bytes packet) {
    if (packet.size() >= digest_size) {
        const Bytes data = packet.first(packet.size() - digest_size);
        const std::uint64_t wanted = digest_of(endpoint.packets_received, tag.bits(), data);
        if (std::memcmp(&packet[data.size()], &wanted, digest_size) == 0) {
            return data;
        }
    }
    throw support::error(FERRY_ERR_PROTOCOL,
                         "{} failed its checksum on its way through {}, and was dropped; suspect that device, its "
                         "driver or the memory",
                         operation_of(tag),
                         endpoint.lane.contact != nullptr ? endpoint.lane.contact->module->name() : "a module");
}

}  // namespace ferry::base
