// Buffer arguments of non-blocking operations, which may outlive a temporary argument.
#pragma once

#include <memory>
#include <vector>

#include <ferry/cpp/values.hpp>

namespace ferry::detail {

/// An rvalue range that owns its elements, such as a temporary vector.
template <class Range>
concept Temporary = std::ranges::range<Range> && !std::ranges::borrowed_range<Range>;

template <class T>
inline constexpr bool is_list = false;
template <class T>
inline constexpr bool is_list<std::initializer_list<T>> = true;

/// Moves or copies a temporary's elements to the heap.
template <Temporary Range>
auto take_ownership(Range&& temporary) {
    using Value = std::remove_cvref_t<Range>;
    if constexpr (std::same_as<Value, TemporaryBytes> || std::is_array_v<Value> || is_list<Value>) {
        using Element = std::ranges::range_value_t<Range>;
        return std::make_shared<std::vector<Element>>(std::ranges::begin(temporary), std::ranges::end(temporary));
    } else {
        static_assert(std::constructible_from<Value, Range>,
                      "ferry: this temporary ends before its operation does, and can be neither moved nor copied; give "
                      "it a name");
        return std::make_shared<Value>(std::forward<Range>(temporary));
    }
}

/// A span that the caller keeps valid until the operation completes. It rejects temporaries.
template <class T>
class BorrowedSpan : public std::span<const T> {
    using Span = std::span<const T>;

public:
    BorrowedSpan() = default;
    template <std::convertible_to<Span> Range>
        requires(!Temporary<Range>)
    BorrowedSpan(Range&& range) : Span(std::forward<Range>(range)) {}  // NOLINT(*-forwarding-reference-overload)
    template <std::contiguous_iterator First>
    BorrowedSpan(First first, std::size_t count) : Span(first, count) {}
    template <std::contiguous_iterator First, std::sized_sentinel_for<First> Last>
    BorrowedSpan(First first, Last last) : Span(first, last) {}

    template <std::convertible_to<Span> Range>
        requires Temporary<Range>
    BorrowedSpan(Range&&) = delete;  // ferry: a temporary would end before its operation; give it a name
};

/// A BorrowedSpan that also accepts a temporary, and then owns its elements.
template <class T>
class MaybeOwnedSpan : public BorrowedSpan<T> {
public:
    MaybeOwnedSpan() = default;
    template <std::convertible_to<std::span<const T>> Range>
        requires(!Temporary<Range> && !std::same_as<std::remove_cvref_t<Range>, MaybeOwnedSpan>)
    MaybeOwnedSpan(Range&& range)
        : BorrowedSpan<T>(std::forward<Range>(range)) {}  // NOLINT(*-forwarding-reference-overload)
    template <std::contiguous_iterator First>
    MaybeOwnedSpan(First first, std::size_t count) : BorrowedSpan<T>(first, count) {}
    template <std::contiguous_iterator First, std::sized_sentinel_for<First> Last>
    MaybeOwnedSpan(First first, Last last) : BorrowedSpan<T>(first, last) {}

    template <std::convertible_to<std::span<const T>> Range>
        requires(Temporary<Range> && !std::same_as<std::remove_cvref_t<Range>, MaybeOwnedSpan>)
    MaybeOwnedSpan(Range&& temporary)  // NOLINT(*-forwarding-reference-overload)
        : MaybeOwnedSpan(take_ownership(std::forward<Range>(temporary))) {}

    /// Null if the caller owns the elements.
    [[nodiscard]] const std::shared_ptr<const void>& owner() const { return owner_; }

private:
    template <class Range>
    explicit MaybeOwnedSpan(std::shared_ptr<Range> owner) : BorrowedSpan<T>(*owner), owner_{std::move(owner)} {}

    std::shared_ptr<const void> owner_;
};

}  // namespace ferry::detail

template <class T>
inline constexpr bool std::ranges::enable_borrowed_range<ferry::detail::BorrowedSpan<T>> = true;
template <class T>
inline constexpr bool std::ranges::enable_view<ferry::detail::BorrowedSpan<T>> = true;
