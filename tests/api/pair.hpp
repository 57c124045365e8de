// Two ranks in one thread.
#pragma once

#include "harness/traffic.hpp"

namespace ferry::test {

inline Context rank_of_two(Rank rank, Parameters parameters = {}) {
    return Context{{.settings = std::move(parameters), .bootstrap = Bootstrap{rank, 2, 42}}};
}

struct Pair {
    explicit Pair(const Parameters& first_parameters = {}, const Parameters& second_parameters = {})
        : first{rank_of_two(0, first_parameters)}, second{rank_of_two(1, second_parameters)} {
        REQUIRE(first.add_peer(second.address()) == 1);
    }

    Context first;
    Context second;
};

inline void run_both(Worker& first, Worker& second, const std::function<bool()>& condition) {
    const auto deadline = std::chrono::steady_clock::now() + patience;
    while (!condition() && std::chrono::steady_clock::now() < deadline) {
        first.progress();
        second.progress();
    }
    REQUIRE(condition());
}

/// Tagged messages from rank 0 to rank 1.
struct Talk : Pair {
    explicit Talk(const Parameters& first_parameters = {}, const Parameters& second_parameters = {})
        : Pair{first_parameters, second_parameters} {}

    void run(const std::function<bool()>& condition) { run_both(sender, receiver, condition); }
    void send(Tag tag, const Gather& data) {
        bool done = false;
        run([&] { return done = done || sender.try_tag_send(1, tag, data, sent) != Post::retry; });
    }
    void receive(Tag tag, const Scatter& buffer) {
        auto received = receiver.tag_receive({any_source, tag}, buffer);
        run([&] { return received.ready(); });
        receiver.wait(received);
    }

    Completion sent;
    Worker sender{first};
    Worker receiver{second};
};

}  // namespace ferry::test
