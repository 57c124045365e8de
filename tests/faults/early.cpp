// Messages that arrive before their handler is set.
#include <numeric>

#include "faults/family.hpp"
#include "harness/confine.hpp"

using namespace ferry;
using namespace ferry::test;

namespace {

constexpr HandlerId late{10};

}  // namespace

TEST_CASE("messages wait for their handler in order, and their sender is held back meanwhile") {
    constexpr std::size_t size = 200000;
    constexpr int total = 400;
    const Shared<std::atomic<int>> sent;
    Child sender{[&](Worker& worker, Rank parent) {
        std::vector<std::byte> data(size);
        for (int number = 0; number < total; *sent = ++number) {
            std::memcpy(data.data(), &number, sizeof number);
            worker.send(parent, number % 2 == 0 ? late : answer, data);
        }
    }};
    Context context = make_context();
    Worker worker{context};
    std::vector<int> arrived;
    const auto note = [&](const Message& message) {
        std::memcpy(&arrived.emplace_back(), message.data().data(), sizeof(int));
    };
    worker.on(answer, note);
    sender.adopt(context);
    await(worker, [&] { return *sent * size >= 16'000'000; });
    for (int before = 0; std::exchange(before, *sent) != *sent;) {
        static_cast<void>(worker.wait_until([] { return false; }, 200ms));
    }
    CHECK(*sent < total / 2);
    CHECK(arrived.empty());
    check_contains(worker.report(), "a message for handler 10, which is not set");

    worker.on(late, note);
    await(worker, [&] { return arrived.size() == total; });
    std::vector<int> in_order(total);
    std::iota(in_order.begin(), in_order.end(), 0);
    CHECK(arrived == in_order);
}

TEST_CASE("a sender that was held back for another's early messages goes on when those have been handled") {
    constexpr HandlerId never{11};
    const std::vector<std::byte> data(100000);
    Child modest{[&](Worker& worker, Rank parent) {
        worker.send(parent, never);
        worker.wait(worker.tag_receive({parent, 1}, {}));
        for (int count = 0; count < 40; ++count) {
            worker.send(parent, never, data);
        }
        worker.wait(worker.tag_send(parent, 1, {}));
    }};
    Child flooder{[&](Worker& worker, Rank parent) {
        for (int count = 0; count < 168; ++count) {
            worker.send(parent, late, data);
        }
    }};
    Context context = make_context();
    Worker worker{context};
    const auto waits_for = [&](const std::string& part) {
        await(worker, [&] { return worker.report().find(part) != std::string::npos; });
    };
    modest.adopt(context);
    waits_for("handler 11");
    flooder.adopt(context);
    waits_for("and 167 more");
    worker.wait(worker.tag_send(modest.rank, 1, {}));
    static_cast<void>(worker.wait_until([] { return false; }, 100ms));

    worker.on(late, [](const Message&) {});
    auto last = worker.tag_receive({modest.rank, 1}, {});
    await(worker, [&] { return last.ready(); });
    worker.on(never, [](const Message&) {});
}

TEST_CASE("a peer's end is reported after its last message, even one that waits for its handler") {
    const bool is_killed = GENERATE(false, true);
    Child sender{[&](Worker& worker, Rank parent) {
        worker.wait(worker.request(parent, answer));
        for (int number = 0; number < 3; ++number) {
            worker.send(parent, late);
        }
        if (is_killed) {
            worker.wait(worker.flush());
            raise(SIGKILL);
        }
    }};
    Context context = make_context();
    Worker worker{context};
    std::string events;
    worker.on(answer, [&](const Message&) { events += "first "; });
    worker.on_error([&](Peer, const Error&) { events += "alarm "; });
    Completion ended{[&](ferry_status) { events += "end "; }};
    REQUIRE(ferry_watch_peer(worker.native(), {sender.adopt(context), 0}, ended.native(worker.native())) ==
            FERRY_POSTED);
    await(worker, [&] { return !events.empty(); });
    if (!is_killed) {
        worker.send(sender.rank, leave);
    }
    CHECK(!worker.wait_until([&] { return events != "first "; }, 300ms));

    worker.on(late, [&](const Message&) { events += "late "; });
    await(worker, [&] { return ended.outstanding() == 0; });
    CHECK(events.starts_with("first late late late "));
    CHECK((is_killed || events.ends_with("late end ")));
}
