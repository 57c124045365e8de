#pragma once

#include "support/clock.hpp"
#include "tools/run/connection.hpp"

namespace ferry::run {

using Time = support::Clock::time_point;
inline constexpr Time never = Time::max();

/// The n-th contexts of all ranks, and their rounds of all-gather.
class Group {
public:
    explicit Group(std::uint32_t ranks) : members_(ranks) {}

    void join(std::uint32_t rank, Connection connection);
    /// Fails the current and all later rounds. The first reason is kept.
    void fail(const std::string& reason);

    /// Answers the waiting ranks, if all have contributed or the group has failed.
    void progress();
    /// When progress() is due even if nothing arrives.
    [[nodiscard]] Time deadline() const { return failure_ ? never : grace_ends_; }

    void list_connections(std::vector<Connection*>& open);
    /// Whether all ranks have joined and closed their sockets.
    [[nodiscard]] bool finished() const;

private:
    void detect_closed();

    std::vector<std::optional<Connection>> members_;
    std::optional<std::uint32_t> first_closed_;
    Time grace_ends_ = never;
    Answer failure_;
};

}  // namespace ferry::run
