// A context's segment: the one shared file through which its neighbours reach it. All of it starts zeroed.
//
//   Header | ControlBlock per worker | RegionEntry table | DeviceEntry table | Accessor table | rings
//
// Each ring is a RingHeader and its records. A sender adds its ring to the receiver's segment by itself, so a message
// outlives its sender.
#pragma once

#include <array>

#include <ferry/accelerator.h>
#include <ferry/kit/hazard.hpp>
#include <ferry/kit/neighbour.hpp>
#include <ferry/kit/ring.hpp>

#include "shared_copy.hpp"

namespace ferry::smcuda {

inline constexpr std::uint32_t layout_version = 2;

struct Address {
    std::uint32_t version;
    std::uint32_t workers;
    std::uint64_t id;
    kit::ProcessName process;
    kit::FileName segment;
    std::uint64_t ring_size;
    std::uint64_t header_address;  // in the owner, for trying CMA; 0 if it does not want CMA
    std::uint64_t user_namespace;
    std::uint64_t secret;  // for its FileServer; 0 if it has none
    std::uint64_t dumpable;
};

/// One arena of the owner's heap. `size` is stored last, and so publishes the other fields.
struct Arena {
    [[nodiscard]] bool holds(std::uint64_t start, std::uint64_t length) const {
        const std::uint64_t whole = size.load(std::memory_order_acquire);
        return whole != 0 && kit::check_access(whole, 0, start - address, length, 0) == FERRY_DONE;
    }

    std::uint64_t file_offset;
    std::uint64_t address;  // in the owner
    std::atomic<std::uint64_t> size;
};

inline constexpr std::uint32_t max_arenas = 32;
inline constexpr std::uint32_t max_regions = 1U << 18U;
inline constexpr std::uint32_t max_accessors = 1U << 14U;

struct alignas(128) Header {
    std::uint64_t id;
    std::atomic<std::uint32_t> closed;
    std::atomic<std::uint32_t> region_slots;  // RegionEntry slots that are backed by pages
    std::atomic<std::uint64_t> rings;         // claimed so far
    std::atomic<std::uint32_t> accessors;     // Accessor slots that are backed by pages

    // Both are written before the first region that needs them.
    kit::FileName heap;
    std::array<Arena, max_arenas> arenas;
};

/// Which of the owner's regions one worker is accessing; see accessors.hpp.
struct alignas(128) Accessor {
    kit::HazardWord stamp;
    std::atomic<std::uint32_t> device_copies;
    CopySlot copy;
    kit::ProcessName process;
};

struct alignas(128) ControlBlock {
    std::atomic<std::uint64_t> doorbell;     // bit n % 64: ring n may have new records
    std::atomic<std::uint64_t> newest_ring;  // head of the list of new rings, as 1 + its number
    std::atomic<std::uint64_t> sleep_id;     // not 0 while the worker sleeps; differs for each sleep
    Accessor helper;                         // for the pieces of shared copies that this worker does
};

/// One registered region. `stamp` is stored last and cleared first.
struct RegionEntry {
    // Values of `arena`. Without the `counted` bit, accessors need no fence, since deregistration runs a membarrier.
    static constexpr std::uint16_t counted = 0x8000;
    static constexpr std::uint16_t no_arena = UINT16_MAX;
    static constexpr std::uint16_t on_device = no_arena - 1;  // and its slot has a DeviceEntry

    /// The value of `access`. Its high byte has the rights, and its low byte those that the fence-free path may use.
    /// A write to a watched region takes the other path, which wakes the owner.
    static constexpr std::uint16_t access_for(std::uint8_t rights, bool is_watched) {
        return static_cast<std::uint16_t>(rights << 8U | (is_watched ? rights & FERRY_ACCESS_READ : rights));
    }
    [[nodiscard]] std::uint8_t rights() const { return static_cast<std::uint8_t>(access >> 8U); }
    [[nodiscard]] bool is_watched() const { return access != access_for(rights(), false); }

    std::atomic<std::uint64_t> stamp;
    std::atomic<std::uint64_t> start;  // an offset in the arena, or else an address in the owner
    std::atomic<std::uint64_t> size;
    std::atomic<std::uint16_t> access;
    std::atomic<std::uint16_t> arena;
    std::atomic<std::uint32_t> users;  // counted accesses in flight; stays too high if a process dies
};

/// The device allocation in which a region lies.
struct alignas(128) DeviceEntry {
    std::uint64_t id;
    std::uint64_t base;
    std::uint64_t size;
    ferry_device_uuid uuid;
    std::uint32_t has_handle;
    ferry_ipc_handle handle;  // its descriptor is the owner's
};

static_assert(sizeof(DeviceEntry) == 128);

/// Why a receiver reads a ring no more.
enum class Rejection : std::uint32_t { none, refused, disconnected };

struct alignas(4096) RingHeader {
    kit::RingControl control;
    CopyOffer copy;

    // Written by the receiver.
    alignas(128) std::atomic<std::uint32_t> polled;  // the ring is polled, so the doorbell is not needed
    std::atomic<Rejection> rejected;

    // Written by the sender.
    alignas(128) std::uint64_t older_ring;
    std::uint64_t sender_id;
    std::uint32_t sender_worker;
    std::uint32_t sender_obeys_barriers;
    std::atomic<std::uint32_t> sender_closed;
    std::atomic<std::uint32_t> sender_disconnected;
    std::atomic<std::uint32_t> published;  // it is entering the receiver's list
    std::uint32_t introduction_size;
    std::array<std::byte, FERRY_BTL_MAX_ADDRESS> introduction;
};

static_assert(sizeof(RingHeader) == 4096);

/// Where the parts of a segment lie.
struct Layout {
    explicit Layout(const Address& address)
        : front_size{kit::round_up(sizeof(Header) + address.workers * sizeof(ControlBlock), kit::page_size())},
          slot_size{kit::round_up(sizeof(RingHeader) + address.ring_size, kit::page_size())},
          ring_size{address.ring_size} {}

    static constexpr std::size_t table_size = max_regions * sizeof(RegionEntry);
    static constexpr std::size_t device_table_size = max_regions * sizeof(DeviceEntry);
    static constexpr std::size_t accessor_table_size = max_accessors * sizeof(Accessor);

    static ControlBlock& control_block(const kit::Mapping& front, std::uint32_t worker) {
        return front.at<ControlBlock>(sizeof(Header))[worker];
    }
    [[nodiscard]] std::span<std::byte> records(const kit::Mapping& slot) const {
        return {slot.data() + sizeof(RingHeader), ring_size};
    }
    [[nodiscard]] std::uint64_t device_table_offset() const { return front_size + table_size; }
    [[nodiscard]] std::uint64_t accessor_offset(std::uint32_t index) const {
        return device_table_offset() + device_table_size + index * sizeof(Accessor);
    }
    [[nodiscard]] std::uint64_t ring_offset(std::uint64_t ring) const {
        return accessor_offset(max_accessors) + ring * slot_size;
    }

    std::size_t front_size;  // also the offset of the table
    std::size_t slot_size;
    std::size_t ring_size;
};

constexpr std::uint64_t doorbell_bit(std::uint64_t ring) { return std::uint64_t{1} << ring % 64; }

}  // namespace ferry::smcuda
