// The closures that the C++ API keeps for handlers.
#include <array>
#include <thread>

#include "harness/traffic.hpp"

using namespace ferry;

static_assert(!Plain<Bytes> && !Plain<std::string_view> && !Plain<int*> && Plain<std::array<int, 2>>);

TEST_CASE("threads may replace a locked worker's handler while it runs, and no old closure is kept") {
    const Context context;
    Worker worker{context, Threads::any};
    static constexpr HandlerId id{1};
    const auto calls = std::make_shared<std::atomic<int>>(0);
    const auto churn = [&] {
        for (int round = 0; round < 500; ++round) {
            worker.on(id, [&worker, calls](const Message&) {
                worker.on(id, [calls](const Message&) { ++*calls; });
                ++*calls;
            });
            worker.wait(worker.request(0, id));
        }
    };
    {
        const std::array threads{std::jthread{churn}, std::jthread{churn}};
    }
    worker.remove_handler(id);
    CHECK(*calls == 1000);
    CHECK(calls.use_count() == 1);
}
