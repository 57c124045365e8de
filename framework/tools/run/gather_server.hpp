#pragma once

#include <list>
#include <map>

#include "tools/run/group.hpp"

namespace ferry::run {

/// Serves the all-gathers: accepts the ranks' contexts and sorts them into groups; see bootstrap/launcher_protocol.hpp.
class GatherServer {
public:
    explicit GatherServer(std::uint32_t ranks);

    [[nodiscard]] const std::string& socket_name() const { return socket_name_; }
    [[nodiscard]] std::uint64_t token() const { return token_; }

    /// Waits until there is work, `other` is readable or the deadline has come; then does the work.
    void serve(int other, Time deadline);

    /// Fails every round from now on, with a text such as "rank 1 exited with status 3".
    void rank_exited(const std::string& how);

private:
    [[nodiscard]] std::vector<Connection*> open_connections();
    void accept_connections();
    [[nodiscard]] bool free_descriptors();
    void assign_to_groups();
    void progress_groups();

    std::uint32_t ranks_;
    std::string socket_name_;
    std::uint64_t token_;
    kit::Descriptor listener_;
    std::list<Connection> unidentified_;        // awaiting their Hello, in order of arrival
    std::vector<std::uint64_t> contexts_seen_;  // of each rank
    std::map<std::uint64_t, Group> groups_;
    std::optional<std::string> first_exit_;
};

}  // namespace ferry::run
