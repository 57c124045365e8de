#pragma once

#include <bit>
#include <cstdint>
#include <vector>

#include "support/list.hpp"

namespace ferry::tag {

/// An item's place in one HashQueue.
template <class T>
struct Slot {
    support::ListHook<Slot> hook;
    std::uint64_t hash = 0;
    T* item = nullptr;
};

/// A hash table that owns nothing, and keeps the items of one hash in the order in which they came. It uses the hash's
/// high bits.
template <class T>
class HashQueue {
public:
    /// Makes sure that add() cannot fail while it holds no more than that.
    void reserve(std::size_t count) {
        if (count > capacity_) [[unlikely]] {
            grow(count);
        }
    }

    void add(Slot<T>& slot, T& item, std::uint64_t hash) {
        slot.hash = hash;
        slot.item = &item;
        buckets_[hash >> shift_].push_back(slot);
    }

    void remove(Slot<T>& slot) { buckets_[slot.hash >> shift_].remove(slot); }

    /// Null if there is none. Only after reserve().
    template <class Accepts>
    [[nodiscard]] T* oldest(std::uint64_t hash, Accepts accepts) const {
        for (const Slot<T>* slot = buckets_[hash >> shift_].first(); slot != nullptr; slot = slot->hook.next) {
            if (slot->hash == hash && accepts(*slot->item)) {
                return slot->item;
            }
        }
        return nullptr;
    }

private:
    [[gnu::noinline]] void grow(std::size_t count) {
        std::vector<support::List<Slot<T>>> old(std::bit_ceil(std::max<std::size_t>(2 * count, 64)));
        std::swap(old, buckets_);
        capacity_ = buckets_.size() / 2;
        shift_ = std::countl_zero(std::uint64_t{buckets_.size()}) + 1;
        for (support::List<Slot<T>>& bucket : old) {
            while (Slot<T>* slot = bucket.first()) {
                bucket.remove(*slot);
                add(*slot, *slot->item, slot->hash);
            }
        }
    }

    std::vector<support::List<Slot<T>>> buckets_;
    std::size_t capacity_ = 0;
    int shift_ = 0;
};

}  // namespace ferry::tag
