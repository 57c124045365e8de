#pragma once

#include <mutex>

#include "cross_memory.hpp"
#include "segment.hpp"

namespace ferry::smcuda {

/// A neighbour's context, as all workers here see it. Thread-safe. Its parts are mapped on first use, and no
/// descriptor is kept but the one that tells of its end.
class Remote {
public:
    /// Where an access lands: in a mapping here, or else at an address in the owner.
    struct Place {
        std::byte* mapped;
        std::uint64_t address;
    };

    struct Ring {
        kit::Mapping slot;
        std::uint64_t number;
    };

    Remote(const Segment& own, const Address& address);

    [[nodiscard]] const Address& address() const { return address_; }
    [[nodiscard]] const Layout& layout() const { return layout_; }
    [[nodiscard]] const kit::Neighbour& process() const { return process_; }
    [[nodiscard]] CrossMemory& cross_memory() { return cross_memory_; }
    [[nodiscard]] Door& door(std::uint32_t worker) const { return Layout::door(front_, worker); }
    [[nodiscard]] bool closed() const { return header().closed != 0; }

    /// Counts an endpoint. Throws if the context is known to have ended.
    void retain();
    /// When the last endpoint has seen it end, nothing of it is kept open.
    void release_after_end();

    /// Adds a ring to its segment.
    [[nodiscard]] Ring claim_ring() const;

    /// Checks an access against the owner's own table, whatever the key claims.
    [[gnu::always_inline]] ferry_status locate(const ferry_btl_key& key, std::uint64_t offset, std::uint64_t size,
                                               std::uint32_t right, Place& place) noexcept {
        if (key.slot >= known_slots_.load(std::memory_order_acquire)) [[unlikely]] {
            if (const ferry_status status = learn_slot(key.slot); status < 0) {
                return status;
            }
        }
        const RegionEntry& entry = table_.at<RegionEntry>()[key.slot];
        if (entry.stamp.load(std::memory_order_acquire) != key.stamp || key.stamp == 0) [[unlikely]] {
            return no_such_region();
        }
        const std::uint32_t arena = entry.arena.load(std::memory_order_acquire);
        place = {nullptr, entry.start.load(std::memory_order_acquire) + offset};
        const ferry_status status =
            kit::check_access(entry.size.load(std::memory_order_acquire), entry.access.load(std::memory_order_acquire),
                              offset, size, right);
        if (entry.stamp.load(std::memory_order_relaxed) != key.stamp) [[unlikely]] {
            return no_such_region();
        }
        if (status != FERRY_DONE || arena >= most_arenas) [[unlikely]] {
            return status;
        }

        const MappedArena& mapped = arenas_[arena];
        if (place.address + size >= mapped.end.load(std::memory_order_acquire)) [[unlikely]] {
            if (const ferry_status mapping = map_arena(arena, place.address + size); mapping < 0) {
                return mapping;
            }
        }
        place.mapped = mapped.mapping.data() + place.address;
        return FERRY_DONE;
    }

    /// Where memory of its heap lies here; null for other memory.
    [[nodiscard]] std::byte* mapping_of(std::uint64_t address, std::uint64_t size) noexcept;
    /// The reverse, for a place that locate() has mapped.
    [[nodiscard]] std::uint64_t address_of(const Place& place) const noexcept;

    /// For a key that locate() has accepted.
    ferry_status read_device_entry(const ferry_btl_key& key, DeviceEntry& entry);

private:
    struct MappedArena {
        std::atomic<std::uint64_t> end{0};  // 1 + its size, once mapped
        kit::Mapping mapping;
    };

    [[nodiscard]] Header& header() const { return *front_.at<Header>(); }
    [[gnu::cold]] ferry_status learn_slot(std::uint32_t slot) noexcept;
    [[gnu::cold]] ferry_status map_arena(std::uint32_t arena, std::uint64_t needed) noexcept;
    [[nodiscard, gnu::cold]] ferry_status no_such_region() const noexcept;

    std::atomic<std::uint32_t> known_slots_{0};
    kit::Mapping table_;
    std::array<MappedArena, most_arenas> arenas_;
    Address address_;
    Layout layout_;
    kit::Neighbour process_;
    CrossMemory cross_memory_;
    kit::Mapping front_;
    kit::Mapping device_table_;
    std::mutex mutex_;
    std::size_t endpoints_ = 0;
    bool released_ = false;
};

}  // namespace ferry::smcuda
