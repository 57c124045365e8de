// ferry_run's diagnostics and exit statuses.
#pragma once

#include <sys/wait.h>

#include <cstdio>
#include <cstring>
#include <string>

#include <fmt/core.h>

namespace ferry::run {

inline constexpr int failure_status = 1;
inline constexpr int usage_status = 2;

inline void report(std::string_view text) { std::fputs(fmt::format("ferry_run: {}\n", text).c_str(), stderr); }

constexpr int status_of_signal(int signal) { return 128 + signal; }

inline std::string describe_signal(int signal) { return fmt::format("signal {} ({})", signal, strsignal(signal)); }

/// How a child ended.
struct Exit {
    pid_t process;
    int wait_status;

    [[nodiscard]] bool killed() const { return WIFSIGNALED(wait_status); }

    /// The exit status as a shell reports it.
    [[nodiscard]] int status() const {
        return killed() ? status_of_signal(WTERMSIG(wait_status)) : WEXITSTATUS(wait_status);
    }

    [[nodiscard]] std::string describe() const {
        return killed() ? "was killed by " + describe_signal(WTERMSIG(wait_status))
                        : fmt::format("exited with status {}", status());
    }
};

}  // namespace ferry::run
