#pragma once

#include <cstdint>
#include <cstring>
#include <initializer_list>

#include <ferry/kit/hazard.hpp>

namespace ferry::verbs {

/// A NIC gives a closed region's rkey to the next one. So each registration also lies at addresses of its own (its
/// IOVA), where a stale key finds nothing. They begin in a segment of 1 GiB, at the offset that the memory has in one.
inline constexpr unsigned segment_bits = 30;

constexpr std::uint64_t iova_in(std::uint32_t segment, std::uint64_t address) {
    return std::uint64_t{segment} << segment_bits | (address & ((std::uint64_t{1} << segment_bits) - 1));
}

/// What a module adds to a key.
///
/// A NIC answers every violation with the same error, and breaks the connection. So for a lasting region `check` shows
/// that the key is unchanged. ferry emulates an access with any other key, and so gets the exact error from the owner.
/// A brief region may be a window at its parent's addresses. Its `check` holds their segment, and a changed key leads
/// nowhere.
struct KeyData {
    static KeyData in(const void* key_data) {
        KeyData data{};
        std::memcpy(&data, key_data, sizeof data);
        return data;
    }

    /// Also the segment in which a region that is no window begins.
    static std::uint32_t hash_of(const ferry_btl_key& key) {
        std::uint64_t hash = 0;
        for (const std::uint64_t word :
             {key.stamp, key.address, key.size, std::uint64_t{key.slot} << 8U | key.access}) {
            hash = (hash ^ word) * 0x9e3779b97f4a7c15U;
            hash ^= hash >> 32U;
        }
        return static_cast<std::uint32_t>(hash);
    }

    static KeyData of(const ferry_btl_key& key, std::uint32_t rkey, std::uint64_t iova) {
        return {rkey, hash_of(key) ^ (kit::is_brief(key) ? static_cast<std::uint32_t>(iova >> segment_bits) : rkey)};
    }

    [[nodiscard]] bool is_intact(const ferry_btl_key& key) const {
        return kit::is_brief(key) || check == (hash_of(key) ^ rkey);
    }

    /// Where the region begins, for the NIC.
    [[nodiscard]] std::uint64_t iova_of(const ferry_btl_key& key) const {
        return iova_in(hash_of(key) ^ (kit::is_brief(key) ? check : 0), key.address);
    }

    std::uint32_t rkey;
    std::uint32_t check;
};

}  // namespace ferry::verbs
