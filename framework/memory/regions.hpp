// memory/ owns a context's registered memory: the region table and its keys (this file), the registration cache, the
// shared heap behind ferry_allocate() (heap.hpp), and the detection of device memory (accelerators.hpp).
//
// draft() validates a registration, and add() registers it with every module and completes its key. An access by key
// passes resolve(), under a RegionInUse. remove() invalidates the key, and waits for the accesses in progress.
// Transfers register the caller's buffers through the RegistrationCache.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <unordered_map>

#include <ferry/accelerator.h>
#include <ferry/ferry.h>
#include <ferry/kit/access.hpp>
#include <ferry/kit/hazard.hpp>

#include "memory/heap.hpp"

namespace ferry::memory {

static_assert(sizeof(ferry_btl_key) == sizeof(ferry_key));

inline const ferry_btl_key& btl_key_of(const ferry_key& key) { return reinterpret_cast<const ferry_btl_key&>(key); }

/// A draft key for Regions::add(). An `access` of 0 means none here, not all.
inline ferry_btl_key key_for(void* memory, std::size_t size, std::uint32_t access, std::uint32_t worker) {
    ferry_btl_key key{};
    key.address = reinterpret_cast<std::uintptr_t>(memory);
    key.size = size;
    key.worker = static_cast<std::uint16_t>(worker);
    key.access = static_cast<std::uint8_t>(access);
    return key;
}

/// The memory kind in the key of a named region. No module reaches it, so all accesses are emulated.
inline constexpr std::uint8_t named_kind = FERRY_MEMORY_KINDS;
/// In a key's `slot`: its `stamp` is a region's name.
inline constexpr std::uint32_t by_name = UINT32_MAX;

/// It claims every right and offset, since only the owner knows the region.
inline ferry_btl_key named_key(std::uint64_t owner, ferry_peer peer, std::uint64_t name) {
    ferry_btl_key key = key_for(nullptr, UINT64_MAX, FERRY_ACCESS_ALL, peer.worker);
    key.owner = owner;
    key.stamp = name;
    key.slot = by_name;
    key.rank = peer.rank;
    key.atomic_ops = UINT16_MAX;
    key.atomic_types = UINT8_MAX;
    key.memory_kind = named_kind;
    return key;
}

/// The region that has a name.
struct NamedRegion {
    std::uint64_t name = 0;
    std::uint64_t stamp = 0;  // 0 if there is none
    std::uint32_t slot = 0;
    bool is_sparse = false;  // not all of it was mapped for its rights, so each access must be checked
};

/// A module's registration callbacks, and the offset of its data in a key.
struct Registrar {
    decltype(ferry_btl_operations::register_memory) add;
    decltype(ferry_btl_operations::deregister_memory) remove;
    void* module;
    std::uint32_t key_offset;
    bool pins = false;  // it pins pages, and so skips regions that are marked unpinned
    bool takes_devices = false;
    bool binds_windows = false;
};

class Regions;

struct Region {
    // Read without a lock. `stamp` is the slot's generation: stored last, cleared first, and 0 while the slot is free.
    std::atomic<std::uint64_t> stamp{0};
    std::atomic<std::byte*> memory{nullptr};
    std::atomic<std::uint64_t> size{0};
    std::atomic<std::uint32_t> access{0};  // the CPU's rights; 0 for device memory
    std::atomic<std::uint32_t> device_access{0};
    std::atomic<ferry_device*> device{nullptr};
    /// Set once a copy to or from the device has been started for a peer.
    std::atomic<decltype(ferry_accelerator_operations::finish_copies)> finish_copies{nullptr};

    ferry_btl_key key{};
    Regions* table = nullptr;
    std::optional<std::uint64_t> name;
    mutable const void* borrower = nullptr;         // for the registration cache
    mutable std::atomic<std::uint32_t> windows{0};  // the regions that have had it as their parent
};

/// Hazard words: the stamps of the regions that one worker is accessing; see <ferry/kit/hazard.hpp>.
struct alignas(128) Hazards {
    kit::HazardWord of_framework{0};
    kit::HazardWord of_components{0};
};

/// The fence after storing a hazard. Revoking a region with an even stamp runs membarrier(), so a compiler fence is
/// enough; an odd stamp needs a full one.
[[gnu::always_inline]] inline void fence_for(std::uint64_t stamp) {
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (stamp % 2 != 0) [[unlikely]] {
        std::atomic_thread_fence(std::memory_order_seq_cst);
    }
}

/// While this exists, revoke() waits, so memory that resolve() has returned stays valid.
class RegionInUse {
public:
    [[gnu::always_inline]] RegionInUse(Hazards& hazards, std::uint64_t stamp) : hazard_{hazards.of_framework, stamp} {
        fence_for(stamp);
    }

private:
    kit::Hazard hazard_;
};

/// The region table of one context. Thread-safe; resolve() takes no lock.
class Regions {
public:
    static constexpr std::size_t chunk_size = 256;
    static constexpr std::size_t capacity = 1024 * chunk_size;

    Regions(std::uint64_t owner, std::uint32_t rank, const Heap& heap, std::uint32_t workers = 1);
    Regions(const Regions&) = delete;
    Regions& operator=(const Regions&) = delete;
    ~Regions();

    /// Marks the table as inherited through fork(), where removing a region would deregister the parent's.
    void disown() { inherited_ = true; }
    [[nodiscard]] bool is_inherited() const { return inherited_; }

    /// Must precede the first add(), or come while new regions are early.
    void add_registrar(const Registrar& registrar) { registrars_.push_back(registrar); }
    /// While networks are closed but may be opened, new regions are marked FERRY_BTL_ACCESS_EARLY. Such a region
    /// never meets the registrars that are added meanwhile.
    void set_early(bool is_early);
    /// Whether a module that was opened after this region was registered lacks it.
    [[nodiscard]] bool is_outdated(const Region& region) const {
        return (region.key.access & FERRY_BTL_ACCESS_EARLY) != 0 && !is_early_;
    }

    [[nodiscard]] bool binds_windows() const {
        return std::ranges::any_of(registrars_for(is_early_), &Registrar::binds_windows);
    }
    [[nodiscard]] bool pins() const { return std::ranges::any_of(registrars_for(is_early_), &Registrar::pins); }
    [[nodiscard]] bool pins_devices() const {
        return std::ranges::any_of(registrars_for(is_early_), [](const Registrar& registrar) {
            return registrar.pins && registrar.takes_devices;
        });
    }
    [[nodiscard]] std::size_t workers() const { return hazards_.size(); }
    [[nodiscard]] Hazards& hazards_of(std::uint32_t worker) const { return hazards_[worker]; }

    /// Validates the options and the memory, and returns a draft key for add().
    [[nodiscard]] ferry_btl_key draft(void* memory, std::size_t size, const ferry_region_options& options,
                                      const ferry_device* device = nullptr) const;
    /// Registers with every module, and completes the key. `parent` covers the same memory, and outlives the region.
    Region& add(const ferry_btl_key& draft, ferry_device* device = nullptr, const Region* parent = nullptr);
    /// Sets the callback for when a module cannot register more. `evict` should deregister that many bytes, and return
    /// whether it freed any.
    void on_shortage(std::function<bool(std::size_t)> evict) { evict_ = std::move(evict); }
    /// Registers a caller's buffer for ferry's own use. An `access` of 0 means none here, not all.
    Region& add_internal(void* memory, std::size_t size, std::uint32_t access, std::uint32_t worker,
                         ferry_device* device = nullptr);
    /// Registers with no module.
    Region& add_named(void* memory, std::size_t size, std::uint64_t name, const ferry_region_options& options,
                      ferry_device* device = nullptr);
    [[nodiscard]] NamedRegion find_named(std::uint64_t name) const;
    /// Invalidates the region's key, and returns when nothing accesses its memory any more.
    void revoke(const Region& region) noexcept;
    /// Revokes the region, and frees its slot.
    void remove(Region& region) noexcept;
    /// Makes revoke() wait for an asynchronous device copy. Call it under a RegionInUse.
    void note_device_copy(std::uint32_t slot, const ferry_accelerator_operations& accelerator) const {
        at(slot).finish_copies = accelerator.finish_copies;
    }
    [[nodiscard]] bool any_on_heap_within(const void* memory, std::size_t size);

    /// Validates an access against the region table, not against the key's own fields, and returns its address.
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
            // A named region may begin at address 0.
            memory = reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(start) + offset);
        }
        return status;
    }

    /// resolve() for device memory, which that refuses with FERRY_ERR_ACCESS. Null unless the access is allowed.
    ferry_device* resolve_on_device(std::uint32_t slot, std::uint64_t stamp, std::uint64_t offset, std::uint64_t size,
                                    std::uint32_t needed, void*& memory) const;

private:
    using Chunk = std::array<Region, chunk_size>;

    [[nodiscard]] Region& at(std::uint32_t slot) const { return (*chunks_[slot / chunk_size])[slot % chunk_size]; }
    [[nodiscard]] ferry_btl_key key_with_options(void* memory, std::size_t size,
                                                 const ferry_region_options& options) const;
    Region& try_add(const ferry_btl_key& draft, ferry_device* device, const Region* parent);
    void wait_for_workers(std::uint64_t stamp) const;
    std::uint32_t take_slot();
    [[nodiscard]] std::span<const Registrar> registrars_for(bool is_early) const {
        return is_early ? early_registrars_ : registrars_;
    }
    [[nodiscard]] std::span<const Registrar> registrars_of(const Region& region) const {
        return registrars_for((region.key.access & FERRY_BTL_ACCESS_EARLY) != 0);
    }
    static void deregister_from_modules(const Region& region, std::span<const Registrar> registrars);

    std::uint64_t owner_;
    std::uint32_t rank_;
    bool inherited_ = false;
    bool has_barriers_;
    const Heap& heap_;
    mutable std::vector<Hazards> hazards_;
    std::vector<Registrar> registrars_;
    std::vector<Registrar> early_registrars_;
    std::atomic<bool> is_early_{false};
    std::function<bool(std::size_t)> evict_;
    mutable std::mutex mutex_;
    std::uint64_t last_stamp_;
    std::vector<std::uint32_t> free_slots_;
    std::multiset<std::uint64_t> starts_on_heap_;
    std::unordered_map<std::uint64_t, NamedRegion> named_;
    std::atomic<std::uint32_t> slots_{0};
    std::array<std::unique_ptr<Chunk>, capacity / chunk_size> chunks_;
};

struct RegionDeleter {
    void operator()(Region* region) const { region->table->remove(*region); }
};
using OwnedRegion = std::unique_ptr<Region, RegionDeleter>;

}  // namespace ferry::memory
