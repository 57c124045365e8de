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

}  // namespace ferry::test
