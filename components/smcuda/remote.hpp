#pragma once

#include <mutex>

#include "accessors.hpp"
#include "cross_memory.hpp"
#include "peer_process.hpp"
#include "segment.hpp"

namespace ferry::smcuda {

/// A neighbour's context, shared by all workers here. Thread-safe. Its segment and heap are mapped on first use, and
/// the only descriptor that stays open is the pidfd.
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
    [[nodiscard]] const PeerProcess& process() const { return process_; }
    [[nodiscard]] CrossMemory& cross_memory() { return cross_memory_; }
    [[nodiscard]] ControlBlock& control_block(std::uint32_t worker) const {
        return Layout::control_block(front_, worker);
    }
    [[nodiscard]] bool closed() const { return header().closed != 0; }
    /// Call it when the program gets a direct pointer, which must not fault after the neighbour has ended.
    void keep_heap_addresses() { keeps_heap_addresses_ = true; }

    /// Adds an endpoint's reference. Throws if the context is known to have ended.
    void retain();
    /// Drops a reference. If it was the last and the context has ended, unmaps and closes everything.
    void release(bool has_ended);

    /// Adds a ring to its segment.
    [[nodiscard]] Ring claim_ring() const;

    [[nodiscard]] ClaimedAccessor claim_accessor(const kit::ProcessName& own) const {
        return {process_.open_segment(), layout_, header(), own};
    }

    /// The fast path, for an access that has stored its hazard without a fence. Returns null if the region needs a
    /// counted access, the access is invalid, or the arena is not mapped yet; the caller then uses locate().
    [[nodiscard, gnu::always_inline]] std::byte* find_on_heap(const ferry_btl_key& key, std::uint64_t offset,
                                                              std::uint64_t size, std::uint32_t right) const noexcept {
        if (key.slot >= known_slots_.load(std::memory_order_acquire)) [[unlikely]] {
            return nullptr;
        }
        const RegionEntry& entry = table_.at<RegionEntry>()[key.slot];
        if (entry.stamp.load(std::memory_order_acquire) != key.stamp || key.stamp == 0) [[unlikely]] {
            return nullptr;
        }
        const std::uint32_t arena = entry.arena.load(std::memory_order_acquire);
        const std::uint64_t start = entry.start.load(std::memory_order_acquire) + offset;
        // Reread the stamp: a counted region may have been replaced while its fields were being read.
        if (arena >= max_arenas ||
            kit::check_access(entry.size.load(std::memory_order_acquire), entry.access.load(std::memory_order_acquire),
                              offset, size, right) != FERRY_DONE ||
            entry.stamp.load(std::memory_order_relaxed) != key.stamp ||
            start + size >= arenas_[arena].end.load(std::memory_order_acquire)) [[unlikely]] {
            return nullptr;
        }
        return arenas_[arena].mapping.data() + start;
    }

    /// The entry in the owner's table that a key names.
    ferry_status find_entry(const ferry_btl_key& key, RegionEntry*& entry) noexcept {
        const ferry_status status =
            key.slot < known_slots_.load(std::memory_order_acquire) ? FERRY_DONE : learn_slot(key.slot);
        entry = status < 0 ? nullptr : table_.at<RegionEntry>() + key.slot;
        return status;
    }
    /// Validates an access against the owner's entry, since the key's own fields cannot be trusted.
    ferry_status locate(const RegionEntry& entry, const ferry_btl_key& key, std::uint64_t offset, std::uint64_t size,
                        std::uint32_t right, Place& place) noexcept;

    /// Translates an address in the neighbour's heap to our mapping of it; null for other memory.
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
    std::array<MappedArena, max_arenas> arenas_;
    Address address_;
    Layout layout_;
    PeerProcess process_;
    CrossMemory cross_memory_;
    kit::Mapping front_;
    kit::Mapping device_table_;
    std::mutex mutex_;
    std::size_t endpoints_ = 0;
    bool released_ = false;
    std::atomic<bool> keeps_heap_addresses_{false};
};

}  // namespace ferry::smcuda
