#include "memory/regions.hpp"

#include <span>

#include "support/error.hpp"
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

bool concerns(const ferry_btl_key& key, const Registrar& registrar) {
    if (key.memory_kind == FERRY_MEMORY_DEVICE && !registrar.takes_devices) {
        return false;
    }
    return !registrar.pins || (key.access & FERRY_BTL_ACCESS_UNPINNED) == 0;
}

// Otherwise the mistake would show as a fault in whoever first uses the key.
void check_mapped(void* memory, std::size_t size) {
    const auto start = reinterpret_cast<std::uintptr_t>(memory);
    const std::size_t slack = start % kit::page_size();
    if (size != 0 &&
        (memory == nullptr || size > UINTPTR_MAX - start ||
         (msync(static_cast<std::byte*>(memory) - slack, size + slack, MS_ASYNC) != 0 && errno == ENOMEM))) {
        throw error(FERRY_ERR_ARGUMENT, "cannot register {} bytes at {}: this process does not have that memory", size,
                    memory);
    }
}

// Likewise. Only the ends are tried, since trying a page brings it in.
void check_writable(void* memory, std::size_t size) {
    for (std::byte* const end : {static_cast<std::byte*>(memory), static_cast<std::byte*>(memory) + size - 1}) {
        std::byte* const page = end - reinterpret_cast<std::uintptr_t>(end) % kit::page_size();
        if (madvise(page, 1, MADV_POPULATE_WRITE) != 0 && errno == EINVAL &&
            madvise(page, 1, MADV_POPULATE_READ) == 0) {
            throw error(FERRY_ERR_ACCESS,
                        "the {} bytes at {} are read-only, so their region can grant only read access", size, memory);
        }
    }
}

}  // namespace

Regions::Regions(std::uint64_t owner, std::uint32_t rank, const Heap& heap)
    : owner_{owner}, rank_{rank}, heap_{heap}, last_stamp_{support::random_id() / 2} {}

Regions::~Regions() {
    for (std::uint32_t slot = 0; slot < slots_; ++slot) {
        if (at(slot).stamp != 0) {
            withdraw(at(slot), registrars_.size());
        }
    }
}

ferry_btl_key Regions::draft(void* memory, std::size_t size, const ferry_region_options& options,
                             const ferry_device* device) const {
    ferry_btl_key key{};
    key.address = reinterpret_cast<std::uintptr_t>(memory);
    key.size = size;
    key.worker = static_cast<std::uint16_t>(options.worker);
    key.access = static_cast<std::uint8_t>(bits_or_all(options.access, FERRY_ACCESS_ALL, "access"));
    key.atomic_ops = static_cast<std::uint16_t>(bits_or_all(options.atomic_ops, all_ops, "atomic_ops"));
    key.atomic_types = static_cast<std::uint8_t>(bits_or_all(options.atomic_types, all_types, "atomic_types"));
    if (device != nullptr) {
        return key;
    }
    check_mapped(memory, size);
    if ((key.access & ~FERRY_ACCESS_READ) != 0 && size != 0) {
        check_writable(memory, size);
    }
    ferry_btl_region description{};
    heap_.locate(memory, size, description);
    key.memory_kind = kind_of(description);
    return key;
}

Region& Regions::borrow(void* memory, std::size_t size, std::uint32_t access, std::uint32_t worker,
                        ferry_device* device) {
    ferry_btl_key key{};
    key.address = reinterpret_cast<std::uintptr_t>(memory);
    key.size = size;
    key.worker = static_cast<std::uint16_t>(worker);
    key.access = static_cast<std::uint8_t>(access | FERRY_BTL_ACCESS_INTERNAL);
    return add(key, device);
}

Region& Regions::add(const ferry_btl_key& draft, ferry_device* device) {
    while (true) {
        try {
            return try_add(draft, device);
        } catch (const Error& problem) {
            if (problem.status() != FERRY_ERR_RESOURCE || !relieve_ || !relieve_(draft.size)) {
                throw;
            }
        }
    }
}

Region& Regions::try_add(const ferry_btl_key& draft, ferry_device* device) {
    ferry_btl_key key = draft;
    key.owner = owner_;
    key.rank = rank_;
    void* const memory = reinterpret_cast<void*>(key.address);
    const std::size_t size = key.size;
    ferry_btl_region description{};
    heap_.locate(memory, size, description);
    key.memory_kind = kind_of(description);
    if (device != nullptr) {
        key.memory_kind = FERRY_MEMORY_DEVICE;
        key.access = static_cast<std::uint8_t>((key.access & ~FERRY_ACCESS_ATOMIC) | FERRY_BTL_ACCESS_UNPINNED);
    }

    const std::scoped_lock lock{mutex_};
    key.slot = take_slot();
    key.stamp = ++last_stamp_;
    Region& region = at(key.slot);
    region.key = key;
    region.table = this;
    description.key = &region.key;
    for (std::size_t done = 0; done < registrars_.size(); ++done) {
        const Registrar& registrar = registrars_[done];
        if (!concerns(key, registrar)) {
            continue;
        }
        if (const ferry_status status =
                registrar.add(registrar.module, &description, region.key.module_data + registrar.key_offset);
            status < 0) {
            const std::string reason = support::last_error();
            withdraw(region, done);
            free_slots_.push_back(key.slot);
            throw error(status, "cannot register {} bytes: {}", size, reason);
        }
    }
    if (key.memory_kind == FERRY_MEMORY_HEAP && size != 0) {
        starts_on_heap_.insert(key.address);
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

void Regions::remove(Region& region) {
    const std::scoped_lock lock{mutex_};
    if (region.stamp.exchange(0) != 0) {
        withdraw(region, registrars_.size());
        free_slots_.push_back(region.key.slot);
        if (region.key.size != 0) {
            starts_on_heap_.extract(region.key.address);
        }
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

void Regions::withdraw(const Region& region, std::size_t registrars) const {
    for (const Registrar& registrar : std::span{registrars_}.first(registrars)) {
        if (concerns(region.key, registrar)) {
            registrar.remove(registrar.module, &region.key, region.key.module_data + registrar.key_offset);
        }
    }
}

}  // namespace ferry::memory
