// What holds on any network component.
#include <map>
#include <thread>

#include "faults/family.hpp"

using namespace ferry;
using namespace ferry::test;

namespace {

std::string parameter(const char* of_ofi, const char* of_verbs) {
    return component_under_test() == "ofi" ? std::string{"btl_ofi_"} + of_ofi : std::string{"btl_verbs_"} + of_verbs;
}

}  // namespace

TEST_CASE("with a queue 4 deep, each of 100,000 posts is taken once, or refused and followed by room", "[any]") {
    constexpr std::uint64_t posts = 100000;
    const Parameters shallow{{parameter("window", "send_queue"), "4"}};
    const auto count_arrivals = [](Worker& worker, Rank) {
        worker.on(answer, [arrived = std::uint64_t{0}](const Message& message) mutable {
            if (message.as<std::uint64_t>() != arrived++) {
                raise(SIGKILL);
            }
        });
    };
    Child target{count_arrivals, shallow};
    Context context = make_context(shallow);
    Worker worker{context};
    worker.on(answer, [](const Message&) {});
    target.adopt(context);

    std::uint64_t sent = 0;
    std::uint64_t posted = 0;
    std::uint64_t completed = 0;
    std::uint64_t refusals = 0;
    Completion all{[&](ferry_status status) { completed += status == FERRY_DONE ? 1 : 0; }};
    while (sent + posted < posts) {
        const bool puts = (sent + posted) % 16 == 0;
        const Post post = puts ? worker.try_put(target.heap, bytes_of(posts), all, Complete::local)
                               : worker.try_send(target.rank, answer, bytes_of(sent));
        ++(post == Post::retry ? refusals : puts ? posted : sent);
        if (post == Post::retry && ferry_wait_room(worker.native(), patience.count()) != FERRY_DONE) {
            FAIL(ferry_last_error());
        }
    }
    worker.wait(all, patience);
    worker.wait(worker.request(target.rank, echo));
    CHECK(completed == posted);
    CHECK(refusals != 0);
}

TEST_CASE("a large transfer is shared among the rails, and a small one is not", "[rails]") {
    Child target;
    Context context = make_context();
    Worker worker{context};
    target.adopt(context);
    const auto shares = [&](std::string_view operation) {
        std::map<std::string_view, std::uint64_t> bytes;
        for (const Counter& counter : worker.counters()) {
            if (counter.operation == operation && counter.protocol == "native") {
                bytes[counter.device] = counter.bytes;
            }
        }
        return bytes;
    };
    const std::string explanation{context.route(target.rank).explanation};
    std::size_t rails = 1;
    for (std::size_t at = 0; (at = explanation.find("a further rail", at + 1)) != std::string::npos;) {
        ++rails;
    }
    REQUIRE(rails > 1);

    // Until the last rail has answered, the others do its work.
    std::vector<std::byte> back(window_size);
    for (const auto end = std::chrono::steady_clock::now() + patience; shares("get").size() != rails;) {
        REQUIRE(std::chrono::steady_clock::now() < end);
        worker.wait(worker.get(target.host, back));
    }
    worker.wait(worker.put(target.host, pattern(60000, 1)));
    const auto before = shares("put");
    CHECK(before.size() == 1);
    worker.wait(worker.put(target.host + 1, pattern(window_size - 1, 2)));
    worker.wait(worker.get(target.host + 1, std::span{back}.first(window_size - 1)));
    CHECK(is_pattern(std::span{back}.first(window_size - 1), window_size - 1, 2));

    // tests/network/three_rails gives its bridge a tenth of the bandwidth of a cable.
    auto after = shares("put");
    after[before.begin()->first] -= 60000;
    const auto weight = [](std::string_view device) { return device.ends_with("bridge") ? 1.0 : 10.0; };
    double total = 0;
    for (const auto& [device, bytes] : after) {
        total += weight(device);
    }
    REQUIRE(after.size() == rails);
    for (const auto& [device, bytes] : after) {
        CHECK(std::abs(static_cast<double>(bytes) - window_size * weight(device) / total) < 256);
    }
}

TEST_CASE("btl_base_rails bounds the devices in use, and the route names those left out", "[rails]") {
    const Context context = make_context({{"btl_base_rails", "1"}});
    const std::string explanation{context.route(0).explanation};
    check_contains(explanation, "btl_base_rails leaves out the slower or farther devices");
    CHECK(explanation.find("a further rail") == std::string::npos);
}

TEST_CASE("a peer that computes answers a first contact, and a flush, without its help", "[any]") {
    Child busy{[](Worker&, Rank) { std::this_thread::sleep_for(patience); }};
    Context context = make_context();
    Worker worker{context};
    worker.connect(busy.adopt(context));
    worker.send(busy.rank, answer);
    auto flushed = worker.flush();
    worker.wait(flushed, patience / 2);
    const std::vector<std::byte> source = pattern(100, 1);
    auto put = worker.put(busy.host, source);
    worker.wait(put, patience / 2);
    CHECK(counted(worker, "", "put", "native").count == 1);
}

TEST_CASE("a burst arrives whole and in order, though its sender then computes", "[any]") {
    // On TCP the short ones share packets, which the long ones end early and the middle ones fill.
    constexpr std::size_t count = 48;
    const std::size_t middle = GENERATE(100, 1900, 7000);
    const auto size_of = [&](std::size_t index) { return index == 9 ? 8000 + middle * 2 : index % 2 * middle + index; };
    Child sender{[&](Worker& worker, Rank parent) {
        std::vector<std::vector<std::byte>> payloads(count);
        for (std::size_t index = 0; index < count; ++index) {
            payloads[index] = pattern(size_of(index), index);
        }
        worker.connect(parent);
        for (const std::vector<std::byte>& payload : payloads) {
            worker.send(parent, answer, payload);
        }
        std::this_thread::sleep_for(2 * patience);
    }};
    // Once, the receiver's buffers are the smaller.
    const Parameters smaller{{"btl_ofi_max_send_size", "8k"}, {"btl_ofi_force_modes", "single-receives"}};
    Context context = make_context(middle == 1900 ? smaller : Parameters{});
    Worker worker{context};
    std::size_t arrived = 0;
    worker.on(answer, [&](const Message& message) {
        CHECK(is_pattern(message.data(), size_of(arrived), arrived));
        ++arrived;
    });
    sender.adopt(context);
    await(worker, [&] { return arrived == count; });
}

TEST_CASE("a connection that has been idle for long is served again, by a worker that only polls", "[any]") {
    Child peer;
    Context context = make_context();
    Worker worker{context};
    int answers = 0;
    worker.on(answer, [&](const Message&) { ++answers; });
    const auto poll_for = [&](Timeout longest, int wanted) {
        for (const auto end = std::chrono::steady_clock::now() + longest;
             answers < wanted && std::chrono::steady_clock::now() < end;) {
            ferry_progress(worker.native());
        }
    };
    worker.connect(peer.adopt(context));
    for (int round = 1; round <= 3; ++round) {
        peer.stop();
        auto request = worker.request(peer.rank, echo);
        poll_for(60ms, round);
        peer.resume();
        poll_for(patience, round);
        REQUIRE(answers == round);
    }
}

TEST_CASE("a first message that arrives between two polls is delivered by the second", "[any]") {
    const kit::Bell arrived;
    Child sender{[&](Worker& worker, Rank parent) {
        worker.send(parent, answer);
        auto flushed = worker.flush();
        worker.wait(flushed, patience);
        arrived.ring();
    }};
    Context context = make_context();
    Worker worker{context};
    bool delivered = false;
    worker.on(answer, [&](const Message&) { delivered = true; });
    // After a few polls in quick succession, the next one skips ports that are not active.
    for (int polls = 0; polls < 8; ++polls) {
        ferry_progress(worker.native());
    }
    sender.adopt(context);
    pollfd watched{arrived.descriptor(), POLLIN, 0};
    REQUIRE(poll(&watched, 1, static_cast<int>(patience / 1ms)) == 1);
    ferry_progress(worker.native());
    CHECK(delivered);
}

TEST_CASE("connecting is not failure, until the deadline; after it the peer stays failed", "[any]") {
    Child silent;
    Context context = make_context({{"btl_base_peer_timeout", "0.5"}});
    Worker worker{context};
    std::vector<std::string> alarms;
    worker.on_error([&](Peer, const Error& error) { alarms.emplace_back(error.what()); });
    silent.adopt(context);
    silent.stop();
    CHECK(ferry_connect(worker.native(), {silent.rank, 0}) == FERRY_RETRY);
    check_fails([&] { worker.wait(worker.request(silent.rank, echo)); }, FERRY_ERR_PEER_FAILED,
                {"rank 1", "cannot be reached", component_under_test(), "0.5 s (btl_base_peer_timeout)"});
    silent.resume();
    CHECK(!worker.wait_until([] { return false; }, 100ms));
    check_fails([&] { worker.connect(silent.rank); }, FERRY_ERR_PEER_FAILED, {"cannot be reached"});
    CHECK(alarms.size() == 1);
}
