// Checks at the C boundary.
#pragma once

#include <ferry/ferry.h>

#include "support/error.hpp"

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

/// Throws unless a struct has the size that it has in this release's headers.
template <class T>
T& sized(T* given, const char* name) {
    if (required(given, name).struct_size != sizeof(T)) [[unlikely]] {
        throw support::error(FERRY_ERR_ARGUMENT,
                             "set {}->struct_size to the size of the struct, and build against this release's headers",
                             name);
    }
    return *given;
}

/// All zeros for NULL.
template <class T>
T optional_struct(const T* given, const char* name) {
    return given != nullptr ? sized(given, name) : T{};
}

}  // namespace ferry::api
