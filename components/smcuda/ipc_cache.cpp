#include "ipc_cache.hpp"

#include <array>
#include <cstring>

namespace ferry::smcuda {
namespace {

// The driver packs small allocations into blocks, and a handle opens the whole block.
std::uint64_t bytes_held(std::uint64_t size) { return kit::round_up(size, std::uint64_t{2} << 20U); }

/// The caches that have been used.
struct Caches {
    static Caches& of_process() {
        // Never destroyed, since a context may end after the static objects; not on the heap, since plugins unload.
        alignas(Caches) static std::array<std::byte, sizeof(Caches)> storage;
        static auto* const caches = new (storage.data()) Caches;
        return *caches;
    }

    std::mutex mutex;
    std::set<IpcCache*> all;
};

}  // namespace

template <class Condition>
void IpcCache::close_idle(Condition condition) noexcept {
    // Close one at a time, since the condition may depend on what is still open.
    for (auto next = by_use_.begin(); next != by_use_.end();) {
        const Import& import = *next++;
        if (import.users != 0 || !condition(import)) {
            continue;
        }
        if (import.mapped != nullptr) {
            accelerator_.operations->close_handle(import.device, import.mapped);
            bytes_ -= bytes_held(import.size);
        }
        by_use_.erase(by_name_.extract({import.owner, import.device, import.id}).mapped());
    }
}

IpcCache::~IpcCache() {
    if (accelerator_.operations != nullptr) {
        const std::scoped_lock lock{Caches::of_process().mutex};
        Caches::of_process().all.erase(this);
    }
    close_idle([](const Import&) { return true; });
}

ferry_status IpcCache::open(const PeerProcess& owner, const ferry_btl_key& key, const DeviceEntry& entry,
                            const ferry_device_allocation& local, Use& use) {
    const std::scoped_lock lock{mutex_};
    if (!limits_.same_device && std::memcmp(&entry.uuid, &local.uuid, sizeof local.uuid) == 0) {
        explain(key.rank, "it is on the same GPU, and btl_smcuda_use_cuda_ipc_same_gpu is off", true);
        return FERRY_ERR_UNREACHABLE;
    }
    if (accelerator_.operations == nullptr) {
        accelerator_ = scope_.accelerator();
        const std::scoped_lock all{Caches::of_process().mutex};
        Caches::of_process().all.insert(this);
    }
    const Name name{key.owner, local.device, entry.id};
    auto known = by_name_.find(name);
    const bool is_new = known == by_name_.end();
    if (is_new) {
        // Another allocation at the same address says that the owner has freed the old one.
        for (Import& old : by_use_) {
            old.stale = old.stale || (old.owner == key.owner && old.id != entry.id &&
                                      old.base < entry.base + entry.size && entry.base < old.base + old.size);
        }
        close_idle([](const Import& old) { return old.stale; });

        std::list<Import> made{{key.owner, local.device, entry.id, entry.base, entry.size}};
        known = by_name_.emplace(name, made.begin()).first;
        by_use_.splice(by_use_.end(), made);
    }
    Import& import = *known->second;
    const bool is_due = import.uses_until_retry == 1;
    import.uses_until_retry -= import.uses_until_retry != 0 ? 1 : 0;
    if (is_new || is_due) {
        import.users = 1;
        const ferry_status status = kit::guard([&] { return map(import, owner, entry); });
        import.users = 0;
        if (status < 0) {
            // A descriptor may be out of reach where a plain handle is not, so the owner is asked to copy.
            const bool has_descriptor = entry.handle.descriptor >= 0;
            import.refusal = has_descriptor ? FERRY_ERR_UNSUPPORTED : FERRY_ERR_UNREACHABLE;
            import.uses_until_retry = status == FERRY_ERR_RESOURCE ? 64 : 0;
            explain(key.rank, kit::host().last_error(), has_descriptor);
        }
    }
    by_use_.splice(by_use_.end(), by_use_, known->second);
    if (import.mapped == nullptr) {
        return import.refusal;
    }
    ++import.users;
    use = {&import, {this}};
    return FERRY_DONE;
}

ferry_status IpcCache::map(Import& import, const PeerProcess& owner, const DeviceEntry& entry) {
    make_room(bytes_held(entry.size));
    ferry_ipc_handle handle = entry.handle;
    const kit::Descriptor file = handle.descriptor >= 0 ? owner.copy_descriptor(handle.descriptor) : kit::Descriptor{};
    handle.descriptor = file.get();
    void* base = nullptr;
    const auto attempt = [&] {
        return accelerator_.operations->open_handle(import.device, &entry.uuid, &handle, &base);
    };
    ferry_status status = attempt();
    if (status == FERRY_ERR_RESOURCE && close_idle_everywhere()) {
        status = attempt();
    }
    if (status == FERRY_DONE) {
        import.mapped = static_cast<std::byte*>(base);
        bytes_ += bytes_held(import.size);
    }
    return status;
}

bool IpcCache::close_idle_everywhere() {
    bool has_closed = false;
    const std::scoped_lock all{Caches::of_process().mutex};
    for (IpcCache* const cache : Caches::of_process().all) {
        // A cache that is busy may be waiting for the list.
        if (std::unique_lock lock{cache->mutex_, std::defer_lock}; cache == this || lock.try_lock()) {
            const std::uint64_t before = cache->bytes_;
            cache->close_idle([](const Import& old) { return old.mapped != nullptr; });
            has_closed = has_closed || cache->bytes_ != before;
        }
    }
    return has_closed;
}

void IpcCache::make_room(std::uint64_t bytes) {
    const std::uint64_t before = bytes_;
    close_idle([&](const Import&) { return exceeds_limits(bytes); });
    if (bytes_ != before && ++evictions_ == 1000) {
        scope_.warn(
            "the peers' device allocations are often closed to make room for others, which is slow; raise "
            "btl_smcuda_cuda_ipc_cache_bytes or btl_smcuda_cuda_ipc_cache_handles");
    }
}

void IpcCache::explain(std::uint32_t rank, const std::string& reason, bool is_expected) {
    const std::string text = "device memory of rank " + std::to_string(rank) +
                             (is_expected ? " is not opened by CUDA IPC: "
                                          : " is staged through the host, which is slower than CUDA IPC: ") +
                             reason;
    if (explained_.insert(text).second) {
        is_expected ? scope_.note(text) : scope_.warn(text);
    }
}

void IpcCache::release(Import& import) noexcept {
    const std::scoped_lock lock{mutex_};
    import.last_used = std::chrono::steady_clock::now();
    if (--import.users == 0 && (import.stale || exceeds_limits(0))) {
        // Keep the most recent even if it alone exceeds the byte limit, or a large pool would be reopened for each
        // transfer.
        const Import* const spared = limits_.handles != 0 && limits_.bytes != 0 ? &by_use_.back() : nullptr;
        close_idle([&](const Import& old) { return old.stale || (&old != spared && exceeds_limits(0)); });
    }
}

void IpcCache::close_unused() noexcept {
    const std::scoped_lock lock{mutex_};
    const auto long_ago = std::chrono::steady_clock::now() - std::chrono::seconds{1};
    close_idle([&](const Import& import) { return import.mapped != nullptr && import.last_used < long_ago; });
}

void IpcCache::forget(std::uint64_t owner) {
    const std::scoped_lock lock{mutex_};
    for (Import& import : by_use_) {
        import.stale = import.stale || import.owner == owner;
    }
    close_idle([](const Import& import) { return import.stale; });
}

}  // namespace ferry::smcuda
