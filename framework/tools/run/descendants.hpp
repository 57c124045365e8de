#pragma once

#include <optional>
#include <set>

#include "tools/run/report.hpp"

namespace ferry::run {

/// Makes this process the subreaper of all processes that it starts from now on, and kills those that remain when it is
/// destroyed.
class Descendants {
public:
    Descendants();
    Descendants(const Descendants&) = delete;
    Descendants& operator=(const Descendants&) = delete;
    ~Descendants();

    /// All descendants that /proc shows.
    [[nodiscard]] std::set<pid_t> list() const;

private:
    [[nodiscard]] std::set<pid_t> children() const;

    std::set<pid_t> inherited_;  // children of the program that this process was before its exec
};

bool has_children();

/// Reaps that child or, with -1, any child; empty if none has exited.
std::optional<Exit> reap(pid_t child);

}  // namespace ferry::run
