// Which types may lie in registered memory, and be moved by another process.
#pragma once

#include <array>
#include <vector>

#include <ferry/cpp/values.hpp>

namespace ferry {

namespace rma {
template <class T>
class allocator;
}

template <class T>
class rma_vector;

/// True for a type whose bytes are its value in any process, and for arrays and RMA vectors of such types. A vector of
/// bool is not eligible, because it is not contiguous.
///
/// Specialise it as std::true_type to opt in a type that is not trivially copyable. Specialise it as std::false_type
/// for a struct that holds a pointer, which no trait can detect.
template <class T>
struct is_rma_eligible : std::bool_constant<Plain<T>> {};

/// The value of is_rma_eligible, ignoring const and volatile.
template <class T>
inline constexpr bool is_rma_eligible_v = is_rma_eligible<std::remove_cv_t<T>>::value;

/// A type that the RMA containers accept.
template <class T>
concept RmaEligible = is_rma_eligible_v<T>;

namespace detail {

template <class T>
inline constexpr bool is_rma_vector = false;
template <class T>
inline constexpr bool is_rma_vector<std::vector<T, rma::allocator<T>>> = true;
template <class T>
inline constexpr bool is_rma_vector<rma_vector<T>> = true;

/// An eligible type that is wholly contained in its own bytes, unlike a vector.
template <class T>
concept Bitwise = RmaEligible<T> && !is_rma_vector<std::remove_cv_t<T>>;

template <class T>
consteval bool require_eligible() {
    static_assert(RmaEligible<T>,
                  "ferry: this type is not RMA-eligible. Another process moves it as bytes, so it must be trivially "
                  "copyable and no pointer or view, an array of such, or a vector with ferry::rma::allocator. If its "
                  "bytes are its value, specialise ferry::is_rma_eligible<T> as std::true_type");
    return true;
}

}  // namespace detail

// NOLINTBEGIN(modernize-avoid-c-arrays)
// Internal: the specialisations for arrays.
template <class T>
struct is_rma_eligible<T[]> : std::bool_constant<detail::Bitwise<T>> {};
template <class T, std::size_t Size>
struct is_rma_eligible<T[Size]> : std::bool_constant<detail::Bitwise<T>> {};
// NOLINTEND(modernize-avoid-c-arrays)
// Internal: the specialisation for std::array.
template <class T, std::size_t Size>
struct is_rma_eligible<std::array<T, Size>> : std::bool_constant<detail::Bitwise<T>> {};
// Internal: the specialisations for vectors. A vector of bool is not contiguous.
template <class T>
struct is_rma_eligible<std::vector<T, rma::allocator<T>>>
    : std::bool_constant<RmaEligible<T> && !std::same_as<T, bool>> {};
template <class T>
struct is_rma_eligible<rma_vector<T>> : std::bool_constant<RmaEligible<T>> {};

}  // namespace ferry
