// After many empty polls, a worker tests a few words in place of its interfaces. It must miss nothing.
#include "api/pair.hpp"

using namespace ferry;
using namespace ferry::test;

namespace {

constexpr HandlerId id{1};

// Each length ends at another point between two of the worker's checks.
void idle(Worker& worker, int round) {
    for (int poll = 0; poll < 400 + round; ++poll) {
        ferry_progress(worker.native());
    }
}

}  // namespace

TEST_CASE("the first poll after an idle spell delivers a message, by the doorbell, a polled ring or self") {
    Talk talk;
    int arrived = 0;
    talk.receiver.on(id, [&](const Message&) { ++arrived; });
    Worker& sender = GENERATE(true, false) ? talk.sender : talk.receiver;
    sender.send(1, id);
    talk.run([&] { return arrived == 1; });
    // A ring is polled once it has been busy.
    for (int round = 0; round < 150; ++round) {
        idle(talk.receiver, round);
        const int expected = arrived + (round < 70 ? 1 : 20);
        for (int count = arrived; count < expected; ++count) {
            sender.send(1, id);
        }
        ferry_progress(talk.receiver.native());
        REQUIRE(arrived == expected);
    }
}

TEST_CASE("the first poll after an idle spell reports a cancelled receive") {
    Talk talk;
    for (int round = 0; round < 70; ++round) {
        bool ended = false;
        Completion cancelled{[&](ferry_status) { ended = true; }};
        REQUIRE(talk.receiver.try_tag_receive({any_source, 1}, {}, cancelled) == Post::posted);
        idle(talk.receiver, round);
        talk.receiver.cancel(cancelled);
        ferry_progress(talk.receiver.native());
        REQUIRE(ended);
    }
}

TEST_CASE("a sender that is refused after an idle spell hears of room at the next poll") {
    Talk talk{{}, {{"btl_smcuda_ring_size", "4k"}}};
    talk.receiver.on(id, [](const Message&) {});
    talk.sender.send(1, id);
    for (int round = 0; round < 70; ++round) {
        idle(talk.receiver, round);
        idle(talk.sender, round);
        while (ferry_send(talk.sender.native(), {1, 0}, 1, nullptr, 0) == FERRY_DONE) {
        }
        idle(talk.receiver, round);
        REQUIRE(ferry_progress(talk.sender.native()) > 0);
    }
}
