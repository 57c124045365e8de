// when_all() consumes futures of one worker, and returns a future that is ready once all have ended. That has all their
// values, or the error of the first in the list that failed. Other errors are reported as those of dropped futures.
#pragma once

#include <vector>

#include <ferry/serialization/future.hpp>

namespace ferry {
namespace detail {

template <class Result>
ValueOf<Result> value_of(Future<Result>& future) {
    if constexpr (std::is_void_v<Result>) {
        future.get();
        return {};
    } else {
        return future.get();
    }
}

template <std::size_t Index, class... Results>
Future<void> all_ready(std::tuple<Future<Results>...>& futures) {
    if constexpr (Index < sizeof...(Results)) {
        co_await Ready{std::get<Index>(futures)};
        Future<void> rest = all_ready<Index + 1>(futures);
        co_await rest;
    }
    co_return;
}

template <class... Results>
Future<std::tuple<ValueOf<Results>...>> all_of(std::tuple<Future<Results>...> futures) {
    Future<void> ready = all_ready<0>(futures);
    co_await ready;
    co_return std::apply([](Future<Results>&... each) { return std::tuple<ValueOf<Results>...>{value_of(each)...}; },
                         futures);
}

}  // namespace detail

/// The result is a tuple of the values. A Future<void> contributes an empty tuple.
template <class... Results>
[[nodiscard]] Future<std::tuple<detail::ValueOf<Results>...>> when_all(Future<Results>... futures) {
    return detail::all_of(std::tuple<Future<Results>...>{std::move(futures)...});
}

/// The result is a vector of the values in the same order, or void for futures of void.
template <class Result>
[[nodiscard]] Future<std::conditional_t<std::is_void_v<Result>, void, std::vector<detail::ValueOf<Result>>>> when_all(
    std::vector<Future<Result>> futures) {
    for (Future<Result>& future : futures) {
        co_await detail::Ready{future};
    }
    std::vector<detail::ValueOf<Result>> values;
    values.reserve(futures.size());
    for (Future<Result>& future : futures) {
        values.push_back(detail::value_of(future));
    }
    if constexpr (!std::is_void_v<Result>) {
        co_return values;
    }
}

}  // namespace ferry
