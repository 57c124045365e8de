// The argument types of puts, gets and atomics.
#pragma once

#include <cstring>

#include <ferry/cpp/borrowed.hpp>

namespace ferry {

// type_identity makes the Remote<T> argument alone determine T, so that these accept whatever converts.
template <class T>
using Source = std::type_identity_t<detail::BorrowedSpan<T>>;
template <class T>
using SourceOrTemporary = std::type_identity_t<const detail::MaybeOwnedSpan<T>&>;
template <class T>
using Destination = std::type_identity_t<std::span<T>>;
template <class T>
using Operand = std::type_identity_t<T>;

/// An atomic operation on a T; with `result`, it fetches the old value.
template <AtomicWord T>
struct Atomic {
    AtomicOp op;
    T operand;
    T compare{};
    T* result = nullptr;

    [[nodiscard]] ferry_atomic_args native() const {
        ferry_atomic_args args{static_cast<std::uint32_t>(op), atomic_type_of<T>, {}, {}, result};
        std::memcpy(&args.operand, &operand, sizeof(T));
        std::memcpy(&args.compare, &compare, sizeof(T));
        return args;
    }
};

}  // namespace ferry
