// The posted and unexpected queues. A filter's pattern is its mask, and whether it names a source. All filters of one
// pattern that accept a given message have the same hash, so a match costs one look-up for each pattern in use,
// however long the queues are.
#pragma once

#include <algorithm>
#include <array>
#include <span>

#include <ferry/ferry.h>

#include "tag/hash_queue.hpp"

namespace ferry::tag {

constexpr bool same_peer(ferry_peer a, ferry_peer b) { return a.rank == b.rank && a.worker == b.worker; }

constexpr bool accepts(const ferry_filter& filter, ferry_peer source, std::uint64_t tag) {
    return ((filter.tag ^ tag) & filter.mask) == 0 &&
           (filter.source.rank == FERRY_ANY_RANK || same_peer(filter.source, source));
}

struct Pattern {
    static constexpr Pattern of(const ferry_filter& filter) {
        return {filter.mask, filter.source.rank == FERRY_ANY_RANK};
    }

    [[nodiscard]] constexpr std::uint64_t hash(ferry_peer source, std::uint64_t tag) const {
        const std::uint64_t from = any_source ? 0 : (std::uint64_t{source.rank} << 8U | source.worker) + 1;
        const std::uint64_t mixed = ((tag & mask) ^ from * 0xbf58476d1ce4e5b9) + mask;
        return (mixed ^ mixed >> 32U) * 0x9e3779b97f4a7c15;
    }

    friend constexpr bool operator==(Pattern, Pattern) = default;

    std::uint64_t mask;
    bool any_source;
};

/// Messages mostly come in the order of their receives, so a queue is indexed only when a search runs longer than this.
inline constexpr int short_search = 4;

/// Receives that wait for a message. Each T has a `filter`, a `completion`, a ListHook<T> `hook`, two Slot<T>, `slot`
/// and `completion_slot`, and a number `order`.
template <class T>
class PostedQueue {
public:
    /// The oldest first.
    [[nodiscard]] const support::List<T>& all() const { return all_; }

    void add(T& receive) {
        receive.order = 0;
        all_.push_back(receive);
        first_recent_ = first_recent_ != nullptr ? first_recent_ : &receive;
    }

    void remove(T& receive) {
        if (receive.order != 0) [[unlikely]] {
            remove_from_index(receive);
        } else if (first_recent_ == &receive) {
            first_recent_ = receive.hook.next;
        }
        all_.remove(receive);
    }

    /// The oldest that accepts the message; null if none does.
    [[nodiscard, gnu::always_inline]] T* find(ferry_peer source, std::uint64_t tag) {
        T* const first = all_.first();
        return first == nullptr || accepts(first->filter, source, tag) ? first : search(source, tag);
    }

    /// The oldest that has that completion; null if there is none.
    [[nodiscard]] T* find(const ferry_completion* completion) {
        const auto has_it = [&](const T& receive) { return receive.completion == completion; };
        return search([&] { return indexed_ != 0 ? by_completion_.oldest(hash_of(completion), has_it) : nullptr; },
                      has_it);
    }

private:
    struct InUse {
        Pattern pattern;
        std::size_t receives;
    };

    static std::uint64_t hash_of(const ferry_completion* completion) {
        return reinterpret_cast<std::uintptr_t>(completion) * 0x9e3779b97f4a7c15;
    }

    [[gnu::noinline]] T* search(ferry_peer source, std::uint64_t tag) {
        return search([&] { return look_up(source, tag); },
                      [&](const T& receive) { return accepts(receive.filter, source, tag); });
    }

    T* search(std::invocable auto look_in_index, std::predicate<const T&> auto is_wanted) {
        if (T* const found = look_in_index()) {
            return found;
        }
        T* receive = first_recent_;
        for (int looks = 0; looks < short_search; ++looks, receive = receive->hook.next) {
            if (receive == nullptr || is_wanted(*receive)) {
                return receive;
            }
        }
        for (; first_recent_ != nullptr; first_recent_ = first_recent_->hook.next) {
            add_to_index(*first_recent_);
        }
        return look_in_index();
    }

    [[nodiscard]] T* look_up(ferry_peer source, std::uint64_t tag) const {
        T* oldest = nullptr;
        for (const InUse& use : patterns_) {
            T* const candidate = table_.oldest(use.pattern.hash(source, tag),
                                               [&](const T& receive) { return accepts(receive.filter, source, tag); });
            if (candidate != nullptr && (oldest == nullptr || candidate->order < oldest->order)) {
                oldest = candidate;
            }
        }
        return oldest;
    }

    void add_to_index(T& receive) {
        const Pattern pattern = Pattern::of(receive.filter);
        table_.reserve(indexed_ + 1);
        by_completion_.reserve(indexed_ + 1);
        const auto known = std::ranges::find(patterns_, pattern, &InUse::pattern);
        ++(known != patterns_.end() ? *known : patterns_.emplace_back(InUse{pattern, 0})).receives;
        receive.order = ++last_order_;
        table_.add(receive.slot, receive, pattern.hash(receive.filter.source, receive.filter.tag));
        by_completion_.add(receive.completion_slot, receive, hash_of(receive.completion));
        ++indexed_;
    }

    [[gnu::noinline]] void remove_from_index(T& receive) {
        table_.remove(receive.slot);
        by_completion_.remove(receive.completion_slot);
        --indexed_;
        const auto use = std::ranges::find(patterns_, Pattern::of(receive.filter), &InUse::pattern);
        if (--use->receives == 0) {
            *use = patterns_.back();
            patterns_.pop_back();
        }
    }

    support::List<T> all_;
    T* first_recent_ = nullptr;  // it and those after it are not indexed
    std::size_t indexed_ = 0;
    HashQueue<T> table_;
    HashQueue<T> by_completion_;
    std::vector<InUse> patterns_;
    std::uint64_t last_order_ = 0;
};

/// Patterns by which unexpected messages can be indexed at once: MPI's wildcards make four.
inline constexpr std::size_t most_indexes = 4;

/// Messages that wait for a receive. Each T has an `envelope`, a ListHook<T> `hook`, and `slots`, one for each index.
/// The patterns of receives to come are not known, so an index is built when a search for a pattern runs long.
template <class T>
class UnexpectedQueue {
public:
    /// Null if there is none.
    [[nodiscard]] T* oldest() const { return all_.first(); }

    void add(T& message) {
        for (Index& index : indexes()) {
            index.table.reserve(size_ + 1);
        }
        all_.push_back(message);
        ++size_;
        for (Index& index : indexes()) {
            enter(index, message);
        }
    }

    void remove(T& message) {
        for (Index& index : indexes()) {
            index.table.remove(slot_of(index, message));
        }
        all_.remove(message);
        if (--size_ == 0) {
            indexes_in_use_ = 0;
        }
    }

    /// The oldest that the filter accepts; null if there is none.
    [[nodiscard]] T* find(const ferry_filter& filter) {
        const auto accepted = [&](const T& message) {
            return accepts(filter, message.envelope.source, message.envelope.tag);
        };
        const Pattern pattern = Pattern::of(filter);
        auto index = std::ranges::find(indexes(), pattern, &Index::pattern);
        if (index == indexes().end()) {
            T* message = all_.first();
            for (int looks = 0; looks < short_search; ++looks, message = message->hook.next) {
                if (message == nullptr || accepted(*message)) {
                    return message;
                }
            }
            index = build_index(pattern);
        }
        index->last_use = ++uses_;
        return index->table.oldest(pattern.hash(filter.source, filter.tag), accepted);
    }

private:
    struct Index {
        Pattern pattern{};
        HashQueue<T> table;
        std::uint64_t last_use = 0;
    };

    std::span<Index> indexes() { return std::span{indexes_}.first(indexes_in_use_); }
    Slot<T>& slot_of(const Index& index, T& message) {
        return message.slots[static_cast<std::size_t>(&index - indexes_.data())];
    }
    void enter(Index& index, T& message) {
        index.table.add(slot_of(index, message), message,
                        index.pattern.hash(message.envelope.source, message.envelope.tag));
    }

    [[gnu::noinline]] auto build_index(Pattern pattern) -> typename std::span<Index>::iterator {
        HashQueue<T> table;
        table.reserve(size_);
        const bool is_full = indexes_in_use_ == most_indexes;
        indexes_in_use_ += is_full ? 0 : 1;
        const auto index = is_full ? std::ranges::min_element(indexes(), {}, &Index::last_use) : indexes().end() - 1;
        *index = {pattern, std::move(table)};
        for (T* message = all_.first(); message != nullptr; message = message->hook.next) {
            enter(*index, *message);
        }
        return index;
    }

    support::List<T> all_;
    std::size_t size_ = 0;
    std::size_t indexes_in_use_ = 0;
    std::uint64_t uses_ = 0;
    std::array<Index, most_indexes> indexes_;
};

}  // namespace ferry::tag
