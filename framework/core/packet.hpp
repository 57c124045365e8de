// Cutting data into packets, and reading what a peer has sent.
#pragma once

#include <cstring>

#include <ferry/kit/plugin.hpp>

#include "support/error.hpp"

namespace ferry::core {

using kit::Bytes;

/// The size of the next fragment, so that `left` bytes go in as few and as equal fragments as possible. All but the
/// last are aligned. `capacity` is at least `alignment`.
constexpr std::uint64_t next_fragment(std::uint64_t left, std::uint64_t capacity, std::uint64_t alignment) {
    if (left <= capacity) {
        return left;
    }
    const auto divide_up = [](std::uint64_t a, std::uint64_t b) { return (a - 1) / b + 1; };
    const std::uint64_t units = divide_up(left, alignment);
    return divide_up(units, divide_up(units, capacity / alignment)) * alignment;
}

/// Thrown from a handler, it fails the endpoint.
[[noreturn, gnu::cold, gnu::noinline]] inline void throw_malformed(const char* what) {
    throw support::error(FERRY_ERR_PROTOCOL, "it sent {}", what);
}

inline void require(bool well_formed) {
    if (!well_formed) [[unlikely]] {
        throw_malformed("a malformed message");
    }
}

/// Takes a T from the front of a packet.
template <class T>
[[gnu::always_inline]] inline T take(Bytes& data) {
    require(data.size() >= sizeof(T));
    T value;
    std::memcpy(&value, data.data(), sizeof value);
    data = data.subspan(sizeof value);
    return value;
}

}  // namespace ferry::core
