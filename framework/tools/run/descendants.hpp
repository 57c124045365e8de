#pragma once

#include <optional>
#include <set>

#include "tools/run/report.hpp"

namespace ferry::run {

/// Owns the processes that the calling one starts from now on, and all that those start: it adopts the
/// orphans among them, and kills whatever is left when it is destroyed.
class Descendants {
public:
    Descendants();
    Descendants(const Descendants&) = delete;
    Descendants& operator=(const Descendants&) = delete;
    ~Descendants();

    /// Every generation, as far as /proc shows it.
    [[nodiscard]] std::set<pid_t> list() const;

private:
    [[nodiscard]] std::set<pid_t> children() const;

    std::set<pid_t> inherited_;  // children of the program that this process was before its exec
};

bool has_children();

/// The end of that child or, with -1, of any; nothing if it still runs.
std::optional<Exit> reap(pid_t child);

}  // namespace ferry::run
