// The argument types of puts, gets and atomics. The Remote<T> argument alone determines T, so the aliases accept
// whatever converts to them.
#pragma once

#include <cstring>

#include <ferry/cpp/borrowed.hpp>

namespace ferry {

/// The elements that a call reads: anything that converts to std::span<const T>, except a temporary container.
template <class T>
using Source = std::type_identity_t<detail::BorrowedSpan<T>>;
/// Like Source, but it also accepts a temporary container, which the operation then keeps.
template <class T>
using SourceOrTemporary = std::type_identity_t<const detail::MaybeOwnedSpan<T>&>;
/// The elements that a get fills: anything that converts to std::span<T>.
template <class T>
using Destination = std::type_identity_t<std::span<T>>;
/// A value that converts to T.
template <class T>
using Operand = std::type_identity_t<T>;

/// An atomic operation on a T, for Worker::try_atomic().
template <AtomicWord T>
struct Atomic {
    AtomicOp op;
    T operand;
    T compare{};          ///< the expected value of AtomicOp::compare_swap
    T* result = nullptr;  ///< if not null, receives the old value; borrowed until the operation completes

    [[nodiscard]] ferry_atomic_args native() const {
        ferry_atomic_args args{static_cast<std::uint32_t>(op), atomic_type_of<T>, {}, {}, result};
        std::memcpy(&args.operand, &operand, sizeof(T));
        std::memcpy(&args.compare, &compare, sizeof(T));
        return args;
    }
};

}  // namespace ferry
