#include "tag/eager_credits.hpp"

#include <array>
#include <deque>
#include <random>
#include <utility>

#include "harness/catch.hpp"

using namespace ferry::tag;

namespace {

/// A sender and the receiver's view of it, with the words that are on their way between them.
struct Pipe {
    struct Word {
        bool asks;
        std::uint64_t bytes;  // 0 for a bare announcement
    };

    explicit Pipe(std::uint64_t share) : allowance{share}, window{share} {}

    void send(std::uint64_t cost) {
        if (cost <= allowance.left) {
            allowance.left -= cost;
            forth.push_back({false, cost});
        } else if (allowance.denied) {
            forth.push_back({false, 0});
        } else if (!std::exchange(allowance.requested, true)) {
            forth.push_back({true, cost - allowance.left});
        }
    }

    void deliver(std::uint64_t& reserve) {
        const Word word = forth.front();
        forth.pop_front();
        if (word.asks) {
            back.push_back(window.answer(word.bytes, reserve));
        } else {
            REQUIRE(window.hold(word.bytes));
            held += waiting.emplace_back(word.bytes);
        }
    }

    void consume(std::uint64_t& reserve) {
        const std::uint64_t cost = waiting.back();
        waiting.pop_back();
        held -= cost;
        window.release(cost);
        if (const std::uint64_t bytes = window.owe(cost) ? window.repay(reserve) : 0; bytes != 0) {
            back.push_back({bytes});
        }
    }

    void hear() {
        allowance.take(back.front());
        back.pop_front();
    }

    void drain(std::uint64_t& reserve) {
        while (!forth.empty()) {
            deliver(reserve);
        }
        while (!waiting.empty()) {
            consume(reserve);
        }
        while (!back.empty()) {
            hear();
        }
    }

    EagerCredits allowance;
    EagerWindow window;
    std::deque<Word> forth;
    std::deque<CreditGrant> back;
    std::vector<std::uint64_t> waiting;
    std::uint64_t held = 0;
};

}  // namespace

TEST_CASE("whatever the order of events, senders never hold more than the cap, and all of it comes back") {
    const std::uint64_t limit = GENERATE(0U, 5000U, 300000U, 30000000U);
    std::mt19937_64 random{limit};
    const std::uint64_t share = share_of_each_rank(limit, 3);
    std::uint64_t reserve = limit - 3 * share;
    std::array pipes{Pipe{share}, Pipe{share}, Pipe{share}, Pipe{0}};
    std::uint64_t most_held = 0;
    for (int step = 0; step < 100000; ++step) {
        Pipe& pipe = pipes.at(random() % pipes.size());
        const std::uint64_t choice = random() % 4;
        if (choice == 0) {
            pipe.send(cost_of(random() % (limit / 200 + 1)));
        } else if (choice == 1 && !pipe.forth.empty()) {
            pipe.deliver(reserve);
        } else if (choice == 2 && !pipe.back.empty()) {
            pipe.hear();
        } else if (choice == 3 && !pipe.waiting.empty() && step / 10000 % 2 == 1) {
            pipe.consume(reserve);
        }
        most_held = std::max(most_held, pipes[0].held + pipes[1].held + pipes[2].held + pipes[3].held);
    }
    CHECK(most_held <= limit);
    CHECK(most_held >= limit * 3 / 4);

    for (Pipe& pipe : pipes) {
        pipe.drain(reserve);
        CHECK(!pipe.allowance.requested);
        CHECK(pipe.allowance.left <= std::max<std::uint64_t>(share, 65536) + 2 * cost_of(limit / 200));
        pipe.window.close(reserve);
    }
    CHECK(reserve == limit - 3 * share);
}
