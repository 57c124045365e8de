#include "memory/regions.hpp"

#include <ferry/kit/memcheck.hpp>

#include "memory/atomic_claims.hpp"
#include "support/error.hpp"
#include "support/mappings.hpp"
#include "support/random.hpp"

namespace ferry::memory {
namespace {

using support::error;

constexpr std::uint32_t all_ops = (1U << FERRY_ATOMIC_OPS) - 1;
constexpr std::uint32_t all_types = (1U << FERRY_ATOMIC_TYPES) - 1;

std::uint32_t bits_or_all(std::uint32_t bits, std::uint32_t all, const char* field) {
    if ((bits & ~all) != 0) {
        throw error(FERRY_ERR_ARGUMENT, "the region option {} has the unknown bits {:#x}", field, bits & ~all);
    }
    return bits != 0 ? bits : all;
}

std::uint8_t kind_of(const ferry_btl_region& region) {
    return region.file >= 0 ? FERRY_MEMORY_HEAP : FERRY_MEMORY_HOST;
}

bool applies_to(const ferry_btl_key& key, const Registrar& registrar) {
    if (key.memory_kind == named_kind || (key.memory_kind == FERRY_MEMORY_DEVICE && !registrar.takes_devices)) {
        return false;
    }
    return !registrar.pins || (key.access & FERRY_BTL_ACCESS_UNPINNED) == 0;
}

// Checked at registration, because otherwise the first user of the key would fault.
void check_mapped(void* memory, std::size_t size) {
    if (!support::is_mapped(memory, size)) {
        throw error(FERRY_ERR_ARGUMENT, "cannot register {} bytes at {}: that memory is not mapped in this process",
                    size, memory);
    }
}

bool is_writable(void* memory, std::size_t size) {
    return std::ranges::all_of(support::mappings_in(support::AddressRange::of(memory, size)),
                               &support::MappingInfo::writable);
}

// Throws for read-only memory. Returns whether any of it is file-backed, since pinning that for writes dirties it.
bool check_writable(void* memory, std::size_t size) {
    const std::vector<support::MappingInfo> mappings = support::mappings_in(support::AddressRange::of(memory, size));
    if (!std::ranges::all_of(mappings, &support::MappingInfo::writable)) {
        throw error(FERRY_ERR_ACCESS, "the {} bytes at {} are read-only, so their region can grant only read access",
                    size, memory);
    }
    return std::ranges::any_of(mappings, &support::MappingInfo::writes_to_file);
}

bool takes_atomics(const ferry_btl_key& key) { return (key.access & FERRY_ACCESS_ATOMIC) != 0 && key.size != 0; }

}  // namespace

Regions::Regions(std::uint64_t owner, std::uint32_t rank, const Heap& heap, std::uint32_t workers)
    : owner_{owner},
      rank_{rank},
      has_barriers_{syscall(SYS_membarrier, MEMBARRIER_CMD_QUERY, 0, 0) >= MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED},
      heap_{heap},
      hazards_(workers),
      last_stamp_{support::random_id() / 4 * 2} {}

Regions::~Regions() {
    for (std::uint32_t slot = 0; slot < slots_; ++slot) {
        if (at(slot).stamp != 0) {
            deregister_from_modules(at(slot), registrars_of(at(slot)));
        }
    }
}

void Regions::set_early(bool is_early) {
    const std::scoped_lock lock{mutex_};
    if (is_early) {
        early_registrars_ = registrars_;
    }
    is_early_ = is_early;
}

ferry_btl_key Regions::key_with_options(void* memory, std::size_t size, const ferry_region_options& options) const {
    ferry_btl_key key = key_for(memory, size, bits_or_all(options.access, FERRY_ACCESS_ALL, "access"), options.worker);
    key.owner = owner_;
    key.atomic_ops = static_cast<std::uint16_t>(bits_or_all(options.atomic_ops, all_ops, "atomic_ops"));
    key.atomic_types = static_cast<std::uint8_t>(bits_or_all(options.atomic_types, all_types, "atomic_types"));
    return key;
}

ferry_btl_key Regions::draft(void* memory, std::size_t size, const ferry_region_options& options,
                             const ferry_device* device) const {
    ferry_btl_key key = key_with_options(memory, size, options);
    if (device != nullptr) {
        return key;
    }
    check_mapped(memory, size);
    ferry_btl_region description{};
    heap_.locate(memory, size, description);
    key.memory_kind = kind_of(description);
    if ((key.access & ~FERRY_ACCESS_READ) != 0 && size != 0 && key.memory_kind == FERRY_MEMORY_HOST &&
        check_writable(memory, size)) {
        key.access |= FERRY_BTL_ACCESS_UNPINNED;
    }
    return key;
}

Region& Regions::add_internal(void* memory, std::size_t size, std::uint32_t access, std::uint32_t worker,
                              ferry_device* device) {
    return add(key_for(memory, size, access | FERRY_BTL_ACCESS_INTERNAL, worker), device);
}

Region& Regions::add_named(void* memory, std::size_t size, std::uint64_t name, const ferry_region_options& options,
                           ferry_device* device) {
    ferry_btl_key key = key_with_options(memory, size, options);
    if (size > UINTPTR_MAX - key.address) {
        throw error(FERRY_ERR_ARGUMENT, "{} bytes at {} reach beyond the last address", size, memory);
    }
    key.memory_kind = named_kind;
    const bool writes = (key.access & ~FERRY_ACCESS_READ) != 0;
    const bool is_sparse =
        device == nullptr && (!support::is_mapped(memory, size) || (writes && !is_writable(memory, size)));
    OwnedRegion region{&add(key, device)};
    if (writes && !is_sparse && device == nullptr) {
        kit::mark_defined(memory, size);
    }
    const std::scoped_lock lock{mutex_};
    if (!named_.emplace(name, NamedRegion{name, region->key.stamp, region->key.slot, is_sparse}).second) {
        throw error(FERRY_ERR_MISUSE, "another region of this context has the name {:#x}", name);
    }
    region->name = name;
    return *region.release();
}

NamedRegion Regions::find_named(std::uint64_t name) const {
    const std::scoped_lock lock{mutex_};
    const auto found = named_.find(name);
    return found != named_.end() ? found->second : NamedRegion{name};
}

Region& Regions::add(const ferry_btl_key& draft, ferry_device* device, const Region* parent) {
    while (true) {
        try {
            return try_add(draft, device, parent);
        } catch (const Error& problem) {
            if (problem.status() != FERRY_ERR_RESOURCE || !evict_ || !evict_(draft.size)) {
                throw;
            }
        }
    }
}

Region& Regions::try_add(const ferry_btl_key& draft, ferry_device* device, const Region* parent) {
    ferry_btl_key key = draft;
    key.owner = owner_;
    key.rank = rank_;
    void* const memory = reinterpret_cast<void*>(key.address);
    const std::size_t size = key.size;
    ferry_btl_region description{};
    heap_.locate(memory, size, description);
    const bool is_named = key.memory_kind == named_kind;
    key.memory_kind = is_named ? named_kind : kind_of(description);
    if (device != nullptr && !is_named) {
        key.memory_kind = FERRY_MEMORY_DEVICE;
        key.access = static_cast<std::uint8_t>((key.access & ~FERRY_ACCESS_ATOMIC) |
                                               (pins_devices() ? 0 : FERRY_BTL_ACCESS_UNPINNED));
    }

    const std::scoped_lock lock{mutex_};
    key.slot = take_slot();
    key.access = static_cast<std::uint8_t>(key.access | (is_early_ ? FERRY_BTL_ACCESS_EARLY : 0));
    const std::span<const Registrar> registrars = registrars_for(is_early_);
    key.stamp = (last_stamp_ += 2) + (kit::is_brief(key) || is_named || !has_barriers_ ? 1 : 0);
    Region& region = at(key.slot);
    region.key = key;
    region.table = this;
    region.windows = 0;
    description.key = &region.key;
    description.parent = parent != nullptr ? &parent->key : nullptr;
    std::size_t done = 0;
    try {
        if (takes_atomics(key)) {
            claim_atomic_domain(key);
        }
        for (; done < registrars.size(); ++done) {
            const Registrar& registrar = registrars[done];
            if (const ferry_status status =
                    applies_to(key, registrar)
                        ? registrar.add(registrar.module, &description, region.key.module_data + registrar.key_offset)
                        : FERRY_DONE;
                status < 0) {
                throw error(status, "cannot register {} bytes: {}", size, support::last_error());
            }
        }
        if (kind_of(description) == FERRY_MEMORY_HEAP && size != 0) {
            starts_on_heap_.insert(key.address);
        }
    } catch (const std::exception&) {
        deregister_from_modules(region, registrars.first(done));
        free_slots_.push_back(key.slot);
        throw;
    }
    if (device == nullptr && !is_named && (key.access & (FERRY_ACCESS_WRITE | FERRY_ACCESS_ATOMIC)) != 0) {
        kit::mark_defined(memory, size);
    }
    region.memory = static_cast<std::byte*>(memory);
    region.size = size;
    region.access = device == nullptr ? key.access : 0;
    region.device_access.store(key.access, std::memory_order_release);
    region.device.store(device, std::memory_order_release);
    region.stamp = key.stamp;
    return region;
}

ferry_device* Regions::resolve_on_device(std::uint32_t slot, std::uint64_t stamp, std::uint64_t offset,
                                         std::uint64_t size, std::uint32_t needed, void*& memory) const {
    if (resolve(slot, stamp, offset, size, 0, memory) != FERRY_DONE) {
        return nullptr;
    }
    const Region& region = at(slot);
    ferry_device* const device = (region.device_access & needed) == needed ? region.device.load() : nullptr;
    return region.stamp == stamp ? device : nullptr;
}

// Does not take the lock, because it may wait for a peer.
void Regions::revoke(const Region& region) noexcept {
    Region& record = at(region.key.slot);
    if (const std::uint64_t stamp = record.stamp.exchange(0); stamp != 0) {
        wait_for_workers(stamp);
        if (const auto finish_copies = record.device != nullptr ? record.finish_copies.exchange(nullptr) : nullptr) {
            finish_copies(record.device);
        }
        deregister_from_modules(record, registrars_of(record));
    }
}

void Regions::wait_for_workers(std::uint64_t stamp) const {
    if (stamp % 2 == 0) {
        kit::fence_own_threads();
    }
    for (const Hazards& each : hazards_) {
        kit::wait_while([&] { return each.of_framework == stamp || each.of_components == stamp; });
    }
}

void Regions::remove(Region& region) noexcept {
    revoke(region);
    const std::scoped_lock lock{mutex_};
    free_slots_.push_back(region.key.slot);
    if (const std::optional<std::uint64_t> name = std::exchange(region.name, std::nullopt)) {
        named_.erase(*name);
    }
    if (region.key.size != 0) {
        starts_on_heap_.extract(region.key.address);
    }
}

bool Regions::any_on_heap_within(const void* memory, std::size_t size) {
    const auto start = reinterpret_cast<std::uintptr_t>(memory);
    const std::scoped_lock lock{mutex_};
    const auto next = starts_on_heap_.lower_bound(start);
    return next != starts_on_heap_.end() && *next < start + size;
}

std::uint32_t Regions::take_slot() {
    if (!free_slots_.empty()) {
        const std::uint32_t slot = free_slots_.back();
        free_slots_.pop_back();
        return slot;
    }
    const std::uint32_t slot = slots_;
    if (slot == capacity) {
        throw error(FERRY_ERR_RESOURCE, "a context holds at most {} regions; deregister some", capacity);
    }
    if (slot % chunk_size == 0) {
        free_slots_.reserve(slot + chunk_size);  // so that remove() cannot fail
        chunks_[slot / chunk_size] = std::make_unique<Chunk>();
    }
    ++slots_;
    return slot;
}

void Regions::deregister_from_modules(const Region& region, std::span<const Registrar> registrars) {
    for (const Registrar& registrar : registrars) {
        if (applies_to(region.key, registrar)) {
            registrar.remove(registrar.module, &region.key, region.key.module_data + registrar.key_offset);
        }
    }
    if (takes_atomics(region.key)) {
        release_atomic_domain(region.key);
    }
}

}  // namespace ferry::memory
