#include <atomic>
#include <vector>

#include <ferry/kit/liveness.hpp>
#include <ferry/kit/service_thread.hpp>

#include "harness/catch.hpp"

using namespace ferry::kit;
using namespace std::chrono_literals;

namespace {

// The times, in steps of 1 ms from `from` to before `to`, at which `is_due` says yes.
template <class Predicate>
std::vector<int> times_when(int from, int to, Predicate is_due) {
    std::vector<int> times;
    for (int time = from; time < to; ++time) {
        if (is_due(std::chrono::milliseconds{time})) {
            times.push_back(time);
        }
    }
    return times;
}

bool becomes_readable(const Bell& bell) {
    pollfd watched{bell.descriptor(), POLLIN, 0};
    const bool readable = poll(&watched, 1, 20000) == 1;
    bell.silence();
    return readable;
}

}  // namespace

TEST_CASE("a peer clock leaves out the time for which the process was stopped") {
    const PeerClock::Source::time_point start{1h};
    PeerClock clock{200ms, start};
    CHECK(clock.now(start + 150ms) == 150ms);
    CHECK(clock.now(start + 1min) == 350ms);
    CHECK(clock.now(start + 1min + 10ms) == 360ms);
    CHECK(clock.last() == 360ms);
}

TEST_CASE("a handshake is sent at once, and then with pauses that grow up to a bound") {
    Handshake handshake{{.shortest = 20ms, .longest = 50ms}, 1000ms};
    CHECK(times_when(1000, 1250, [&](auto now) { return handshake.send_due(now); }) ==
          std::vector{1000, 1020, 1040, 1060, 1090, 1135, 1185, 1235});
}

TEST_CASE("a handshake's back-off can start late") {
    Handshake handshake{{.shortest = 5ms, .starts_after = 3ms}, 0ms};
    CHECK(times_when(0, 10, [&](auto now) { return handshake.send_due(now); }) == std::vector{0, 1, 2, 3, 8});
}

TEST_CASE("a handshake turns late once, after a second") {
    Handshake handshake{{}, 500ms};
    CHECK(!handshake.is_late());
    CHECK(times_when(500, 3000, [&](auto now) { return handshake.turned_late(now); }) == std::vector{1500});
    CHECK(handshake.is_late());
}

TEST_CASE("a silent peer is pinged each quarter of the timeout, and a sign of life starts the count again") {
    KeepAlive peer{400ms, 50ms};
    const auto ping_due = [&](auto now) { return peer.ping_due(now); };
    CHECK(times_when(50, 380, ping_due) == std::vector{150, 250, 350});
    peer.reset(380ms);
    CHECK(times_when(380, 600, ping_due) == std::vector{480, 580});
    CHECK(peer.silence(600ms) == 220ms);
}

TEST_CASE("a silent peer expires at the timeout, unless the kernel watches its process") {
    KeepAlive peer{400ms, 50ms};
    CHECK(!peer.expired(449ms));
    CHECK(peer.expired(450ms));
    CHECK(!peer.expired(1h, true));
    peer.reset(450ms);
    CHECK(!peer.expired(849ms));
}

TEST_CASE("a service thread runs a task when it is added, when woken, and when its descriptor is readable") {
    const Bell input;
    const Bell ran;
    ServiceThread thread{"test", input.descriptor()};
    std::atomic<int> request{0};
    int served = 0;
    thread.add(&ran, [&] {
        input.silence();
        if (const int latest = request; std::exchange(served, latest + 1) != latest + 1) {
            ran.ring();
        }
        return ServiceThread::until_woken;
    });
    CHECK(becomes_readable(ran));
    for (int round = 0; round < 3; ++round) {
        ++request;
        thread.wake();
        CHECK(becomes_readable(ran));
        ++request;
        input.ring();
        CHECK(becomes_readable(ran));
    }
    thread.stop();
}

TEST_CASE("a service thread repeats a task after the pause that it asks for, until it is removed") {
    const Bell ran;
    std::atomic<int> runs{0};
    ServiceThread thread{"test"};
    thread.add(&runs, [&] {
        ++runs;
        return 1ms;
    });
    thread.add(&ran, [&] {
        ran.ring();
        return 1ms;
    });
    thread.remove(&runs);
    const int before = runs;
    for (int round = 0; round < 5; ++round) {
        CHECK(becomes_readable(ran));
    }
    CHECK(runs == before);
}
