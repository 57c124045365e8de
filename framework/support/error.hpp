// support/ holds the parts that know nothing of transports, and uses no other folder of the framework: errors (this
// file), logging, containers, the copy routine, and queries about the host and the process. Its files are independent
// tools; include the one you need.
//
// Errors: cold paths throw Error. Hot paths return a status from fail(), which stores the text per thread. guard()
// turns the first into the second, and check() the second into the first. publish_error() hands the text to the user.
#pragma once

#include <array>
#include <new>
#include <string_view>

#include <ferry/error.hpp>
#include <fmt/core.h>

namespace ferry::support {

using ErrorText = std::array<char, 8192>;

/// The thread's latest internal error, which ferry may have handled itself.
void set_last_error(std::string_view text) noexcept;
const char* last_error() noexcept;

/// The text for ferry_last_error(). It changes only when a public call fails.
const char* published_error() noexcept;
[[gnu::cold]] ferry_status publish_error(ferry_status status) noexcept;

/// Overrides published_error() for the duration of a callback.
class CallbackErrorScope {
public:
    explicit CallbackErrorScope(std::string_view text) noexcept;
    CallbackErrorScope(const CallbackErrorScope&) = delete;
    CallbackErrorScope& operator=(const CallbackErrorScope&) = delete;
    ~CallbackErrorScope();

private:
    ErrorText text_;
    const char* outer_;
};
const char* status_name(ferry_status status) noexcept;

template <class... Args>
[[gnu::cold, gnu::noinline]] ferry_status fail(ferry_status status, fmt::format_string<Args...> format,
                                               Args... args) noexcept {
    try {
        set_last_error(fmt::format(format, std::move(args)...));
    } catch (const std::exception&) {
        set_last_error(status_name(status));
    }
    return status;
}

template <class... Args>
[[nodiscard]] Error error(ferry_status status, fmt::format_string<Args...> format, Args&&... args) {
    return {status, fmt::format(format, std::forward<Args>(args)...)};
}

/// Throws a negative status, with the text of last_error().
inline void check(ferry_status status) {
    if (status < 0) {
        throw Error{status, last_error()};
    }
}

/// For a catch block: records the exception, and gives its status.
[[gnu::cold]] ferry_status status_of_exception() noexcept;

template <class Function>
[[gnu::always_inline]] inline ferry_status guard(Function function) noexcept {
    try {
        if constexpr (std::is_void_v<decltype(function())>) {
            function();
            return FERRY_DONE;
        } else {
            return function();
        }
    } catch (const std::exception&) {
        return status_of_exception();
    }
}

}  // namespace ferry::support
