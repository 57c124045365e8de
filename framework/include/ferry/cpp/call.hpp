// The result of a try_ call, and how statuses and exceptions cross the C boundary.
#pragma once

#include <exception>
#include <utility>

#include <ferry/error.hpp>
#include <ferry/ferry.h>

namespace ferry {

/// The result of a try_ call. Errors are thrown instead.
enum class [[nodiscard]] Post {
    done = FERRY_DONE,      ///< the operation has finished, and its Completion is not touched
    posted = FERRY_POSTED,  ///< the operation is under way, and its Completion counts it
    retry = FERRY_RETRY     ///< there is no room, and nothing has happened; progress the worker, and call again
};

namespace detail {

[[noreturn, gnu::cold, gnu::noinline]] inline void throw_last_error(ferry_status status) {
    throw Error{status, ferry_last_error()};
}

inline ferry_status check(ferry_status status) {
    if (status < 0) [[unlikely]] {
        throw_last_error(status);
    }
    return status;
}

inline Post post(ferry_status status) { return static_cast<Post>(check(status)); }

// An exception cannot unwind through the C library, so it is stored here until the call into it has returned. Default
// visibility, so that all shared objects of a process use the same variable.
[[gnu::visibility("default")]] inline thread_local std::exception_ptr* deferred_exception = nullptr;

template <class Function>
void call_from_c(Function&& function) noexcept {
    try {
        std::forward<Function>(function)();
    } catch (...) {
        if (deferred_exception == nullptr) {
            deferred_exception = new (std::nothrow) std::exception_ptr{std::current_exception()};
        }
    }
}

inline std::exception_ptr take_deferred() noexcept {
    std::exception_ptr* deferred = std::exchange(deferred_exception, nullptr);
    std::exception_ptr exception = deferred != nullptr ? std::move(*deferred) : nullptr;
    delete deferred;
    return exception;
}

inline void rethrow_deferred() {
    if (deferred_exception != nullptr) [[unlikely]] {
        std::rethrow_exception(take_deferred());
    }
}

/// Runs `function` while no handler of the worker runs, and rethrows its exception.
template <class Function>
void run_as_handler(ferry_worker* worker, Function function) {
    std::exception_ptr thrown;
    auto guarded = [&]() noexcept {
        try {
            function();
        } catch (...) {
            thrown = std::current_exception();
        }
    };
    check(ferry_run_as_handler(worker, [](void* arg) { (*static_cast<decltype(guarded)*>(arg))(); }, &guarded));
    if (thrown) {
        std::rethrow_exception(thrown);
    }
}

/// check() for calls that may have run handlers: it first rethrows a handler's exception.
inline ferry_status check_progress(ferry_status status) {
    rethrow_deferred();
    return check(status);
}

/// FERRY_ERR_MISUSE where the worker cannot wait, as in a handler.
inline ferry_status may_wait(ferry_worker* worker) {
    ferry_completion nothing{};
    return ferry_wait(worker, &nothing, 0);
}

/// Repeats a post while it returns FERRY_RETRY, and progresses in between.
template <class Attempt>
[[gnu::always_inline]] inline void post_with_retry(ferry_worker* worker, Attempt attempt) {
    while (check(attempt()) == FERRY_RETRY) [[unlikely]] {
        check_progress(ferry_wait_room(worker, FERRY_FOREVER));
    }
}

/// An enumerator's value in the C API.
constexpr std::uint32_t number(auto value) { return static_cast<std::uint32_t>(value); }

}  // namespace detail
}  // namespace ferry
