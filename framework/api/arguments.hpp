// Checks at the C boundary.
#pragma once

#include <ferry/ferry.h>

#include "support/packing.hpp"

namespace ferry::api {

/// Every exported call's status passes through here, so that only a failure changes ferry_last_error().
[[gnu::always_inline]] inline ferry_status to_caller(ferry_status status) noexcept {
    return __builtin_expect(status < 0, 0) != 0 ? support::publish_error(status) : status;
}

template <class Body>
[[gnu::always_inline]] inline ferry_status guard(Body body) noexcept {
    return to_caller(support::guard(body));
}

[[gnu::cold]] inline ferry_status null_argument(const char* name) {
    return to_caller(support::fail(FERRY_ERR_ARGUMENT, "the argument '{}' is NULL", name));
}

template <class T>
T& required(T* pointer, const char* name) {
    if (pointer == nullptr) [[unlikely]] {
        support::check(null_argument(name));
    }
    return *pointer;
}

template <class T>
std::size_t size_of_struct(const T& given, const char* name) {
    if (given.struct_size <= sizeof given.struct_size) {
        throw support::error(FERRY_ERR_ARGUMENT, "set {}->struct_size to the size of the struct", name);
    }
    return given.struct_size;
}

/// A size-prefixed struct in this version's shape; all zeros for NULL.
template <class T>
T optional_struct(const T* given, const char* name) {
    if (given == nullptr) {
        return {};
    }
    const std::string_view bytes{reinterpret_cast<const char*>(given), size_of_struct(*given, name)};
    if (bytes.find_first_not_of('\0', sizeof(T)) != std::string_view::npos) {
        throw support::error(FERRY_ERR_UNSUPPORTED, "'{}' sets a field that this release of ferry does not know", name);
    }
    return support::widen(given, bytes.size());
}

/// Fills as much of the caller's size-prefixed struct as both know.
template <class T>
void hand_over(T found, T* wanted, const char* name) {
    found.struct_size = std::min(sizeof found, size_of_struct(required(wanted, name), name));
    std::memcpy(wanted, &found, found.struct_size);
}

}  // namespace ferry::api
