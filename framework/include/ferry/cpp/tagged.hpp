// The argument types of tagged messages.
#pragma once

#include <algorithm>
#include <ranges>
#include <vector>

#include <ferry/cpp/borrowed.hpp>

namespace ferry {

/// The value by which a receive selects messages.
using Tag = std::uint64_t;
/// A message's `source`, `tag` and `size` in bytes as it was sent; see ferry_tag_receive(3).
using Envelope = ferry_envelope;

/// As Filter::source, it accepts every worker of every rank.
inline constexpr Peer any_source{FERRY_ANY_RANK};

/// Accepts a message from `source` whose tag equals `tag` in the bits of `mask`.
struct Filter {
    Peer source = any_source;
    Tag tag = 0;
    Tag mask = ~Tag{0};

    /// Accepts every tag from that peer.
    static constexpr Filter all_from(Peer peer) { return {peer, 0, 0}; }

    [[nodiscard]] constexpr ferry_filter native() const { return {source.native(), tag, mask}; }
};

/// A synchronous send completes only once a receive has matched it.
enum class SendMode : std::uint32_t { standard = 0, synchronous = FERRY_SEND_SYNCHRONOUS };

/// A message that Worker::claim() has matched, like an MPI_Message. Pass it once to the same worker's redeem().
struct Claimed {
    Envelope envelope;
    std::uint64_t ticket;
};

namespace detail {

// An element that describes a buffer. A range of these is a list of buffers, not data.
template <class T>
concept Descriptor = std::ranges::view<T> || std::same_as<T, ferry_segment> || requires(T part) { part.iov_base; };

template <class Range, class Byte>
concept BufferOf = std::ranges::contiguous_range<Range> && Plain<std::ranges::range_value_t<Range>> &&
                   !Descriptor<std::ranges::range_value_t<Range>> &&
                   (std::is_const_v<Byte> || (std::ranges::borrowed_range<Range> &&
                                              std::ranges::output_range<Range, std::ranges::range_value_t<Range>>));

template <class List, class Byte>
concept ListOf = std::ranges::input_range<List> &&
                 std::convertible_to<std::ranges::range_reference_t<const std::remove_cvref_t<List>>, std::span<Byte>>;

/// A temporary that owns its memory: a buffer, or a list of buffers.
template <class Range, class Byte>
concept TemporaryData = Temporary<Range> && (BufferOf<Range, Byte> ||
                                             (ListOf<Range, Byte> && Temporary<std::ranges::range_value_t<Range>>));

/// One buffer that the caller keeps.
template <class Range, class Byte>
concept BorrowedBuffer = BufferOf<Range, Byte> && !Temporary<Range>;

template <std::ranges::contiguous_range Range>
ferry_segment segment_of(Range&& range) {
    const std::span part{std::ranges::data(range), std::ranges::size(range)};
    return {const_cast<std::ranges::range_value_t<Range>*>(part.data()), part.size_bytes()};
}

/// A buffer argument: one contiguous range, or a list of spans of bytes. It takes ownership of a temporary.
template <class Byte>
class Segments {
    using Part = std::conditional_t<std::is_const_v<Byte>, MaybeOwnedSpan<std::byte>, std::span<Byte>>;

public:
    Segments() = default;

    template <BorrowedBuffer<Byte> Range>
    Segments(Range&& range) : only_{segment_of(range)} {}  // NOLINT(*-forwarding-reference-overload)

    template <TemporaryData<Byte> Range>
    Segments(Range&& temporary) {  // NOLINT(*-forwarding-reference-overload)
        const auto kept = take_ownership(std::forward<Range>(temporary));
        *this = Segments(*kept);
        owner_ = kept;
    }

    template <ListOf<Byte> List>
    Segments(const List& list) {
        for (const std::span<Byte> part : list) {
            many_.push_back(segment_of(part));
        }
    }

    Segments(std::initializer_list<Part> list) : Segments(std::span{list}) {
        if constexpr (std::is_const_v<Byte>) {
            if (std::ranges::any_of(list, [](const Part& part) { return part.owner() != nullptr; })) {
                owner_ = std::make_shared<std::vector<Part>>(list);
            }
        }
    }

    [[nodiscard]] const ferry_segment* data() const { return many_.empty() ? &only_ : many_.data(); }
    [[nodiscard]] std::size_t size() const { return many_.empty() ? 1 : many_.size(); }
    /// Null if the caller owns the memory.
    [[nodiscard]] const std::shared_ptr<const void>& owner() const { return owner_; }

private:
    ferry_segment only_{};
    std::vector<ferry_segment> many_;
    std::shared_ptr<const void> owner_;
};

}  // namespace detail

/// The data of a send: one contiguous range of Plain elements, or a list of ranges of bytes, as in `{bytes_of(header),
/// body}`. The list itself is copied.
using Gather = detail::Segments<const std::byte>;
/// The room of a receive: one writable contiguous range of Plain elements, or a list of std::span<std::byte>. The list
/// itself is copied. The range cannot be a temporary container.
using Scatter = detail::Segments<std::byte>;

}  // namespace ferry
