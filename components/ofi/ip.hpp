#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace ferry::ofi {

/// An IP address, with the subnet around it.
struct Ip {
    /// Empty unless it is a sockaddr of IPv4 or IPv6.
    static Ip from_socket_address(const void* address);
    /// Such as "10.1.0.0/16".
    static std::optional<Ip> parse_subnet(const std::string& text);
    /// Those of this host's interfaces.
    static std::vector<Ip> of_this_host();

    explicit operator bool() const { return version != 0; }
    [[nodiscard]] bool same_address(const Ip& other) const { return version == other.version && bytes == other.bytes; }
    [[nodiscard]] bool subnet_holds(const Ip& other) const;
    [[nodiscard]] bool is_loopback() const;
    [[nodiscard]] bool is_link_local() const { return version == 6 && bytes[0] == 0xfe && (bytes[1] & 0xc0U) == 0x80; }
    [[nodiscard]] std::string text() const;

    std::uint32_t version = 0;  // 4 or 6
    std::uint32_t prefix = 0;   // bits
    std::array<std::uint8_t, 16> bytes{};
};

}  // namespace ferry::ofi
