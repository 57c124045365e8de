#pragma once

#include <deque>

namespace ferry::support {

/// Records that are used again as they were left, so that a steady state allocates nothing. Each T has a
/// ListHook<T> named `hook`, which is the pool's while the record is free.
template <class T>
class Pool {
public:
    /// The record that take() would give without allocating; null if there is none.
    [[nodiscard]] T* spare() const { return free_; }

    T& take() {
        if (free_ == nullptr) [[unlikely]] {
            return records_.emplace_back();
        }
        T& record = *free_;
        free_ = record.hook.next;
        return record;
    }

    /// Those that are free too.
    [[nodiscard]] std::deque<T>& all() { return records_; }

    void give_back(T& record) {
        record.hook.next = free_;
        free_ = &record;
    }

private:
    T* free_ = nullptr;
    std::deque<T> records_;
};

}  // namespace ferry::support
