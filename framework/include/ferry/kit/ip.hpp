#pragma once

#include <arpa/inet.h>
#include <ifaddrs.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace ferry::kit {

/// An IP address, with the subnet around it.
struct Ip {
    /// The address in a sockaddr, with a prefix of its full length. The result is false if `address` is null, or
    /// neither IPv4 nor IPv6.
    static Ip from_socket_address(const void* address);
    /// Parses a text such as "10.1.0.0/16". Without a slash, the prefix is the whole address. The result is empty if
    /// the text is malformed.
    static std::optional<Ip> parse_subnet(const std::string& text);
    /// The addresses and prefixes of this host's interfaces, or of the one with that name. It is empty on failure.
    static std::vector<Ip> of_this_host(const std::string& interface = {});

    /// Whether it holds an address.
    explicit operator bool() const { return version != 0; }
    /// Compares the addresses, and ignores the prefixes.
    [[nodiscard]] bool same_address(const Ip& other) const { return version == other.version && bytes == other.bytes; }
    /// This address with the prefix length that it has in `known`; unchanged if it is not there.
    [[nodiscard]] Ip as_in(const std::vector<Ip>& known) const;
    /// Whether `other` lies in this address's subnet.
    [[nodiscard]] bool subnet_holds(const Ip& other) const;
    [[nodiscard]] bool is_loopback() const;
    /// Whether it lies in fe80::/10. It is false for every IPv4 address.
    [[nodiscard]] bool is_link_local() const { return version == 6 && bytes[0] == 0xfe && (bytes[1] & 0xc0U) == 0x80; }
    /// The address in its usual notation, without the prefix.
    [[nodiscard]] std::string text() const;

    std::uint32_t version = 0;             ///< 4 or 6; 0 for no address
    std::uint32_t prefix = 0;              ///< the length of the subnet's prefix, in bits
    std::array<std::uint8_t, 16> bytes{};  ///< in network order; IPv4 uses the first four
};

inline Ip Ip::from_socket_address(const void* address) {
    const int family = address != nullptr ? static_cast<const sockaddr*>(address)->sa_family : AF_UNSPEC;
    Ip ip;
    if (family == AF_INET) {
        ip = {4, 32};
        std::memcpy(ip.bytes.data(), &static_cast<const sockaddr_in*>(address)->sin_addr, 4);
    } else if (family == AF_INET6) {
        ip = {6, 128};
        std::memcpy(ip.bytes.data(), &static_cast<const sockaddr_in6*>(address)->sin6_addr, 16);
    }
    return ip;
}

inline std::optional<Ip> Ip::parse_subnet(const std::string& text) {
    const std::size_t slash = text.find('/');
    Ip ip = text.find(':') == std::string::npos ? Ip{4, 32} : Ip{6, 128};
    const std::uint32_t bits = ip.prefix;
    if (slash != std::string::npos) {
        const char* const end = text.data() + text.size();
        if (const auto read = std::from_chars(&text[slash + 1], end, ip.prefix);
            read.ec != std::errc{} || read.ptr != end) {
            return std::nullopt;
        }
    }
    const bool valid = ip.prefix <= bits && inet_pton(ip.version == 4 ? AF_INET : AF_INET6,
                                                      text.substr(0, slash).c_str(), ip.bytes.data()) == 1;
    return valid ? std::optional{ip} : std::nullopt;
}

inline std::vector<Ip> Ip::of_this_host(const std::string& interface) {
    ifaddrs* first = nullptr;
    const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> list{getifaddrs(&first) == 0 ? first : nullptr, freeifaddrs};
    std::vector<Ip> all;
    for (const ifaddrs* each = list.get(); each != nullptr; each = each->ifa_next) {
        if (Ip ip = from_socket_address(each->ifa_addr); ip && (interface.empty() || interface == each->ifa_name)) {
            ip.prefix = 0;
            for (const std::uint8_t byte : from_socket_address(each->ifa_netmask).bytes) {
                ip.prefix += static_cast<std::uint32_t>(std::popcount(byte));
            }
            all.push_back(ip);
        }
    }
    return all;
}

inline Ip Ip::as_in(const std::vector<Ip>& known) const {
    const auto found = std::ranges::find_if(known, [&](const Ip& each) { return same_address(each); });
    return found != known.end() ? *found : *this;
}

inline bool Ip::subnet_holds(const Ip& other) const {
    std::size_t equal_bits = 0;
    for (std::size_t index = 0; index < bytes.size() && equal_bits == 8 * index; ++index) {
        equal_bits +=
            static_cast<std::size_t>(std::countl_zero(static_cast<std::uint8_t>(bytes[index] ^ other.bytes[index])));
    }
    return version == other.version && equal_bits >= prefix;
}

inline bool Ip::is_loopback() const {
    return version == 4 ? bytes[0] == 127 : version == 6 && std::memcmp(&bytes, &in6addr_loopback, sizeof bytes) == 0;
}

inline std::string Ip::text() const {
    std::array<char, INET6_ADDRSTRLEN> text{};
    inet_ntop(version == 4 ? AF_INET : AF_INET6, bytes.data(), text.data(), text.size());
    return text.data();
}

}  // namespace ferry::kit
