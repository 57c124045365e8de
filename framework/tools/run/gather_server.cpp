#include "tools/run/gather_server.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "support/random.hpp"

namespace ferry::run {
namespace {

namespace launcher = bootstrap::launcher;

void wait_for_any(std::vector<pollfd>& watched, Time deadline) {
    const Time now = support::Clock::now();
    const timespec left = support::to_timespec(std::max(deadline, now) - now);
    if (ppoll(watched.data(), watched.size(), deadline == never ? nullptr : &left, nullptr) < 0 && errno != EINTR) {
        kit::throw_errno("cannot wait for the ranks");
    }
}

}  // namespace

GatherServer::GatherServer(std::uint32_t ranks)
    : ranks_{ranks},
      socket_name_{fmt::format("ferry-run-{:016x}", support::random_id())},
      token_{support::random_id()},
      listener_{socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "cannot create a socket"},
      contexts_seen_(ranks) {
    const kit::SocketName name{socket_name_};
    if (bind(listener_.get(), name.get(), name.length) != 0 || listen(listener_.get(), SOMAXCONN) != 0) {
        kit::throw_errno("cannot listen for the ranks");
    }
}

void GatherServer::serve(int other, Time deadline) {
    const std::vector<Connection*> connections = open_connections();
    std::vector<pollfd> watched(connections.size());
    std::ranges::transform(connections, watched.begin(), &Connection::interest);
    watched.push_back({other, POLLIN, 0});
    watched.push_back({listener_.get(), POLLIN, 0});
    for (const auto& [index, group] : groups_) {
        deadline = std::min(deadline, group.deadline());
    }
    wait_for_any(watched, deadline);

    for (std::size_t index = 0; index < connections.size(); ++index) {
        if (watched[index].revents != 0) {
            connections[index]->transfer();
        }
    }
    if (watched.back().revents != 0) {
        accept_connections();
    }
    assign_to_groups();
    progress_groups();
}

void GatherServer::rank_exited(const std::string& how) {
    if (!first_exit_) {
        first_exit_ = how;
        progress_groups();
    }
}

std::vector<Connection*> GatherServer::open_connections() {
    std::vector<Connection*> open;
    for (Connection& connection : unidentified_) {
        if (!connection.closed()) {
            open.push_back(&connection);
        }
    }
    for (auto& [index, group] : groups_) {
        group.list_connections(open);
    }
    return open;
}

// Accepts a limited number, so that a flood of connections cannot starve signal handling.
void GatherServer::accept_connections() {
    for (std::uint32_t count = 0; count < ranks_; ++count) {
        kit::Descriptor socket{accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)};
        const int code = errno;
        if (socket) {
            if (kit::is_own_user(socket.get())) {
                unidentified_.emplace_back(std::move(socket), launcher::largest_result / ranks_);
            }
        } else if (code == EAGAIN || code == ECONNABORTED || (code == EMFILE && (count != 0 || free_descriptors()))) {
            return;
        } else {
            groups_.clear();  // under a sanitizer, even throwing takes descriptors
            unidentified_.clear();
            kit::throw_errno("cannot hold a socket for each context of each rank", code);
        }
    }
}

// Closes the sockets of contexts that have just ended, which may free enough descriptors.
bool GatherServer::free_descriptors() {
    const std::vector<Connection*> connections = open_connections();
    std::ranges::for_each(connections, &Connection::transfer);
    return std::ranges::any_of(connections, &Connection::closed);
}

// A rank sends Hello on one socket before it connects the next. So reading the sockets in the order of accept() numbers
// its contexts in the order of their creation.
void GatherServer::assign_to_groups() {
    for (auto connection = unidentified_.begin(); connection != unidentified_.end();) {
        connection->transfer();
        const auto hello = connection->hello();
        if (hello && hello->version == launcher::version && hello->token == token_ && hello->rank < ranks_) {
            Group& group = groups_.try_emplace(contexts_seen_[hello->rank]++, ranks_).first->second;
            group.join(hello->rank, std::move(*connection));
        }
        connection = hello || connection->closed() ? unidentified_.erase(connection) : std::next(connection);
    }
}

void GatherServer::progress_groups() {
    for (auto& [index, group] : groups_) {
        if (first_exit_) {
            group.fail(*first_exit_);
        }
        group.progress();
    }
    std::erase_if(groups_, [](const auto& entry) { return entry.second.finished(); });
}

}  // namespace ferry::run
