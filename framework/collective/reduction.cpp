#include "collective/reduction.hpp"

#include <array>
#include <cstring>
#include <utility>

#include <ferry/kit/access.hpp>

#include "wireup/wireup.hpp"

namespace ferry::collective {
namespace {

template <class T, std::uint32_t Op>
T combine(T first, T second) {
    if constexpr (Op == FERRY_ATOMIC_SWAP) {
        return second;
    } else if constexpr (Op != FERRY_ATOMIC_ADD) {
        return kit::detail::combine(Op, first, second);
    } else if constexpr (std::is_integral_v<T>) {
        return static_cast<T>(static_cast<std::make_unsigned_t<T>>(first) +
                              static_cast<std::make_unsigned_t<T>>(second));
    } else {
        return first + second;
    }
}

// Through arrays of a fixed size, which the compiler vectorizes with no test for overlap.
template <class T, std::uint32_t Op, std::size_t Count>
[[gnu::always_inline]] inline void reduce_block(std::byte* result, const std::byte* first, const std::byte* second) {
    std::array<T, Count> ours;    // NOLINT(*-member-init)
    std::array<T, Count> theirs;  // NOLINT(*-member-init)
    std::memcpy(ours.data(), first, sizeof ours);
    std::memcpy(theirs.data(), second, sizeof theirs);
    for (std::size_t index = 0; index < Count; ++index) {
        ours[index] = combine<T, Op>(ours[index], theirs[index]);
    }
    std::memcpy(result, ours.data(), sizeof ours);
}

template <class T, std::uint32_t Op>
void reduce(std::byte* result, const std::byte* first, const std::byte* second, std::size_t size) {
    constexpr std::size_t block = 16;
    std::size_t offset = 0;
#pragma GCC unroll 4
    for (; offset + block <= size; offset += block) {
        reduce_block<T, Op, block / sizeof(T)>(result + offset, first + offset, second + offset);
    }
    for (; offset < size; offset += sizeof(T)) {
        reduce_block<T, Op, 1>(result + offset, first + offset, second + offset);
    }
}

template <class T>
constexpr auto reductions_of = []<std::uint32_t... Op>(std::integer_sequence<std::uint32_t, Op...>) {
    return std::array<Reduction, sizeof...(Op)>{reduce<T, Op>...};
}(std::make_integer_sequence<std::uint32_t, FERRY_ATOMIC_CSWAP>{});

}  // namespace

Reduction reduction_for(std::uint32_t op, std::uint32_t type) {
    static constexpr std::array by_type{reductions_of<std::int32_t>, reductions_of<std::uint32_t>,
                                        reductions_of<std::int64_t>, reductions_of<std::uint64_t>,
                                        reductions_of<float>,        reductions_of<double>};
    return op != FERRY_ATOMIC_CSWAP && wireup::has(wireup::valid_atomics, {op, type, {}, {}, nullptr})
               ? by_type[type][op]
               : nullptr;
}

}  // namespace ferry::collective
