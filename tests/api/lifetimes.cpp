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

/// Its destructor spoils its bytes, as the next user of freed memory would.
struct Perishable : std::vector<std::byte> {
    static constexpr std::size_t length = 1 << 20;
    static inline int alive = 0;

    explicit Perishable(std::uint64_t seed) : vector{pattern(length, seed)} { ++alive; }
    Perishable(Perishable&& other) noexcept : vector{std::move(other)} { ++alive; }
    ~Perishable() {
        std::ranges::fill(*this, std::byte{});
        --alive;
    }
};

template <class Data>
constexpr std::array accepted{
    requires(Worker worker, Data data, Completion all){worker.try_tag_send(0, 1, std::forward<Data>(data), all);
}  // namespace
, requires(Worker worker, Data data, Completion all) {
    worker.try_tag_send(0, 1, {Bytes{}, std::forward<Data>(data)}, all);
}, requires(Worker worker, Data data, Completion all) {
    worker.try_put(Remote<>{}, std::forward<Data>(data), all);
}, requires(Worker worker, Data data, Completion all) {
    worker.try_put_notify(Remote<>{}, std::forward<Data>(data), {}, all);
}, requires(Message message, Data data, Completion all) { message.reply(hello, std::forward<Data>(data), all); }
}
;

template <class Data>
constexpr bool always_accepted = std::ranges::count(accepted<Data>, false) == 0;
template <class Data>
constexpr bool never_accepted = std::ranges::count(accepted<Data>, true) == 0;

static_assert(always_accepted<std::vector<std::byte>&> && always_accepted<Bytes> &&
              always_accepted<std::span<std::byte>>);
static_assert(never_accepted<std::vector<std::byte>> && never_accepted<const std::array<std::byte, 4>> &&
              never_accepted<decltype(bytes_of(1))>);

}  // namespace

TEST_CASE_METHOD(Lone, "a tagged send keeps its temporaries") {
    std::vector<std::byte> buffer(Perishable::length);
    const auto arrives = [&](Pending<>& send, std::uint64_t seed) {
        CHECK(Perishable::alive == 1);
        worker->wait(worker->tag_receive({0, 1}, buffer));
        worker->wait(send);
        return is_pattern(buffer, buffer.size(), seed);
    };
    {
        auto send = worker->tag_send(0, 1, Perishable{1});
        CHECK(arrives(send, 1));
    }
    {
        auto send = worker->tag_send(0, 1, {Bytes{}, Perishable{2}});
        CHECK(arrives(send, 2));
    }
    {
        auto send = worker->tag_send(0, 1, std::array{Perishable{3}});
        CHECK(arrives(send, 3));
    }
    CHECK(Perishable::alive == 0);

    const auto value = std::make_unique<std::array<std::byte, Perishable::length>>();
    value->back() = std::byte{4};
    auto send = worker->tag_send(0, 1, bytes_of(std::move(*value)));  // NOLINT(performance-move-const-arg)
    value->back() = {};
    worker->wait(worker->tag_receive({0, 1}, buffer));
    CHECK(buffer.back() == std::byte{4});
}

TEST_CASE_METHOD(Lone, "a list of parts that last is sent without waiting") {
    const std::array<int, 2> parts{1, 2};
    std::array<int, 2> received{};
    Completion sent;
    REQUIRE(worker->try_tag_send(0, 1, {bytes_of(parts[1]), bytes_of(parts[0])}, sent) != Post::retry);
    CHECK(worker->wait(worker->tag_receive({0, 1}, received)).size == sizeof parts);
    CHECK(received == std::array{2, 1});
}

TEST_CASE("puts and Longs keep their temporaries") {
    const Parameters posting{{"btl", "ugni"}};
    const Pair pair{posting, posting};
    Worker near{pair.first};
    Worker far{pair.second};
    const Buffer<> there{pair.second, Perishable::length};
    const Region region{pair.second, there};
    far.on(hello, [](const Message&) {});
    const auto lands = [&](const auto& pending, std::uint64_t seed) {
        CHECK(Perishable::alive == 1);
        run_both(near, far, [&] { return pending.ready() && is_pattern(there, there.size(), seed); });
    };
    Completion greeting;
    run_both(near, far, [&] { return near.try_request(1, hello, {}, greeting) != Post::retry; });
    run_both(near, far, [&] { return greeting.outstanding() == 0; });
    {
        const auto put = near.put(region.remote(), Perishable{1});
        lands(put, 1);
    }
    {
        const auto put = near.put_notify(region.remote(), Perishable{2}, {hello});
        lands(put, 2);
    }
    const auto request = near.request(Long{region.remote(), hello, {}, Perishable{3}});
    lands(request, 3);
    Completion sent;
    REQUIRE(near.try_send(Long{region.remote(), hello, {}, Perishable{4}}, sent) == Post::posted);
    lands(request, 4);
    run_both(near, far, [&] { return sent.outstanding() == 0 && Perishable::alive == 0; });
}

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

TEST_CASE_METHOD(Lone, "each wait for a failed operation throws, though it has no result") {
    auto put = worker->put(ended, word);
    check_fails([&] { worker->wait(put); }, FERRY_ERR_BAD_KEY);
    check_fails([&] { worker->wait(put); }, FERRY_ERR_BAD_KEY);
}

TEST_CASE("a collective that its members disagree on has no result") {
    Pair pair;
    REQUIRE(pair.second.add_peer(pair.first.address()) == 0);
    Worker first{pair.first};
    Worker second{pair.second};
    Group adding{first, 1, {0, 1}};
    Group comparing{second, 1, {0, 1}};
    auto sum = adding.allreduce(AtomicOp::add, 5);
    auto most = comparing.allreduce(AtomicOp::max, 5);
    run_both(first, second, [&] { return sum.ready() && most.ready(); });
    check_fails([&] { return second.wait(most); }, FERRY_ERR_MISUSE, {"same collective"});
    check_fails([&] { return first.wait(sum); }, FERRY_ERR_MISUSE, {"same collective"});
    check_fails([&] { return sum.result(); }, FERRY_ERR_MISUSE, {"has failed"});
}

TEST_CASE_METHOD(Lone, "a wait that a handler may not make does not fail the operation") {
    const Region region{context, word};
    word[0] = 7;
    worker->send(0, hello);
    auto get = worker->get(region.remote());
    worker->on(hello, [&](const Message&) { check_fails([&] { return worker->wait(get); }, FERRY_ERR_MISUSE); });
    CHECK(worker->wait(get) == 7);
}

TEST_CASE_METHOD(Lone, "a reservation whose commit has failed for good leaves the next one alone") {
    int arrived = 0;
    std::optional<Reservation> late;
    worker->on(hello, [&](const Message& message) {
        if (message.data().empty()) {
            late.emplace(worker->try_reserve(0, 8, MessageKind::reply));
        } else {
            ++arrived;
        }
    });
    auto request = worker->request(0, hello);
    while (!late) {
        worker->progress();
    }
    check_fails([&] { late->commit(hello); }, FERRY_ERR_MISUSE);
    CHECK(!*late);

    Reservation next = worker->reserve(0, 8);
    late.reset();
    check_fails([&] { next.commit(hello, 9); }, FERRY_ERR_ARGUMENT);
    next.commit(hello);
    await(*worker, [&] { return arrived == 1; });
}

TEST_CASE_METHOD(Lone, "a reply is refused while one is reserved, which can still be committed") {
    constexpr HandlerId answer{4};
    std::size_t size = 0;
    worker->on(answer, [&](const Message& message) { size = message.data().size(); });
    worker->on(hello, [&](const Message& message) {
        Reservation reply = worker->try_reserve(0, 8, MessageKind::reply);
        check_fails([&] { message.reply(answer); }, FERRY_ERR_MISUSE, {"commit or abandon"});
        reply.commit(answer);
    });
    worker->wait(worker->request(0, hello));
    CHECK(size == 8);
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
    check_contains(warnings, "a Buffer is being destroyed before a Region");
}
