#include "wireup/address.hpp"

#include <cereal/external/base64.hpp>

#include <ferry/ferry.h>

#include "support/packing.hpp"
#include "support/text.hpp"

namespace ferry::wireup {
namespace {

using base::Capabilities;
using support::error;

constexpr std::uint32_t magic = 0x79727266;
constexpr std::size_t header_size = 20;
constexpr std::size_t longest_address = FERRY_BTL_MAX_ADDRESS - sizeof(ferry_btl_connection);
constexpr std::string_view text_prefix = "ferry:";

template <class T>
std::string_view bytes_of(const T& value) {
    return {reinterpret_cast<const char*>(&value), sizeof value};
}

template <class T>
T from_bytes(std::string_view bytes) {
    T value{};
    bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
}

}  // namespace

void check_wire_version(std::uint32_t version) {
    if (version != wire_version) {
        throw error(FERRY_ERR_PROTOCOL,
                    "the peer uses version {} of ferry's wire protocol, and this process version {}; use one release "
                    "of ferry for both",
                    version, wire_version);
    }
}

std::string Address::encode() const {
    support::Packer body;
    body.value(id);
    body.value(job);
    body.value(node);
    body.value(rank);
    body.value(workers);
    body.text(host);
    body.text(processors);
    body.text(flush_target ? bytes_of(*flush_target) : "");
    body.value(unexpected_share);
    body.value(static_cast<std::uint8_t>(checksums));
    body.value(job_size);
    body.value(local_size);
    body.value(static_cast<std::uint32_t>(modules.size()));
    std::string_view previous;
    for (const Entry& entry : modules) {
        // The rails of a component mostly have the same capabilities, which then stand only once.
        const std::string_view capabilities = bytes_of(entry.capabilities);
        body.text(entry.component);
        body.text(std::exchange(previous, capabilities) != capabilities ? capabilities : "");
        body.value(entry.key_offset);
        body.text(entry.bytes);
        body.value(static_cast<std::uint8_t>(entry.in_order_128));
        body.value(static_cast<std::uint8_t>(entry.is_late));
    }
    support::Packer whole;
    whole.value(magic);
    whole.value(std::uint32_t{wire_version});
    whole.value(support::digest(body.bytes()));
    whole.text(body.bytes());
    if (whole.bytes().size() > longest_address) {
        throw error(FERRY_ERR_RESOURCE,
                    "this context's address takes {} bytes, and the limit is {}; have fewer workers, lower "
                    "btl_base_rails, or exclude some components",
                    whole.bytes().size(), longest_address);
    }
    return whole.bytes();
}

std::size_t Address::size_in(std::string_view bytes) {
    return bytes.size() < header_size ? bytes.size()
                                      : header_size + from_bytes<std::uint32_t>(bytes.substr(header_size - 4));
}

Address Address::decode(std::string_view bytes) {
    support::Unpacker whole{bytes};
    if (bytes.size() < header_size || whole.value<std::uint32_t>() != magic) {
        throw error(FERRY_ERR_ARGUMENT, "these {} bytes are not an address from ferry_address()", bytes.size());
    }
    check_wire_version(whole.value<std::uint32_t>());
    const auto checksum = whole.value<std::uint64_t>();
    const auto length = whole.value<std::uint32_t>();
    const std::string_view rest = bytes.substr(header_size, length);
    if (rest.size() != length || support::digest(rest) != checksum) {
        throw error(FERRY_ERR_ARGUMENT, "the address is damaged or truncated");
    }

    support::Unpacker body{rest};
    Address address{body.value<std::uint64_t>(), body.value<std::uint64_t>(), body.value<std::uint64_t>(),
                    body.value<std::uint32_t>(), body.value<std::uint32_t>(), std::string{body.text()},
                    std::string{body.text()}};
    if (const std::string_view key = body.text(); !key.empty()) {
        address.flush_target = from_bytes<ferry_btl_key>(key);
    }
    address.unexpected_share = body.value<std::uint64_t>();
    address.checksums = body.value<std::uint8_t>() != 0;
    address.job_size = body.value<std::uint32_t>();
    address.local_size = body.value<std::uint32_t>();
    bool sound = address.id != 0 && address.workers - 1 < FERRY_MAX_WORKERS;
    std::string_view capabilities;
    for (auto count = body.value<std::uint32_t>(); count != 0; --count) {
        const std::string_view component = body.text();
        const std::string_view given = body.text();
        capabilities = given.empty() ? capabilities : given;
        const Entry& entry = address.modules.emplace_back(
            Entry{std::string{component}, from_bytes<Capabilities>(capabilities), body.value<std::uint32_t>(),
                  std::string{body.text()}, body.value<std::uint8_t>() != 0, body.value<std::uint8_t>() != 0});
        sound = sound && std::uint64_t{entry.key_offset} + entry.capabilities.key_size <= FERRY_BTL_KEY_DATA;
    }
    if (!sound) {
        throw error(FERRY_ERR_PROTOCOL, "the address holds invalid values");
    }
    return address;
}

std::string address_as_text(std::string_view address) {
    return std::string{text_prefix} +
           cereal::base64::encode(reinterpret_cast<const unsigned char*>(address.data()), address.size());
}

std::string address_from_any(std::string_view given) {
    if (!support::trim(given).starts_with(text_prefix)) {
        return std::string{given};
    }
    std::string text{support::trim(given).substr(text_prefix.size())};
    std::erase_if(text, [](unsigned char letter) { return std::isspace(letter) != 0; });
    text = cereal::base64::decode(text);
    if (Address::size_in(text) != text.size() || !text.starts_with(bytes_of(magic))) {
        throw error(FERRY_ERR_ARGUMENT, "the address is damaged or truncated");
    }
    return text;
}

}  // namespace ferry::wireup
