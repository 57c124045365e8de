#include "segment.hpp"

#include <sys/prctl.h>

#include <ferry/kit/shared_file.hpp>

#include "accessors.hpp"
#include "byte_lock.hpp"

namespace ferry::smcuda {

namespace {

// A few milliseconds, after which an access is more likely stopped than running.
constexpr int turns_before_cut_off = 120;

}  // namespace

Segment::Segment(const ferry_btl_setup& setup, std::size_t ring_size, bool offers_cma)
    : scope_{setup.scope},
      peer_timeout_{setup.peer_timeout_ns},
      file_{kit::create_shared_file("ferry-smcuda")},
      address_{layout_version,
               setup.workers,
               setup.context_id,
               kit::ProcessName::own(),
               kit::FileName::of(file_.get()),
               ring_size,
               0,
               kit::namespace_of("/proc/self/ns/user"),
               0,
               prctl(PR_GET_DUMPABLE) == 1 ? 1U : 0U},
      layout_{address_},
      has_barriers_{kit::membarrier(MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED)} {
    if (address_.process.pid_namespace == 0) {
        throw Error{FERRY_ERR_UNSUPPORTED, "it needs /proc to be mounted"};
    }
    kit::reserve_shared(file_.get(), 0, layout_.front_size);
    front_ = {file_.get(), 0, layout_.front_size};
    header().id = address_.id;
    address_.header_address = offers_cma ? reinterpret_cast<std::uintptr_t>(front_.data()) : 0;
    // Start the thread only now: registering for membarrier is fast only while the process has one thread.
    if (kit::guard([&] { address_.secret = server_.emplace(address_.id, file_.get()).secret(); }) < 0) {
        scope_.note(std::string{"neighbours in other containers cannot share memory with this process: "} +
                    kit::host().last_error());
    }
}

kit::Mapping Segment::map_slot(std::uint64_t ring, std::size_t size) const {
    struct stat status{};
    if (ring >= header().rings || fstat(file_.get(), &status) != 0 ||
        std::cmp_less(status.st_size, layout_.ring_offset(ring + 1))) {
        throw Error{FERRY_ERR_PROTOCOL, "a peer announced a ring that does not exist"};
    }
    return {file_.get(), layout_.ring_offset(ring), size, MAP_POPULATE};
}

bool Segment::is_in_shared_heap(const void* memory, std::uint64_t size) const {
    return std::ranges::any_of(header().arenas, [&](const Arena& arena) {
        return arena.holds(reinterpret_cast<std::uintptr_t>(memory), size);
    });
}

void Segment::publish(const ferry_btl_region& region, const DeviceEntry* allocation) {
    const ferry_btl_key& key = *region.key;
    const bool on_heap = region.file >= 0;
    if (key.slot >= max_regions || (on_heap && region.arena >= max_arenas)) {
        throw Error{FERRY_ERR_RESOURCE, "smcuda's table of regions is full"};
    }
    if (!table_) {
        accessors_ = {file_.get(), layout_.accessor_offset(0), Layout::accessor_table_size, MAP_NORESERVE};
        table_ = {file_.get(), layout_.front_size, Layout::table_size, MAP_NORESERVE};
    }
    if (const std::uint32_t reserved = header().region_slots; key.slot >= reserved) {
        const std::uint64_t size = kit::round_up((key.slot + 1) * sizeof(RegionEntry), kit::page_size());
        kit::reserve_shared(file_.get(), layout_.front_size + reserved * sizeof(RegionEntry),
                            size - reserved * sizeof(RegionEntry));
        header().region_slots = slots_ = static_cast<std::uint32_t>(size / sizeof(RegionEntry));
    }
    if (on_heap && header().arenas.at(region.arena).size == 0) {
        if (header().heap.inode == 0) {
            header().heap = kit::FileName::of(region.file);
            if (server_) {
                server_->offer_heap(region.file);
            }
        }
        Arena& arena = header().arenas.at(region.arena);
        arena.file_offset = region.arena_offset;
        arena.address = key.address - region.offset;
        arena.size = region.arena_size;
    }
    const bool on_device = allocation != nullptr;
    if (on_device) {
        publish_allocation(key, *allocation);
    }
    RegionEntry& entry = table_.at<RegionEntry>()[key.slot];
    entry.start.store(on_heap ? region.offset : key.address, std::memory_order_release);
    entry.size.store(key.size, std::memory_order_release);
    entry.access.store(RegionEntry::access_for(key.access, false), std::memory_order_release);
    const std::uint32_t counted = kit::is_brief(key) || !has_barriers_ ? RegionEntry::counted : 0;
    entry.arena.store(on_heap     ? static_cast<std::uint16_t>(region.arena | counted)
                      : on_device ? RegionEntry::on_device
                                  : RegionEntry::no_arena,
                      std::memory_order_release);
    entry.stamp.store(key.stamp, std::memory_order_release);
}

void Segment::withdraw(const ferry_btl_key& key) const {
    RegionEntry& entry = table_.at<RegionEntry>()[key.slot];
    entry.stamp = 0;
    const bool counted = (entry.arena & RegionEntry::counted) != 0;
    if (counted && entry.users == 0) {
        return;
    }
    const std::uint32_t claimed = std::min(header().accessors.load(), max_accessors);
    if (!counted && claimed != 0) {
        kit::fence_other_threads(MEMBARRIER_CMD_GLOBAL_EXPEDITED);
    }
    // Read the hazard first: a device copy increments its count before it clears its hazard.
    const auto touches = [&](const Accessor& accessor) {
        return accessor.stamp == key.stamp ||
               (key.memory_kind == FERRY_MEMORY_DEVICE && accessor.device_copies != 0 && entry.users != 0);
    };
    for (std::uint32_t index = 0; index < claimed; ++index) {
        Accessor& accessor = accessors_.at<Accessor>()[index];
        int turns = 0;
        const auto is_cut_off = [&] {
            const bool has_pid = accessor.process.pid_namespace == address_.process.pid_namespace;
            return entry.arena != RegionEntry::on_device && ++turns > turns_before_cut_off &&
                   cut_off(accessor.copy, entry.arena != RegionEntry::no_arena, has_pid ? accessor.process.pid : 0);
        };
        kit::wait_while([&] {
            return touches(accessor) && is_byte_locked(file_.get(), layout_.accessor_offset(index)) && !is_cut_off();
        });
    }
    for (std::uint32_t worker = 0; worker < address_.workers; ++worker) {
        kit::wait_while([&] { return touches(control_block(worker).helper); });
    }
}

void Segment::watch(const ferry_btl_key& key, bool watches) const {
    const std::scoped_lock lock{watch_mutex_};
    const bool is_watched = (watches_[key.stamp] += watches ? 1 : -1) > 0;
    if (!is_watched) {
        watches_.erase(key.stamp);
    }
    if (RegionEntry* const region = entry(key.slot); region != nullptr && region->stamp == key.stamp) {
        region->access = RegionEntry::access_for(region->rights(), is_watched);
    }
}

void Segment::publish_allocation(const ferry_btl_key& key, const DeviceEntry& entry) {
    if (!device_table_) {
        device_pages_.resize(Layout::device_table_size / kit::page_size());
        device_table_ = {file_.get(), layout_.device_table_offset(), Layout::device_table_size, MAP_NORESERVE};
    }
    if (const std::size_t page = key.slot * sizeof entry / kit::page_size(); !device_pages_[page]) {
        kit::reserve_shared(file_.get(), layout_.device_table_offset() + page * kit::page_size(), kit::page_size());
        device_pages_[page] = true;
    }
    std::atomic_thread_fence(std::memory_order_release);  // a reader who sees any of this sees that the stamp has gone
    device_table_.at<DeviceEntry>()[key.slot] = entry;
}

}  // namespace ferry::smcuda
