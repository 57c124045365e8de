// The encoding of a short address.
#include "wireup/short_address.hpp"

#include "support/packing.hpp"
#include "support/text.hpp"

namespace ferry::wireup {
namespace {

constexpr std::uint16_t magic = 0x7366;

// The magic, the version, the checksum, the identity, the secret, and a byte that ends the listeners.
constexpr std::size_t fixed_size = 2 + 2 + 4 + sizeof(Identity) + 8 + 1;
constexpr std::size_t checked_from = 8;

constexpr std::size_t bytes_in(std::uint32_t ip_version) { return ip_version == 4 ? 4 : 16; }
constexpr std::size_t encoded_size(const kit::Ip& ip) { return 1 + bytes_in(ip.version) + 2; }

std::uint32_t checksum_of(std::string_view body) { return static_cast<std::uint32_t>(support::digest(body)); }

}  // namespace

Identity identify(std::string_view address) {
    if (ShortAddress::is_one(address)) {
        return ShortAddress::decode(address).identity;
    }
    const Address whole = Address::decode(address);
    return {whole.id, Identity::digest_of(whole.job), whole.rank};
}

bool ShortAddress::is_one(std::string_view bytes) {
    return bytes.size() == FERRY_SHORT_ADDRESS && support::Unpacker{bytes}.value<std::uint16_t>() == magic;
}

bool ShortAddress::has_room_for(const kit::Ip& ip) const {
    std::size_t size = fixed_size + encoded_size(ip);
    for (const Listener& listener : listeners) {
        size += encoded_size(listener.ip);
    }
    return size <= FERRY_SHORT_ADDRESS;
}

std::string ShortAddress::encode() const {
    support::Packer fields;
    fields.value(identity);
    fields.value(secret);
    for (const Listener& listener : listeners) {
        fields.value(static_cast<std::uint8_t>(listener.ip.version));
        for (const std::uint8_t byte : std::span{listener.ip.bytes}.first(bytes_in(listener.ip.version))) {
            fields.value(byte);
        }
        fields.value(listener.port);
    }
    std::string body = fields.bytes();
    body.resize(FERRY_SHORT_ADDRESS - checked_from);
    support::Packer head;
    head.value(magic);
    head.value(wire_version);
    head.value(checksum_of(body));
    return head.bytes() + body;
}

ShortAddress ShortAddress::decode(std::string_view bytes) {
    support::Unpacker fields{bytes.substr(sizeof magic)};
    check_wire_version(fields.value<std::uint16_t>());
    if (fields.value<std::uint32_t>() != checksum_of(bytes.substr(checked_from))) {
        throw Error{FERRY_ERR_ARGUMENT, "the address is damaged"};
    }
    ShortAddress address{fields.value<Identity>(), fields.value<std::uint64_t>()};
    while (const std::uint32_t version = fields.value<std::uint8_t>()) {
        kit::Ip ip{version == 4 ? 4U : 6U};
        for (std::uint8_t& byte : std::span{ip.bytes}.first(bytes_in(version))) {
            byte = fields.value<std::uint8_t>();
        }
        address.listeners.push_back({ip, fields.value<std::uint16_t>()});
    }
    return address;
}

}  // namespace ferry::wireup
