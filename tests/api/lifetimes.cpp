// What becomes of buffers and errors when the C++ objects that hold them end.
#include <thread>

#include "api/pair.hpp"

using namespace ferry;
using namespace ferry::test;

namespace {

constexpr HandlerId hello{3};

/// Its one-sided operations travel as messages, and so are posted.
struct Lone {
    std::string warnings;
    Context context{{.settings = {{"btl_self_flags", "send"}},
                     .log = [this](LogLevel, std::string_view text) { warnings += text; }}};
    std::optional<Worker> worker{std::in_place, context};
    std::array<int, 1> word{};
    Remote<int> ended = Region{context, word}.remote();
};

}  // namespace

TEST_CASE_METHOD(Lone, "a Completion that ends with an unseen error gives it to the error handler") {
    std::vector<ferry_status> heard;
    worker->on_error([&](Peer, const Error& error) { heard.push_back(error.status()); });
    {
        Completion seen;
        Completion called_back{[](ferry_status) {}};
        Completion unseen;
        for (Completion* each : {&seen, &called_back, &unseen}) {
            REQUIRE(worker->try_put(ended, word, *each) == Post::posted);
            await(*worker, [&] { return each->outstanding() == 0; });
        }
        check_fails([&] { worker->wait(seen); }, FERRY_ERR_BAD_KEY);
    }
    worker->progress();
    CHECK(heard == std::vector{FERRY_ERR_BAD_KEY});
}

TEST_CASE("a Completion with an error may outlive its worker and context") {
    Completion receive;
    const Context context;
    Worker worker{context};
    CHECK(worker.try_tag_receive({0, 1}, {}, receive) == Post::posted);
}

TEST_CASE("a Completion of a locked worker waits for its last callback") {
    const Context context;
    Worker worker{context, Threads::any};
    worker.on(hello, [](const Message&) {});
    std::atomic<bool> returned = false;
    std::optional<Completion> request{std::in_place, [&](ferry_status) {
                                          std::this_thread::sleep_for(50ms);
                                          returned = true;
                                      }};
    REQUIRE(worker.try_request(0, hello, {}, *request) == Post::posted);
    const std::jthread other{[&] { worker.wait_until([&] { return returned.load(); }); }};
    while (request->outstanding() != 0) {
        std::this_thread::yield();
    }
    request.reset();
    CHECK(returned);
}

TEST_CASE_METHOD(Lone, "a Pending gives no result before it is ready, or after it has failed") {
    auto get = worker->get(ended);
    check_fails([&] { return get.result(); }, FERRY_ERR_MISUSE, {"no result yet"});
    await(*worker, [&] { return get.ready(); });
    check_fails([&] { return get.result(); }, FERRY_ERR_BAD_KEY);
    check_fails([&] { return worker->wait(get); }, FERRY_ERR_BAD_KEY);
    check_fails([&] { return worker->wait(get); }, FERRY_ERR_BAD_KEY);
}

TEST_CASE_METHOD(Lone, "an exception from a handler does not swallow the error of the operation that is waited for") {
    worker->on(hello, [](const Message&) { throw std::domain_error{"from a handler"}; });
    worker->send(0, hello);
    auto put = worker->put(ended, word);
    CHECK_THROWS_AS(worker->wait(put), std::domain_error);
    check_fails([&] { worker->wait(put); }, FERRY_ERR_BAD_KEY);
}

TEST_CASE_METHOD(Lone, "a worker that ends warns of an exception that nobody has caught") {
    Completion receive{[](ferry_status) { throw std::domain_error{"from a callback"}; }};
    REQUIRE(worker->try_tag_receive({0, 1}, {}, receive) == Post::posted);
    worker.reset();
    check_contains(warnings, "from a callback");
}

TEST_CASE_METHOD(Lone, "a Buffer that ends before its Region warns") {
    std::optional<Buffer<int>> buffer{std::in_place, context, 1};
    const Region region{context, *buffer};
    buffer.reset();
    check_contains(warnings, "a Buffer ends before a Region");
}
