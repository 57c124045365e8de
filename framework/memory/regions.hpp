#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <functional>
#include <memory>

#include <ferry/accelerator.h>
#include <ferry/ferry.h>
#include <ferry/kit/access.hpp>
#include <ferry/kit/hazard.hpp>

#include "memory/heap.hpp"

namespace ferry::memory {

static_assert(sizeof(ferry_btl_key) == sizeof(ferry_key));

inline const ferry_btl_key& open_key(const ferry_key& key) { return reinterpret_cast<const ferry_btl_key&>(key); }

/// A draft for Regions::add(), with `access` as it is.
inline ferry_btl_key key_for(void* memory, std::size_t size, std::uint32_t access, std::uint32_t worker) {
    ferry_btl_key key{};
    key.address = reinterpret_cast<std::uintptr_t>(memory);
    key.size = size;
    key.worker = static_cast<std::uint16_t>(worker);
    key.access = static_cast<std::uint8_t>(access);
    return key;
}

/// A module that must hear of each region, and where its bytes go in a key.
struct Registrar {
    decltype(ferry_btl_operations::register_memory) add;
    decltype(ferry_btl_operations::deregister_memory) remove;
    void* module;
    std::uint32_t key_offset;
    bool pins = false;  // it adds bytes to a key, and a region can do without it
    bool takes_devices = false;
    bool binds_windows = false;
};

class Regions;

struct Region {
    // Read without a lock; `stamp` is stored last, cleared first, and 0 while the slot is free.
    std::atomic<std::uint64_t> stamp{0};
    std::atomic<std::byte*> memory{nullptr};
    std::atomic<std::uint64_t> size{0};
    std::atomic<std::uint32_t> access{0};  // of the processor, which has none to a device's memory
    std::atomic<std::uint32_t> device_access{0};
    std::atomic<ferry_device*> device{nullptr};
    /// Set once a copy to or from the device has been started for a peer.
    std::atomic<decltype(ferry_accelerator_operations::finish_copies)> finish_copies{nullptr};

    ferry_btl_key key{};
    Regions* table = nullptr;
    mutable const void* borrower = nullptr;  // for the registration cache
};

/// The regions that one worker is touching; see <ferry/kit/hazard.hpp>.
struct alignas(128) Hazards {
    kit::HazardWord of_framework{0};
    kit::HazardWord of_components{0};
};

/// Follows the store of a hazard. An odd stamp says that the region's end runs no fence for its accessors.
[[gnu::always_inline]] inline void fence_for(std::uint64_t stamp) {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (stamp % 2 != 0) [[unlikely]] {
        std::atomic_thread_fence(std::memory_order_seq_cst);
    }
}

/// While it lives, a region that resolve() accepts does not end.
class RegionInUse {
public:
    [[gnu::always_inline]] RegionInUse(Hazards& hazards, std::uint64_t stamp) : hazard_{hazards.of_framework, stamp} {
        fence_for(stamp);
    }

private:
    kit::Hazard hazard_;
};

/// The live regions of one context. Thread-safe; resolve() takes no lock.
class Regions {
public:
    static constexpr std::size_t chunk_size = 256;
    static constexpr std::size_t capacity = 1024 * chunk_size;

    Regions(std::uint64_t owner, std::uint32_t rank, const Heap& heap, std::uint32_t workers = 1);
    Regions(const Regions&) = delete;
    Regions& operator=(const Regions&) = delete;
    ~Regions();

    /// In a child of fork(), where removing a region would withdraw the parent's.
    void disown() { inherited_ = true; }
    [[nodiscard]] bool is_inherited() const { return inherited_; }

    /// Before the first region.
    void add_registrar(const Registrar& registrar) { registrars_.push_back(registrar); }

    [[nodiscard]] bool binds_windows() const { return std::ranges::any_of(registrars_, &Registrar::binds_windows); }
    [[nodiscard]] Hazards& hazards_of(std::uint32_t worker) const { return hazards_[worker]; }

    /// The key that add() would complete. Throws if the options or the memory are not valid.
    [[nodiscard]] ferry_btl_key draft(void* memory, std::size_t size, const ferry_region_options& options,
                                      const ferry_device* device = nullptr) const;
    /// `parent` holds the same memory, and outlives the new region.
    Region& add(const ferry_btl_key& draft, ferry_device* device = nullptr, const Region* parent = nullptr);
    /// For when a module has no room. `relieve` should drop that many bytes of regions, and say if it dropped any.
    void on_shortage(std::function<bool(std::size_t)> evict) { evict_ = std::move(evict); }
    /// For ferry's own use of a caller's buffer: `access` is taken as it is, even 0.
    Region& borrow(void* memory, std::size_t size, std::uint32_t access, std::uint32_t worker,
                   ferry_device* device = nullptr);
    /// Refuses the region's key from now on, and returns when nothing touches its memory.
    void revoke(const Region& region) noexcept;
    /// The same, and frees its slot.
    void remove(Region& region) noexcept;
    /// Under a RegionInUse, for a copy that will go on after it.
    void note_device_copy(std::uint32_t slot, const ferry_accelerator_operations& accelerator) const {
        at(slot).finish_copies = accelerator.finish_copies;
    }
    [[nodiscard]] bool any_on_heap_within(const void* memory, std::size_t size);

    /// Checks an access against the region itself, whatever its key claims, and says where it lands.
    ferry_status resolve(std::uint32_t slot, std::uint64_t stamp, std::uint64_t offset, std::uint64_t size,
                         std::uint32_t needed, void*& memory) const {
        if (slot >= slots_.load(std::memory_order_acquire) || stamp == 0) [[unlikely]] {
            return FERRY_ERR_BAD_KEY;
        }
        const Region& region = at(slot);
        if (region.stamp.load(std::memory_order_acquire) != stamp) [[unlikely]] {
            return FERRY_ERR_BAD_KEY;
        }
        std::byte* const start = region.memory.load(std::memory_order_acquire);
        const ferry_status status =
            kit::check_access(region.size.load(std::memory_order_acquire),
                              region.access.load(std::memory_order_acquire), offset, size, needed);
        if (region.stamp.load(std::memory_order_relaxed) != stamp) [[unlikely]] {
            return FERRY_ERR_BAD_KEY;
        }
        if (status == FERRY_DONE) {
            memory = start + offset;
        }
        return status;
    }

    /// The same for a device's memory, which resolve() refuses with FERRY_ERR_ACCESS. Null unless it is allowed.
    ferry_device* resolve_on_device(std::uint32_t slot, std::uint64_t stamp, std::uint64_t offset, std::uint64_t size,
                                    std::uint32_t needed, void*& memory) const;

private:
    using Chunk = std::array<Region, chunk_size>;

    [[nodiscard]] Region& at(std::uint32_t slot) const { return (*chunks_[slot / chunk_size])[slot % chunk_size]; }
    Region& try_add(const ferry_btl_key& draft, ferry_device* device, const Region* parent);
    void wait_for_workers(std::uint64_t stamp) const;
    std::uint32_t take_slot();
    void deregister_from_modules(const Region& region, std::size_t registrars) const;

    std::uint64_t owner_;
    std::uint32_t rank_;
    bool inherited_ = false;
    bool has_barriers_;
    const Heap& heap_;
    mutable std::vector<Hazards> hazards_;
    std::vector<Registrar> registrars_;
    std::function<bool(std::size_t)> evict_;
    std::mutex mutex_;
    std::uint64_t last_stamp_;
    std::vector<std::uint32_t> free_slots_;
    std::multiset<std::uint64_t> starts_on_heap_;
    std::atomic<std::uint32_t> slots_{0};
    std::array<std::unique_ptr<Chunk>, capacity / chunk_size> chunks_;
};

struct RegionDeleter {
    void operator()(Region* region) const { region->table->remove(*region); }
};
using OwnedRegion = std::unique_ptr<Region, RegionDeleter>;

}  // namespace ferry::memory
