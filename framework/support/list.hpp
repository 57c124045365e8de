#pragma once

namespace ferry::support {

template <class T>
struct ListHook {
    T* previous = nullptr;
    T* next = nullptr;
};

/// A list that allocates nothing and owns nothing: each T has a ListHook<T> named `hook`.
template <class T>
class List {
public:
    [[nodiscard]] bool empty() const { return first_ == nullptr; }
    /// Null if there is none.
    [[nodiscard]] T* first() const { return first_; }
    [[nodiscard]] T* last() const { return last_; }

    void push_back(T& item) {
        item.hook = {last_, nullptr};
        (last_ != nullptr ? last_->hook.next : first_) = &item;
        last_ = &item;
    }

    void remove(T& item) {
        (item.hook.previous != nullptr ? item.hook.previous->hook.next : first_) = item.hook.next;
        (item.hook.next != nullptr ? item.hook.next->hook.previous : last_) = item.hook.previous;
    }

private:
    T* first_ = nullptr;
    T* last_ = nullptr;
};

}  // namespace ferry::support
