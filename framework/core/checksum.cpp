#include "core/checksum.hpp"

#include "support/copy.hpp"
#include "support/text.hpp"

namespace ferry::core {
namespace {

using wireup::checksum_size;

std::uint64_t digest_of(std::uint64_t sequence, std::uint32_t header, Bytes data) {
    return support::digest({reinterpret_cast<const char*>(data.data()), data.size()}) ^ (sequence << 32U | header);
}

}  // namespace

SendFunctions Checksums::functions_for(Endpoint& endpoint) {
    static constexpr auto reserve = [](void* self, std::size_t size, void** buffer) {
        Endpoint& to = *static_cast<Endpoint*>(self);
        const ferry_status status = to.lane.operations->reserve(to.lane.btl_endpoint, size + checksum_size, buffer);
        to.checked_packet_ = static_cast<std::byte*>(*buffer);
        return status;
    };
    static constexpr auto commit = [](void* self, std::uint32_t header, std::size_t size) {
        const Endpoint& to = *static_cast<Endpoint*>(self);
        const std::uint64_t digest = digest_of(to.packets_sent, header, {to.checked_packet_, size});
        std::memcpy(to.checked_packet_ + size, &digest, checksum_size);
        to.lane.operations->commit(to.lane.btl_endpoint, header, size + checksum_size);
    };
    static constexpr auto sendv = [](void* self, std::uint32_t header, const void* prefix, std::size_t prefix_size,
                                     const void* data, std::size_t size) {
        void* buffer = nullptr;
        const ferry_status status = reserve(self, prefix_size + size, &buffer);
        if (status == FERRY_DONE) {
            support::copy(buffer, prefix, prefix_size);
            support::copy(static_cast<std::byte*>(buffer) + prefix_size, data, size);
            commit(self, header, prefix_size + size);
        }
        return status;
    };
    const auto send = [](void* self, std::uint32_t header, const void* data, std::size_t size) {
        return sendv(self, header, nullptr, 0, data, size);
    };
    return {&endpoint, send, sendv, reserve, commit};
}

Bytes Checksums::verify(const Endpoint& endpoint, Header header, Bytes packet, const char* operation) {
    if (packet.size() >= checksum_size) {
        const Bytes data = packet.first(packet.size() - checksum_size);
        const std::uint64_t wanted = digest_of(endpoint.packets_received, header.bits(), data);
        if (std::memcmp(&packet[data.size()], &wanted, checksum_size) == 0) {
            return data;
        }
    }
    throw support::error(
        FERRY_ERR_PROTOCOL,
        "{}{} failed its checksum on {}, and was dropped; suspect that device, its driver or the memory", operation,
        header.is_service() ? "" : fmt::format(" for handler {}", header.handler()),
        endpoint.route != nullptr ? endpoint.lane.module().name() : "a module");
}

}  // namespace ferry::core
