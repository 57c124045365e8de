#pragma once

#include <cstdint>
#include <cstring>
#include <initializer_list>

#include <ferry/btl.h>

namespace ferry::verbs {

/// What a module adds to a key.
///
/// A NIC answers every violation with the same error, and breaks the connection. The checksum shows that a key is
/// unchanged. ferry emulates an access with any other key, and so gets the exact error from the owner.
struct KeyData {
    static KeyData in(const void* key_data) {
        KeyData data{};
        std::memcpy(&data, key_data, sizeof data);
        return data;
    }

    [[nodiscard]] std::uint32_t checksum_for(const ferry_btl_key& key) const {
        std::uint64_t hash = remote;
        for (const std::uint64_t word :
             {key.stamp, key.address, key.size, std::uint64_t{key.slot} << 8U | key.access}) {
            hash = (hash ^ word) * 0x9e3779b97f4a7c15U;
            hash ^= hash >> 32U;
        }
        return static_cast<std::uint32_t>(hash);
    }

    std::uint32_t remote;
    std::uint32_t local;
    std::uint32_t checksum;
};

}  // namespace ferry::verbs
