// Remote calls that compose: late answers, chains, deadlines and coroutines.
#include <ferry/serialization.hpp>

#include "api/pair.hpp"

using namespace ferry;
using namespace ferry::test;

namespace {

constexpr HandlerId line{5};
constexpr Procedure<int(int)> twice{1};
constexpr Procedure<int(int)> later{2};
constexpr Procedure<std::string(const std::string&, int)> describe{3};

struct Ends : Pair {
    Ends() {
        for (Courier* courier : {&*caller, &*callee}) {
            courier->serve(twice,
                           [](int value) { return value >= 0 ? 2 * value : throw std::domain_error{"negative"}; });
        }
        callee->serve(later, [this](int) { return promises.emplace_back(callee->promise<int>()).future(); });
    }

    void run(const std::function<bool()>& condition) { run_both(near, far, condition); }

    template <class Result>
    Result get(Future<Result> future) {
        run([&] { return future.ready(); });
        return future.get();
    }

    Worker near{first};
    Worker far{second};
    std::optional<Courier> caller{std::in_place, near, line};
    std::optional<Courier> callee{std::in_place, far, line};
    std::deque<Promise<int>> promises;
};

Future<int> sum_of_doubles(Courier& courier, Rank to, int count) {
    int sum = 0;
    for (int value = 0; value < count; ++value) {
        sum += co_await courier.call(to, twice, value);
    }
    co_return sum;
}

}  // namespace

TEST_CASE_METHOD(Ends, "a procedure answers later, while other calls go on") {
    std::array futures{caller->call(1, later, 0), caller->call(1, later, 0), caller->call(1, later, 0)};
    CHECK(get(caller->call(1, twice, 4)) == 8);
    REQUIRE(promises.size() == 3);
    promises[1].set_value(11);
    CHECK(get(std::move(futures[1])) == 11);
    check_fails([&] { promises[1].set_value(12); }, FERRY_ERR_MISUSE, {"already"});
    promises[0].set_exception(std::make_exception_ptr(std::runtime_error{"no luck"}));
    check_fails([&] { return get(std::move(futures[0])); }, FERRY_ERR_REMOTE, {"no luck"});
    promises.clear();
    check_fails([&] { return get(std::move(futures[2])); }, FERRY_ERR_REMOTE, {"promise was destroyed"});
}

TEST_CASE_METHOD(Ends, "calls that wait for their answers hold up no other") {
    std::vector<Future<int>> waiting(200);
    std::ranges::generate(waiting, [&] { return caller->call(1, later, 0); });
    CHECK(get(caller->call(1, twice, 4)) == 8);
    for (Promise<int>& promise : promises) {
        promise.set_value(1);
    }
    const std::vector<int> answers = get(when_all(std::move(waiting)));
    CHECK(answers == std::vector(200, 1));
}

TEST_CASE_METHOD(Ends, "a procedure answers by another Courier's future, whichever ends first") {
    std::optional<Courier> other{std::in_place, far, HandlerId{6}};
    callee->serve(later, [&](int) { return promises.emplace_back(other->promise<int>()).future(); });
    Future<int> answer = caller->call(1, later, 0);
    run([&] { return promises.size() == 1; });
    (GENERATE(false, true) ? other : callee).reset();
    check_fails([&] { return get(std::move(answer)); }, FERRY_ERR_CANCELLED, {"destroyed"});
    promises[0].set_value(1);
}

TEST_CASE_METHOD(Ends, "a procedure that is a coroutine calls others, and keeps its arguments meanwhile") {
    // NOLINTNEXTLINE(*-avoid-capturing-lambda-coroutines,*-avoid-reference-coroutine-parameters)
    callee->serve(describe, [this](Peer from, const std::string& name, int value) -> Future<std::string> {
        const int doubled = co_await callee->call(from, twice, value);
        co_return name + std::to_string(doubled);
    });
    const std::string name(100, 'n');
    CHECK(get(caller->call(1, describe, name, 21)) == name + "42");
    check_fails([&] { return get(caller->call(1, describe, name, -1)); }, FERRY_ERR_REMOTE,
                {"procedure 3", "procedure 1 on rank 0", "negative"});
    CHECK(get(sum_of_doubles(*caller, 1, 100)) == 9900);
}

TEST_CASE_METHOD(Ends, "futures chain, and a failure passes down the chain") {
    const auto chain = [&](int start) {
        return caller->call(1, twice, start)
            .then([&](Future<int> doubled) { return caller->call(1, twice, doubled.get()); })
            .then([](Future<int> doubled) { return std::make_unique<int>(doubled.get() + 1); });
    };
    CHECK(*get(chain(3)) == 13);
    check_fails([&] { return get(chain(-3)); }, FERRY_ERR_REMOTE, {"negative"});
    CHECK_THROWS_AS(get(caller->call(1, twice, 1).then([](Future<int>) { throw std::logic_error{"own"}; })),
                    std::logic_error);

    Promise<int> start = caller->promise<int>();
    Future<int> end = start.future();
    for (int link = 0; link < 50000; ++link) {
        end = std::move(end).then([](Future<int> before) { return before.get() + 1; });
    }
    start.set_value(0);
    CHECK(end.get() == 50000);
    caller->flush();
}

TEST_CASE_METHOD(Ends, "futures are waited for together, and no failure among them is lost") {
    const auto calls = [&](std::initializer_list<int> values) {
        std::vector<Future<int>> futures;
        for (const int value : values) {
            futures.push_back(caller->call(1, twice, value));
        }
        return when_all(std::move(futures));
    };
    CHECK(get(calls({1, 2, 3})) == std::vector{2, 4, 6});
    CHECK(calls({}).get().empty());
    check_fails([&] { return get(calls({1, -2, -3})); }, FERRY_ERR_REMOTE, {"negative"});
    check_fails([&] { caller->flush(); }, FERRY_ERR_REMOTE, {"negative"});

    Promise<void> signal = caller->promise();
    auto both = when_all(caller->call(1, twice, 5), signal.future());
    get(caller->call(1, twice, 0));
    CHECK_FALSE(both.ready());
    signal.set_value();
    CHECK(std::get<0>(both.get()) == 10);
}

TEST_CASE_METHOD(Ends, "a deadline ends a sleeping wait, and the late outcome is dropped") {
    Future<int> patient = caller->call(1, later, 0).with_deadline(patience);
    const auto deadline = std::chrono::steady_clock::now() + 20ms;
    check_fails([&] { return caller->call(1, later, 0).with_deadline(deadline).get(); }, FERRY_ERR_TIMEOUT,
                {"deadline"});
    CHECK(std::chrono::steady_clock::now() >= deadline);
    run([&] { return promises.size() == 2; });
    promises.pop_back();
    promises[0].set_value(7);
    run([&] { return patient.ready(); });
    CHECK(patient.get() == 7);
    caller->flush();
}

TEST_CASE_METHOD(Ends, "a Courier's end cancels the calls that it has not answered, and frees its coroutines") {
    const auto witness = std::make_shared<int>();
    Future<int> unanswered = caller->call(1, later, 0);
    run([&] { return promises.size() == 1; });
    Future<int> suspended =
        promises.emplace_back(callee->promise<int>()).future().with_deadline(patience).then([witness](Future<int>) {
            return 0;
        });
    callee.reset();
    check_fails([&] { return get(std::move(unanswered)); }, FERRY_ERR_CANCELLED, {"destroyed"});
    REQUIRE(suspended.ready());
    check_fails([&] { return suspended.get(); }, FERRY_ERR_CANCELLED, {"destroyed"});
    CHECK(witness.use_count() == 1);
}

TEST_CASE_METHOD(Ends, "a call that is repeated from its failure's continuation uses the new connection") {
    get(caller->call(1, twice, 1));
    Future<int> repeated = caller->call(1, later, 0).then([&](Future<int> lost) {
        check_fails([&] { return lost.get(); }, FERRY_ERR_PEER_FAILED);
        return caller->call(first.add_peer(second.address()), twice, 8);
    });
    const bool arrives = GENERATE(false, true);
    run([&] { return !arrives || promises.size() == 1; });
    near.on_error([](Peer, const Error&) {});
    far.wait(far.remove_peer(0, Removal::at_once));
    run([&] { return repeated.ready(); });
    CHECK(repeated.get() == 16);
}
