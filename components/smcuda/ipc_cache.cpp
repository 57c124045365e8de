#include "ipc_cache.hpp"

#include <cstring>

namespace ferry::smcuda {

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
            bytes_ -= import.size;
        }
        by_use_.erase(by_name_.extract({import.owner, import.device, import.id}).mapped());
    }
}

IpcCache::~IpcCache() {
    close_idle([](const Import&) { return true; });
}

IpcCache::Use IpcCache::open(const ferry_btl_key& key, const DeviceEntry& entry, const ferry_device_allocation& local) {
    const std::scoped_lock lock{mutex_};
    const Name name{key.owner, local.device, entry.id};
    auto known = by_name_.find(name);
    const bool is_new = known == by_name_.end();
    if (is_new) {
        accelerator_ = scope_.accelerator();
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
        kit::guard([&] { map(import, key, entry, local); });
        import.users = 0;
    }
    by_use_.splice(by_use_.end(), by_use_, known->second);
    if (import.mapped == nullptr) {
        return nullptr;
    }
    ++import.users;
    return {&import, {this}};
}

void IpcCache::map(Import& import, const ferry_btl_key& key, const DeviceEntry& entry,
                   const ferry_device_allocation& local) {
    make_room(entry.has_handle != 0 ? entry.size : 0);
    if (entry.has_handle == 0) {
        explain(key.rank, {entry.refusal.data(), strnlen(entry.refusal.data(), entry.refusal.size())}, false);
        return;
    }
    if (!limits_.same_device && std::memcmp(&entry.uuid, &local.uuid, sizeof local.uuid) == 0) {
        explain(key.rank, "it is on the same GPU, and btl_smcuda_use_cuda_ipc_same_gpu is off", true);
        return;
    }
    void* base = nullptr;
    const auto attempt = [&] {
        return accelerator_.operations->open_handle(local.device, &entry.uuid, &entry.handle, &base);
    };
    ferry_status status = attempt();
    if (status == FERRY_ERR_RESOURCE && bytes_ != 0) {
        close_idle([](const Import& old) { return old.mapped != nullptr; });
        status = attempt();
    }
    if (status < 0) {
        import.uses_until_retry = status == FERRY_ERR_RESOURCE ? 64 : 0;
        explain(key.rank, kit::host().last_error(), false);
        return;
    }
    import.mapped = static_cast<std::byte*>(base);
    bytes_ += import.size;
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

void IpcCache::explain(std::uint32_t rank, const std::string& reason, bool was_asked_for) {
    const std::string text = "device memory of rank " + std::to_string(rank) +
                             " is staged through the host, which is slower than CUDA IPC: " + reason;
    if (explained_.insert(text).second) {
        was_asked_for ? scope_.note(text) : scope_.warn(text);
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
