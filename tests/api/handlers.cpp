// Handlers that come and go, and the closures that the C++ API keeps for them.
#include <array>
#include <thread>

#include "api/pair.hpp"

using namespace ferry;
using namespace ferry::test;

static_assert(!Plain<Bytes> && !Plain<std::string_view> && !Plain<int*> && Plain<std::array<int, 2>>);

TEST_CASE("a request waits for a handler that was removed, until it is set or refused, or its worker ends") {
    static constexpr HandlerId id{1};
    const Pair pair;
    Worker near{pair.first};
    std::optional<Worker> far{std::in_place, pair.second};
    far->on(id, [](const Message&) {});
    const auto ends_after = [&](const std::function<void()>& change) {
        far->remove_handler(id);
        auto request = near.request(1, id);
        run_both(near, *far, [&] { return far->report().find("handler 1, which is not set") != std::string::npos; });
        CHECK(!request.ready());
        change();
        run_both(near, far ? *far : near, [&] { return request.ready(); });
        return outcome_of([&] { near.wait(request); }).status;
    };
    CHECK(ends_after([&] { far->refuse_messages(id); }) == FERRY_ERR_NO_HANDLER);
    CHECK(ends_after([&] { far->on(id, [](const Message&) {}); }) == FERRY_DONE);
    CHECK(ends_after([&] { far.reset(); }) == FERRY_ERR_NO_HANDLER);
}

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
