#include "remote.hpp"

#include <ferry/kit/shared_file.hpp>

#include "byte_lock.hpp"

namespace ferry::smcuda {

Remote::Remote(const Segment& own, const Address& address)
    : address_{address},
      layout_{address},
      process_{own.address(), address, own.peer_timeout()},
      cross_memory_{process_, own.scope()},
      front_{process_.open_segment().get(), 0, layout_.front_size} {
    if (header().id != address.id) {
        throw Error{FERRY_ERR_PEER_FAILED, "it has destroyed its context"};
    }
}

void Remote::retain() {
    const std::scoped_lock lock{mutex_};
    if (released_) {
        throw Error{FERRY_ERR_PEER_FAILED, "it has destroyed its context, or its process has ended"};
    }
    ++endpoints_;
}

void Remote::release(bool has_ended) {
    const std::scoped_lock lock{mutex_};
    released_ = --endpoints_ == 0 && has_ended;
    if (released_) {
        process_.stop_watching();
        known_slots_ = 0;
        front_ = {};
        table_ = {};
        device_table_ = {};
        for (MappedArena& arena : arenas_) {
            if (keeps_heap_addresses_) {
                arena.mapping.discard();
            } else {
                arena.mapping = {};
            }
        }
    }
}

Remote::Ring Remote::claim_ring() const {
    const kit::Descriptor file = process_.open_segment();
    std::uint64_t number = header().rings++;
    // The owner's RingCollector may be looking at it.
    while (!try_lock_byte(file.get(), layout_.ring_offset(number))) {
        number = header().rings++;
    }
    kit::reserve_shared(file.get(), layout_.ring_offset(number), layout_.slot_size);
    // Populated, or the first lap would take a fault for every page.
    return {{file.get(), layout_.ring_offset(number), layout_.slot_size, MAP_POPULATE}, number};
}

ferry_status Remote::no_such_region() const noexcept {
    return closed() ? kit::fail(FERRY_ERR_PEER_FAILED, "it has destroyed its context") : FERRY_ERR_BAD_KEY;
}

ferry_status Remote::locate(const RegionEntry& entry, const ferry_btl_key& key, std::uint64_t offset,
                            std::uint64_t size, std::uint32_t right, Place& place) noexcept {
    if (entry.stamp != key.stamp || key.stamp == 0) {
        return no_such_region();
    }
    const std::uint32_t arena = entry.arena & ~unsigned{RegionEntry::counted};
    place = {nullptr, entry.start + offset};
    const ferry_status status = kit::check_access(entry.size, entry.rights(), offset, size, right);
    if (entry.stamp != key.stamp) {
        return no_such_region();
    }
    if (status != FERRY_DONE || arena >= max_arenas) {
        return status;
    }
    const MappedArena& mapped = arenas_[arena];
    if (place.address + size >= mapped.end.load(std::memory_order_acquire)) {
        if (const ferry_status mapping = map_arena(arena, place.address + size); mapping < 0) {
            return mapping;
        }
    }
    place.mapped = mapped.mapping.data() + place.address;
    return FERRY_DONE;
}

ferry_status Remote::learn_slot(std::uint32_t slot) noexcept {
    return kit::guard([&] {
        const std::scoped_lock lock{mutex_};
        const std::uint32_t slots = std::min(header().region_slots.load(), max_regions);
        if (slot >= slots) {
            return no_such_region();
        }
        if (!table_) {
            table_ = {process_.open_segment().get(), layout_.front_size, Layout::table_size, MAP_NORESERVE};
        }
        known_slots_ = slots;
        return FERRY_DONE;
    });
}

ferry_status Remote::read_device_entry(const ferry_btl_key& key, DeviceEntry& entry) {
    const RegionEntry& region = table_.at<RegionEntry>()[key.slot];
    if (region.arena != RegionEntry::on_device) {
        return no_such_region();
    }
    const std::scoped_lock lock{mutex_};
    if (!device_table_) {
        device_table_ = {process_.open_segment().get(), layout_.device_table_offset(), Layout::device_table_size,
                         MAP_NORESERVE};
    }
    entry = device_table_.at<DeviceEntry>()[key.slot];
    std::atomic_thread_fence(std::memory_order_acquire);
    return region.stamp == key.stamp ? FERRY_DONE : no_such_region();
}

std::byte* Remote::mapping_of(std::uint64_t address, std::uint64_t size) noexcept {
    for (std::uint32_t index = 0; index < max_arenas; ++index) {
        if (const Arena& arena = header().arenas[index]; arena.holds(address, size)) {
            const std::uint64_t offset = address - arena.address;
            const bool is_mapped = offset + size < arenas_[index].end || map_arena(index, offset + size) == FERRY_DONE;
            return is_mapped ? arenas_[index].mapping.data() + offset : nullptr;
        }
    }
    return nullptr;
}

std::uint64_t Remote::address_of(const Place& place) const noexcept {
    std::uint32_t index = 0;
    while (arenas_[index].end == 0 || arenas_[index].mapping.data() != place.mapped - place.address) {
        ++index;
    }
    return header().arenas[index].address + place.address;
}

ferry_status Remote::map_arena(std::uint32_t arena, std::uint64_t needed) noexcept {
    return kit::guard([&] {
        const std::scoped_lock lock{mutex_};
        MappedArena& mapped = arenas_.at(arena);
        if (!mapped.mapping) {
            const Arena& where = header().arenas.at(arena);
            mapped.mapping = {process_.open_heap(header().heap).get(), where.file_offset, where.size, MAP_NORESERVE};
            mapped.end = where.size + 1;
        }
        return needed < mapped.end ? FERRY_DONE
                                   : kit::fail(FERRY_ERR_PROTOCOL, "the peer's table of regions is damaged");
    });
}

}  // namespace ferry::smcuda
