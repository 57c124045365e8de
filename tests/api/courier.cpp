// Remote calls between two ranks in one thread: how they fail and end.
#include <thread>

#include <ferry/serialization.hpp>

#include "api/pair.hpp"

using namespace ferry;
using namespace ferry::test;

namespace {

constexpr HandlerId line{5};
constexpr Procedure<std::string(const std::string&, int)> repeat{1};
constexpr Procedure<void(rma_vector<int>)> store{2};

template <class T>
struct Series {
    void serialize(auto& archive) { archive(values); }
    std::vector<T> values;
};

void serve_repeat(Courier& courier) {
    courier.serve(repeat, [](const std::string& text, int times) {
        if (times < 0) {
            throw std::domain_error{"no such number"};
        }
        return std::string(text.size() * times, text.at(0));
    });
}

struct Ends : Pair {
    explicit Ends(const Parameters& parameters = {}) : Pair{parameters} {}

    template <class Result>
    Result get(Future<Result> future) {
        run_both(near, far, [&] { return future.ready(); });
        return future.get();
    }

    Worker near{first};
    Worker far{second};
    std::optional<Courier> caller{std::in_place, near, line};
    std::optional<Courier> callee{std::in_place, far, line};
};

}  // namespace

TEST_CASE_METHOD(Ends, "a call that fails says where and why, and the next one works") {
    check_fails([&] { return get(caller->call(1, repeat, "a", 1)); }, FERRY_ERR_NO_HANDLER,
                {"procedure 1 on rank 1", "does not serve it"});
    serve_repeat(*callee);
    check_fails([&] { return get(caller->call(1, repeat, "a", -1)); }, FERRY_ERR_REMOTE, {"no such number"});
    check_fails([&] { return get(caller->call(1, Procedure<std::string(int)>{1}, 3)); }, FERRY_ERR_PROTOCOL,
                {"other types"});
    check_fails([&] { return caller->call(7, repeat, "a", 1); }, FERRY_ERR_ARGUMENT, {"7"});
    CHECK(get(caller->call(1, repeat, "ab", 2)) == "aaaa");
    near.send(1, line, bytes_of(1));
    check_fails([&] { far.progress(); }, FERRY_ERR_PROTOCOL, {"belongs to a Courier"});
    callee.reset();
    check_fails([&] { return get(caller->call(1, repeat, "a", 1)); }, FERRY_ERR_NO_HANDLER, {"no handler 5"});
}

TEST_CASE_METHOD(Ends, "a call whose ends disagree on types is refused before it runs") {
    int runs = 0;
    callee->serve(Procedure<std::vector<long>(long)>{3}, [&](long value) {
        ++runs;
        return std::vector{value};
    });
    check_fails([&] { return get(caller->call(1, Procedure<std::vector<long>(double)>{3}, 1)); }, FERRY_ERR_PROTOCOL,
                {"other types"});
    check_fails([&] { return get(caller->call(1, Procedure<std::vector<double>(long)>{3}, 1)); }, FERRY_ERR_PROTOCOL,
                {"result type"});
    check_fails([&] { get(caller->call(1, Procedure<void(long)>{3}, 1)); }, FERRY_ERR_PROTOCOL, {"result type"});
    CHECK(runs == 0);
    CHECK(get(caller->call(1, Procedure<rma_vector<long long>(long long)>{3}, 7)).at(0) == 7);
    CHECK(get(caller->call(1, Procedure<Series<long>(long)>{3}, 7)).values.at(0) == 7);
    check_fails([&] { return get(caller->call(1, Procedure<Series<double>(long)>{3}, 7)); }, FERRY_ERR_PROTOCOL);
}

TEST_CASE("a failure that no Future throws goes to flush or to a warning, and never to another call") {
    std::string warnings;
    const Context context{{.log = [&](LogLevel, std::string_view text) { warnings += text; }}};
    Worker worker{context};
    std::optional<Courier> courier{std::in_place, worker, line};
    serve_repeat(*courier);
    courier->send(0, store, rma_vector<int>{context, 5});
    static_cast<void>(courier->call(0, repeat, "a", -1));
    courier->call(0, repeat, "a", -1).then([](Future<std::string> failed) { failed.get(); });
    {
        const auto dropped_late = courier->call(0, repeat, "a", -1);
        auto seen = courier->call(0, repeat, "a", -1);
        CHECK(courier->call(0, repeat, "a", 2).get() == "aa");
        check_fails([&] { return seen.get(); }, FERRY_ERR_REMOTE);
    }
    check_fails([&] { courier->flush(); }, FERRY_ERR_NO_HANDLER, {"procedure 2", "3 more"});
    courier->flush();
    CHECK(warnings.empty());

    static_cast<void>(courier->call(0, repeat, "a", -1));
    courier.reset();
    check_contains(warnings, "procedure 1 on rank 0");
}

TEST_CASE_METHOD(Ends, "on_error hears of the failure of a message, and of a future whenever it is dropped") {
    int heard = 0;
    caller->on_error([&](Peer peer, const Error&) { heard += static_cast<int>(peer.rank); });
    caller->send(1, store, rma_vector<int>{first, 5});
    static_cast<void>(caller->call(1, repeat, "a", 1));
    Future<std::string> kept = caller->call(1, repeat, "a", 1);
    run_both(near, far, [&] { return kept.ready(); });
    CHECK(heard == 2);
    kept = {};
    CHECK(heard == 3);
    caller->flush();
    CHECK(rma::Pool::of(first)->usage().blocks == 0);
}

TEST_CASE_METHOD(Ends, "a result that is too long for a message is released, though none of its parts is a chunk") {
    using Words = std::vector<std::string>;
    constexpr Procedure<Words()> many_words{3};
    callee->serve(many_words, [] { return Words(20000, "word"); });
    CHECK(get(caller->call(1, many_words)) == Words(20000, "word"));
    run_both(near, far, [&] { return rma::Pool::of(second)->usage().blocks == 0; });
}

TEST_CASE_METHOD(Ends, "the chunks of many calls share a registration") {
    for (int count = 0; count < 50; ++count) {
        caller->send(1, store, rma_vector<int>{first, 5});
    }
    CHECK(rma::Pool::of(first)->usage().regions == 1);
    int stored = 0;
    callee->serve(store, [&](const rma_vector<int>&) { ++stored; });
    run_both(near, far, [&] { return stored == 50; });
}

TEST_CASE_METHOD(Ends, "a future times out and goes on, gives its result once, or hands it to a continuation") {
    serve_repeat(*callee);
    Future<std::string> future = caller->call(1, repeat, "a", 1);
    check_fails([&] { return future.get(1ms); }, FERRY_ERR_TIMEOUT);
    check_fails([&] { caller->flush(1ms); }, FERRY_ERR_TIMEOUT);
    std::string results;
    caller->call(1, repeat, "b", 2).then([&](Future<std::string> ready) { results += ready.get(); });
    run_both(near, far, [&] { return !results.empty(); });
    std::move(future).then([&](Future<std::string> ready) { results += ready.get(); });
    CHECK(results == "bba");
    check_fails([&] { return future.get(); }, FERRY_ERR_MISUSE);  // NOLINT(*-use-after-move, *.Move)
}

TEST_CASE("a Courier that gives up on a slow peer leaves it the data") {
    Ends ends{{{"btl_base_peer_timeout", "0.05"}}};
    rma_vector<int> stored;
    ends.callee->serve(store, [&](rma_vector<int> values) { stored = std::move(values); });
    Future<void> future = ends.caller->call(1, store, rma_vector<int>{ends.first, 100, 1});
    ends.caller.reset();
    check_fails([&] { future.get(); }, FERRY_ERR_CANCELLED, {"destroyed"});
    const rma_vector<int> successor{ends.first, 100, 2};
    run_both(ends.near, ends.far, [&] { return !stored.empty(); });
    CHECK(stored[99] == 1);
}

TEST_CASE_METHOD(Ends, "a procedure may destroy its Courier") {
    callee->serve(store, [&](const rma_vector<int>&) { callee.reset(); });
    Future<void> last = caller->call(1, store, rma_vector<int>{first, 5});
    check_fails([&] { get(caller->call(1, store, rma_vector<int>{})); }, FERRY_ERR_NO_HANDLER);
    get(std::move(last));
}

TEST_CASE("threads share the Courier of a locked worker") {
    const Context context{{.settings = {{"btl_base_credits", "2"}}}};
    Worker worker{context, Threads::any};
    Courier courier{worker, line};
    serve_repeat(courier);
    std::atomic<int> right = 0;
    const auto ask = [&](char letter) {
        for (int times = 0; times < 200; ++times) {
            right += courier.call(0, repeat, std::string(100, letter), times).get(patience) ==
                             std::string(100 * times, letter)
                         ? 1
                         : 0;
        }
    };
    {
        const std::array threads{std::jthread{ask, 'a'}, std::jthread{ask, 'b'}, std::jthread{ask, 'c'}};
    }
    CHECK(right == 600);
}

TEST_CASE("a watch completes when room comes, when its peer ends or with its worker, and can be withdrawn") {
    std::optional<Pair> pair{std::in_place, Parameters{{"btl_base_credits", "1"}}};
    std::optional<Worker> near{std::in_place, pair->first};
    std::optional<Worker> far{std::in_place, pair->second};
    near->on_error([](Peer, const Error&) {});
    far->on(line, [](const Message&) {});
    ferry_completion room{};
    ferry_completion peer{};
    Completion request;
    REQUIRE(near->try_request(1, line, {}, request) == Post::posted);
    REQUIRE(near->try_request(1, line, {}, request) == Post::retry);
    CHECK(ferry_watch_room(near->native(), &room) == FERRY_POSTED);
    CHECK(ferry_watch_peer(near->native(), {1, 0}, &peer) == FERRY_POSTED);
    CHECK(ferry_wait(near->native(), &room, 1000000) == FERRY_ERR_TIMEOUT);
    run_both(*near, *far, [&] { return room.pending == 0; });
    CHECK(request.outstanding() == 0);

    CHECK(ferry_watch_peer(near->native(), {1, 0}, &room) == FERRY_POSTED);
    CHECK((ferry_forget(near->native(), &room) == FERRY_DONE && room.pending == 0 && peer.pending == 1));
    far.reset();
    pair.reset();
    CHECK(ferry_wait(near->native(), &peer, patience.count()) == FERRY_ERR_PEER_FAILED);
    CHECK(ferry_watch_peer(near->native(), {1, 0}, &peer) == FERRY_ERR_PEER_FAILED);
    CHECK(ferry_watch_peer(near->native(), {0, 0}, &room) == FERRY_POSTED);
    near.reset();
    CHECK((room.pending == 0 && room.status == FERRY_ERR_CANCELLED));
}
