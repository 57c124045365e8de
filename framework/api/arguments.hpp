// Checks at the C boundary.
#pragma once

#include <ferry/ferry.h>

#include "support/packing.hpp"

namespace ferry::api {

[[gnu::cold]] inline ferry_status null_argument(const char* name) {
    return support::fail(FERRY_ERR_ARGUMENT, "the argument '{}' is NULL", name);
}

template <class T>
T& required(T* pointer, const char* name) {
    if (pointer == nullptr) [[unlikely]] {
        support::check(null_argument(name));
    }
    return *pointer;
}

/// A size-prefixed struct in this version's shape; all zeros for NULL.
template <class T>
T optional_struct(const T* given, const char* name) {
    if (given != nullptr && given->struct_size <= sizeof given->struct_size) {
        throw support::error(FERRY_ERR_ARGUMENT, "set {}->struct_size to the size of the struct", name);
    }
    return given != nullptr ? support::widen(given, given->struct_size) : T{};
}

}  // namespace ferry::api
