#pragma once

#include <list>

#include "bootstrap/bootstrap.hpp"
#include "tools/check/child.hpp"
#include "tools/check/pairs.hpp"
#include "tools/run/connection.hpp"

namespace ferry::check {

/// Runs a command on each pair of ranks as a job of two. Each rank stands in for ferry_run before its own child, and
/// relays the child's all-gathers through the site's launcher. So a crash, a hang or a broken network ends one job of
/// two, and the report is still written.
class Launcher {
public:
    /// Collective, like all its calls. A child is killed after `timeout` without an all-gather.
    Launcher(bootstrap::Bootstrap& site, std::chrono::seconds timeout);

    [[nodiscard]] std::vector<std::string> gather(const std::string& mine) const;

    /// A rank with no pair runs nothing.
    Outcome run(const std::optional<Pair>& pair, Command command);

    /// For a command that joins no job. It is not collective.
    Outcome run_alone(const Command& command);

private:
    void listen_for(const Pair& pair, Command& command);
    /// Null once the child has ended.
    run::Connection* next_contribution(Child& child);

    bootstrap::Bootstrap& site_;
    std::chrono::seconds timeout_;
    std::string name_;  // the same in all ranks
    std::uint64_t token_;
    std::uint32_t runs_ = 0;
    kit::Descriptor listener_;
    std::list<run::Connection> connections_;
};

}  // namespace ferry::check
