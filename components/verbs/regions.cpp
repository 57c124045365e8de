#include "regions.hpp"

namespace ferry::verbs {

KeyData Regions::add(const ferry_btl_region& region) {
    KeyData data = KeyData::of(*region.key, 0, 0);
    if (region.key->size != 0) {
        Region made = open(region, data);
        const std::scoped_lock lock{mutex_};
        regions_.emplace(region.key->stamp, std::move(made));
    }
    return data;
}

void Regions::remove(const ferry_btl_key& key) {
    std::unique_lock lock{mutex_};
    const auto ending = regions_.extract(key.stamp);
    lock.unlock();
    if (!ending) {
        return;
    }
    if (auto* const window = std::get_if<Windows::Window>(&ending.mapped())) {
        windows_.unbind(std::move(*window));
    } else {
        windows_.forget(*std::get<Owned<ibv_mr>>(ending.mapped()));
    }
}

Regions::Region Regions::open(const ferry_btl_region& region, KeyData& data) {
    const ferry_btl_key& key = *region.key;
    const unsigned access = access_of(key);
    if (const ferry_btl_key* const around = region.parent; around != nullptr && kit::is_brief(key)) {
        std::unique_lock lock{mutex_};
        ibv_mr& parent = *std::get<Owned<ibv_mr>>(regions_.at(around->stamp));
        lock.unlock();
        const std::uint64_t iova =
            iova_in(KeyData::hash_of(*around), around->address) + (key.address - around->address);
        if (auto window = windows_.bind(parent, iova, key.size, access & ~unsigned{IBV_ACCESS_LOCAL_WRITE})) {
            data = KeyData::of(key, window->native->rkey, iova);
            lkey_of(key) = parent.lkey;
            return std::move(*window);
        }
    }
    const bool on_device = key.memory_kind == FERRY_MEMORY_DEVICE;
    const bool may_be_parent = windows_.are_offered() && !on_device && (key.access & FERRY_ACCESS_ALL) == 0;
    // The NIC's atomics must follow each other in memory.
    const bool is_relaxed = relaxes_ordering_ && key.atomic_domain == 0;
    const std::uint64_t iova = iova_in(KeyData::hash_of(key), key.address);
    void* const memory = reinterpret_cast<void*>(key.address);
    const unsigned flags = access | (may_be_parent ? unsigned{IBV_ACCESS_MW_BIND} : 0U) |
                           (is_relaxed ? unsigned{IBV_ACCESS_RELAXED_ORDERING} : 0U);
    Owned<ibv_mr> pinned =
        on_device ? gpudirect_.pin(memory, key.size, iova, flags) : device_.pin(memory, key.size, iova, flags);
    data = KeyData::of(key, pinned->rkey, iova);
    lkey_of(key) = pinned->lkey;
    return pinned;
}

unsigned Regions::access_of(const ferry_btl_key& key) const {
    const auto grant = [&](unsigned bit, unsigned access) { return (key.access & bit) != 0 ? access : 0; };
    return grant(FERRY_ACCESS_READ, IBV_ACCESS_REMOTE_READ) |
           grant(FERRY_ACCESS_WRITE, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE) |
           grant(FERRY_ACCESS_ATOMIC, device_.has_atomics() ? IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_ATOMIC : 0) |
           grant(FERRY_BTL_ACCESS_LOCAL_WRITE, IBV_ACCESS_LOCAL_WRITE);
}

}  // namespace ferry::verbs
