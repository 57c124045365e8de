// Peers that die, finish early or stop.
#include <thread>

#include "faults/family.hpp"

using namespace ferry;
using namespace ferry::test;

namespace {

void check_echo(Worker& worker, Rank rank) {
    bool right = false;
    worker.on(answer, [&](const Message& message) { right = is_pattern(message.data(), 100000, rank); });
    auto request = worker.request(rank, echo, pattern(100000, rank));
    worker.wait(request, patience);
    CHECK(right);
    worker.remove_handler(answer);
}

}  // namespace

TEST_CASE("a killed peer fails its own operations, once each, and nobody else's") {
    Child victim;
    Child bystander;
    Context context = make_context();
    Worker worker{context};
    std::vector<std::pair<Peer, std::string>> deaths;
    worker.on_error([&](Peer peer, const Error& error) { deaths.emplace_back(peer, error.what()); });
    check_echo(worker, victim.adopt(context));
    bystander.adopt(context);
    victim.stop();

    std::size_t failed = 0;
    std::size_t ended = 0;
    std::size_t posted = 0;
    Completion all{[&](ferry_status status) {
        ++ended;
        failed += status == FERRY_ERR_PEER_FAILED ? 1 : 0;
    }};
    std::vector<std::byte> buffer(window_size);
    const auto count = [&](Post post) { posted += post == Post::posted ? 1 : 0; };
    count(worker.try_request(victim.rank, echo, {}, all));
    count(worker.try_atomic(victim.host.as<int>(), {AtomicOp::bit_xor, 1}, all));
    count(worker.try_get(victim.host, buffer, all));
    count(worker.try_request(victim.rank, echo, buffer, all));
    count(worker.try_put_notify(victim.host, buffer, {echo}, all));
    count(worker.try_flush(all));
    REQUIRE(posted >= 3);

    // By then this thread is asleep, and only the death can wake it.
    const std::jthread killer{[&] {
        std::this_thread::sleep_for(20ms);
        victim.end(SIGKILL);
    }};
    const std::string rank = "rank " + std::to_string(victim.rank);
    check_fails([&] { worker.wait(all, patience); }, FERRY_ERR_PEER_FAILED, {rank});
    await(worker, [&] { return !deaths.empty(); });
    CHECK(ended == posted);
    CHECK(failed >= 3);

    check_fails([&] { worker.send(victim.rank, echo); }, FERRY_ERR_PEER_FAILED, {rank + " has failed"});
    check_fails([&] { worker.wait(worker.put(victim.heap, buffer)); }, FERRY_ERR_PEER_FAILED, {rank});
    check_fails([&] { worker.connect(victim.rank); }, FERRY_ERR_PEER_FAILED, {rank});
    check_echo(worker, bystander.rank);
    REQUIRE(deaths.size() == 1);
    CHECK(deaths[0].first == Peer{victim.rank});
    CHECK(ended == posted);
}

TEST_CASE("a sender that waits for room, or for a message, learns of its peer's death") {
    Child victim;
    Context context = make_context();
    Worker worker{context};
    check_echo(worker, victim.adopt(context));
    victim.stop();
    const std::jthread killer{[&] {
        std::this_thread::sleep_for(20ms);
        victim.end(SIGKILL);
    }};
    const auto flood = [&] {
        while (true) {
            worker.send(victim.rank, leave, pattern(1000, 0));
        }
    };
    check_fails(flood, FERRY_ERR_PEER_FAILED, {"has failed"});
    check_fails([&] { return worker.wait_until([] { return false; }, patience); }, FERRY_ERR_PEER_FAILED,
                {"has failed"});
}

TEST_CASE("a peer that died before first contact fails at once") {
    Child victim;
    Context context = make_context();
    Worker worker{context};
    victim.adopt(context);
    victim.end(SIGKILL);
    check_fails([&] { worker.send(victim.rank, echo); }, FERRY_ERR_PEER_FAILED, {"rank 1"});
    check_fails([&] { return worker.wait(worker.get(victim.heap)); }, FERRY_ERR_PEER_FAILED, {"rank 1"});
}

TEST_CASE("what a peer flushed before it died is delivered, and then its death") {
    constexpr int count = 20;
    Child sender{[](Worker& worker, Rank parent) {
        for (int serial = 0; serial < count; ++serial) {
            worker.send(parent, answer, bytes_of(serial));
        }
        worker.wait(worker.flush());
        raise(SIGKILL);
    }};
    Context context = make_context();
    Worker worker{context};
    std::vector<int> events;
    worker.on(answer, [&](const Message& message) { events.push_back(message.as<int>()); });
    worker.on_error([&](Peer, const Error& error) { events.push_back(error.status()); });
    sender.adopt(context);
    // A ring in shared memory needs nothing of the receiver, which here first hears of a sender that is gone.
    if (component_under_test() == "smcuda" && context.route(0).path == Path::native) {
        sender.end(0);
    }
    await(worker, [&] { return events.size() > count; });
    for (int serial = 0; serial < count; ++serial) {
        CHECK(events[serial] == serial);
    }
    CHECK(events.back() == FERRY_ERR_PEER_FAILED);
}

TEST_CASE("a peer that has finished raises no alarm, but operations on it fail") {
    Child peer;
    Context context = make_context();
    Worker worker{context};
    int alarms = 0;
    worker.on_error([&](Peer, const Error&) { ++alarms; });
    check_echo(worker, peer.adopt(context));
    worker.send(peer.rank, leave);
    static_cast<void>(outcome_of([&] { worker.wait(worker.flush()); }));
    peer.end(0);
    check_fails([&] { worker.wait(worker.request(peer.rank, echo)); }, FERRY_ERR_PEER_FAILED, {"rank 1 has finished"});
    check_fails([&] { return worker.wait(worker.get(peer.heap)); }, FERRY_ERR_PEER_FAILED, {"rank 1 has finished"});
    worker.wait(worker.flush());
    CHECK(alarms == 0);
}

TEST_CASE("smcuda's native operations finish while the target is stopped, which is not taken for death", "[smcuda]") {
    Child target;
    Context context = make_context();
    Worker worker{context};
    target.adopt(context);
    target.stop();
    for (const Remote<>& remote : {target.heap, target.host}) {
        CHECK(!context.route(remote.key, Operation::put).needs_target);
        auto put = worker.put(remote, pattern(window_size, 1));
        REQUIRE(put.ready());
        std::vector<std::byte> back(window_size);
        REQUIRE(worker.get(remote, back).ready());
        CHECK(is_pattern(back, window_size, 1));
    }
    const Remote<std::uint8_t> byte = target.heap.as<std::uint8_t>();
    const std::uint8_t before = worker.wait(worker.get(byte));
    CHECK(!context.route(target.heap.key, Operation::fetching_atomic).needs_target);
    REQUIRE(worker.fetch_add(target.heap.as<std::uint64_t>(), 0x0101010101010101).ready());
    CHECK(worker.wait(worker.get(byte)) == static_cast<std::uint8_t>(before + 1));
    CHECK(context.route(target.host.key, Operation::fetching_atomic).needs_target);
    CHECK(!worker.wait_any(50ms));
    worker.connect(target.rank);
    auto flush = worker.flush();
    worker.wait(flush, 5s);
}

TEST_CASE("a target that stops while it helps with a copy holds up that copy alone", "[smcuda]") {
    const bool dies = GENERATE(false, true);
    const Memory kind = GENERATE(Memory::host, Memory::heap);
    const Parameters with_rings{{"btl_smcuda_flags", "send,put,get,rdma-remote-completion"}};
    Child helper{{}, with_rings};
    Context context = make_context(with_rings);
    Worker worker{context};
    worker.on(answer, [](const Message&) {});
    worker.on_error([](Peer, const Error&) {});
    helper.adopt(context);
    const std::vector<std::byte> payload = pattern(window_size, 1);
    const Storage storage{context, kind, window_size};
    const std::span buffer = storage.bytes();
    const Remote<> window = kind == Memory::heap ? helper.heap : helper.host;
    worker.wait(worker.put(window, payload));

    // Until a stop happens to come between the helper's taking a piece and its saying so.
    Completion got;
    const auto deadline = std::chrono::steady_clock::now() + patience;
    while (got.outstanding() == 0) {
        REQUIRE(std::chrono::steady_clock::now() < deadline);
        helper.resume();
        worker.wait(worker.request(helper.rank, echo));
        std::atomic<bool> stopped = false;
        const std::jthread stopper{[&] {
            std::this_thread::sleep_for(300us);
            helper.stop();
            stopped = true;
        }};
        while (!stopped) {
            if (got.outstanding() == 0) {
                buffer.back() = ~payload.back();
                static_cast<void>(worker.try_get(window, buffer, got));
            }
            worker.progress();
        }
        worker.progress();
    }
    std::vector<std::byte> other(window_size);
    CHECK(worker.try_get(window, other, got) == Post::done);
    check_fails([&] { worker.wait(got, 20ms); }, FERRY_ERR_TIMEOUT);
    if (dies) {
        helper.end(SIGKILL);
        check_fails([&] { worker.wait(got, patience); }, FERRY_ERR_PEER_FAILED);
    } else {
        helper.resume();
        worker.wait(got, patience);
        CHECK(same(buffer, payload));
    }
}
