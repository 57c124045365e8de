#include "tools/check/launcher.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "support/random.hpp"

namespace ferry::check {
namespace {

namespace protocol = bootstrap::launcher;

constexpr int exit_poll_ms = 10;
constexpr std::uint64_t largest_contribution = 1U << 20U;

}  // namespace

Launcher::Launcher(bootstrap::Bootstrap& site, std::chrono::seconds timeout)
    : site_{site},
      timeout_{timeout},
      name_{gather(fmt::format("ferry-check-{:016x}", support::random_id())).front()},
      token_{support::random_id()} {}

std::vector<std::string> Launcher::gather(const std::string& mine) const {
    return bootstrap::allgather_strings(site_, mine, bootstrap::blocking_idle());
}

Outcome Launcher::run(const std::optional<Pair>& pair, Command command) {
    ++runs_;
    std::optional<Child> child;
    if (pair) {
        listen_for(*pair, command);
        child.emplace(command);
    }
    while (true) {
        run::Connection* waiting = child ? next_contribution(*child) : nullptr;
        // The mark tells an empty contribution from none.
        const std::vector<std::string> all =
            gather(waiting != nullptr ? fmt::format("+{}", waiting->contribution().value_or("")) : "");
        if (std::ranges::all_of(all, &std::string::empty)) {
            break;
        }
        if (pair && waiting != nullptr) {
            const std::string_view first = all[pair->first];
            const std::string_view second = all[pair->second];
            waiting->answer(first.size() == second.size()
                                ? run::make_answer(FERRY_DONE, {first.substr(1), second.substr(1)})
                                : run::make_answer(FERRY_ERR_PEER_FAILED, {"the other rank of the pair has ended"}));
        }
    }
    connections_.clear();
    listener_ = kit::Descriptor{};
    return child ? child->outcome() : Outcome{};
}

Outcome Launcher::run_alone(const Command& command) {
    Child child{command};
    next_contribution(child);
    return child.outcome();
}

void Launcher::listen_for(const Pair& pair, Command& command) {
    const std::uint32_t rank = site_.job().rank == pair.first ? 0 : 1;
    const std::string name = fmt::format("{}-{}-{}/{}", name_, runs_, pair.first, rank);
    listener_ = {socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "cannot create a socket"};
    const kit::SocketName address{name};
    if (bind(listener_.get(), address.get(), address.length) != 0 || listen(listener_.get(), SOMAXCONN) != 0) {
        kit::throw_errno("cannot listen for a child");
    }
    command.variables.insert({{protocol::rank_variable, std::to_string(rank)},
                              {protocol::size_variable, "2"},
                              {protocol::local_size_variable, pair.shares_node ? "2" : "1"},
                              {protocol::socket_variable, name},
                              {protocol::token_variable, std::to_string(token_)}});
}

run::Connection* Launcher::next_contribution(Child& child) {
    const auto deadline = support::Clock::now() + timeout_;
    while (!child.has_ended()) {
        std::vector<pollfd> watched{{listener_.get(), POLLIN, 0}};
        connections_.remove_if([](const run::Connection& connection) { return connection.closed(); });
        for (run::Connection& connection : connections_) {
            connection.transfer();
            if (const auto hello = connection.hello(); hello && hello->token != token_) {
                connection.close();
            } else if (connection.contribution()) {
                return &connection;
            }
            watched.push_back(connection.interest());
        }
        poll(watched.data(), watched.size(), exit_poll_ms);
        if (kit::Descriptor socket{accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)};
            socket && kit::is_own_user(socket.get())) {
            connections_.emplace_back(std::move(socket), largest_contribution);
        }
        if (support::Clock::now() > deadline) {
            child.stop(fmt::format("was killed after {} s without progress", timeout_.count()));
        }
    }
    return nullptr;
}

}  // namespace ferry::check
