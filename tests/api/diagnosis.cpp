// Checksums, and reports of what a worker waits for.
#include <poll.h>

#include <latch>
#include <thread>

#include "api/pair.hpp"

using namespace ferry;
using namespace ferry::test;

namespace {

constexpr HandlerId note{7};

}  // namespace

TEST_CASE("with checksums, a flipped bit is an error that names peer, component and operation") {
    const Parameters checked{{"btl_base_checksum", "on"}};
    const Pair pair{checked, checked};
    Worker sender{pair.first};
    Worker receiver{pair.second};
    int arrived = 0;
    std::array<std::string, 2> errors;
    receiver.on(note, [&](const Message&) { ++arrived; });
    receiver.on_error([&](Peer, const Error& error) { errors[0] += error.what(); });
    sender.on_error([&](Peer, const Error& error) { errors[1] += error.what(); });

    sender.send(1, note, pattern(100, 0));
    void* in_the_ring = nullptr;
    REQUIRE(ferry_reserve(sender.native(), {1, 0}, FERRY_ONE_WAY, 100, &in_the_ring) == FERRY_DONE);
    REQUIRE(ferry_commit(sender.native(), 7, 100, nullptr) == FERRY_DONE);
    static_cast<std::byte*>(in_the_ring)[GENERATE(0, 99)] ^= std::byte{4};
    sender.send(1, note, pattern(100, 0));

    run_both(sender, receiver, [&] { return !errors[0].empty() && !errors[1].empty(); });
    CHECK(arrived == 1);
    for (const char* part : {"rank 0", "on smcuda", "an active message for handler 7", "checksum"}) {
        check_contains(errors[0], part);
    }
    check_contains(errors[1], "rank 1");
}

TEST_CASE("checksums on one side alone are refused") {
    Pair pair{{{"btl_base_checksum", "on"}}};
    check_fails([&] { return pair.first.route(1); }, FERRY_ERR_UNREACHABLE, {"only one side has btl_base_checksum"});
}

TEST_CASE("a report gives each peer's counts, credits and oldest operations") {
    const Parameters emulated{{"btl_smcuda_flags", "send"}, {"btl_base_credits", "8"}};
    const Pair pair{emulated, emulated};
    Worker first{pair.first};
    Worker second{pair.second};
    second.on(note, [](const Message&) {});
    std::vector<std::byte> memory(100);
    const Region region{pair.second, memory};
    CHECK(first.report() == "rank 0 -> anyone: nothing is pending");

    Completion all;
    std::array<std::byte, 8> word{};
    CHECK(first.try_request(1, note, {}, all) == Post::posted);
    CHECK(first.try_get(region.remote() + 16, word, all) == Post::posted);
    for (const std::uint64_t tag : {5, 6}) {
        CHECK(first.try_tag_send(1, tag, word, all, SendMode::synchronous) == Post::posted);
    }
    auto from_second = first.tag_receive({1, 0xab}, word);
    auto from_anyone = first.tag_receive({any_source, 0xcd}, word);
    CHECK(
        first.report() ==
        "rank 0 -> anyone: waits for a message with tag 0xcd\n"
        "rank 0 -> rank 1: waits for the get of 8 bytes at offset 16; waits for the answer to a request; waits for the "
        "peer to receive 8 bytes with tag 0x5, and 1 more; waits for a message with tag 0xab (smcuda; packets sent 6, "
        "received 0; free credits 7 and 7 of 8)");
    while (first.try_send(1, note, memory) == Post::done) {
    }
    check_contains(first.report(), "waits for room to send; waits for the get");

    run_both(first, second, [&] { return second.try_probe({any_source, 6}).has_value(); });
    check_contains(second.report(), "holds an unexpected message with tag 0x5, and 1 more");

    Completion received;
    for (const std::uint64_t tag : {5, 6}) {
        CHECK(second.try_tag_receive({any_source, tag}, word, received) == Post::done);
    }
    run_both(first, second, [&] { return all.outstanding() == 0; });
    CHECK((first.cancel(from_second) && first.cancel(from_anyone)));
    run_both(first, second, [&] { return first.report().starts_with("rank 0 -> rank 1: nothing is pending"); });
    check_contains(first.report(), "free credits 8 and 8 of 8");
}

TEST_CASE("a report leaves out the bits of a tag that a receive ignores") {
    const Context context;
    Worker worker{context};
    {
        const auto some = worker.tag_receive({any_source, 0x1234, 0xff00}, {});
        check_contains(worker.report(), "a message with tag 0x1200 under mask 0xff00");
    }
    const auto any = worker.tag_receive({any_source, 0x1234, 0}, {});
    check_contains(worker.report(), "a message with any tag");
}

TEST_CASE("a report names the collective, and the member that it waits for") {
    Pair pair;
    REQUIRE(pair.second.add_peer(pair.first.address()) == 0);
    Worker first{pair.first};
    Worker second{pair.second};
    const std::array<Peer, 2> members{0, 1};
    Group ours{first, 5, members};
    auto waiting = ours.barrier();
    check_contains(first.report(), "rank 0 -> rank 1: waits for the peer's part in a barrier of group 5");

    Group theirs{second, 5, members};
    auto late = theirs.barrier();
    run_both(first, second, [&] { return waiting.ready() && late.ready(); });
    check_contains(first.report(), "rank 0 -> rank 1: nothing is pending");
}

TEST_CASE("a stall is reported once, also from sleep, and time spent computing is none") {
    std::vector<std::string> lines;
    const Context context{{.settings = {{"btl_base_stall_time", "0.05"}},
                           .log = [&](LogLevel, std::string_view text) { lines.emplace_back(text); }}};
    Worker worker{context};
    worker.progress();
    std::this_thread::sleep_for(150ms);
    worker.progress();
    CHECK(lines.empty());

    auto receive = worker.tag_receive({any_source, 1}, {});
    for (int turn = 0; turn < 200 && lines.empty(); ++turn) {
        worker.wait_any(300ms);
    }
    worker.wait_any(150ms);
    REQUIRE(lines.size() == 2);
    CHECK(lines[0].starts_with("stall: rank 0 (process " + std::to_string(getpid()) + " on "));
    CHECK(lines[0].ends_with(") has made no progress for 0.05 s"));
    CHECK(lines[1] == "stall: rank 0 -> anyone: waits for a message with tag 0x1");
}

TEST_CASE("an event loop reports a stall too") {
    std::string said;
    const Context context{
        {.settings = {{"btl_base_stall_time", "0.05"}}, .log = [&](LogLevel, std::string_view text) { said = text; }}};
    Worker worker{context};
    while (said.empty()) {
        pollfd watched{worker.descriptor(), POLLIN, 0};
        REQUIRE((!worker.arm() || poll(&watched, 1, 20'000) == 1));
        worker.progress();
    }
    CHECK(said == "stall: rank 0 -> anyone: nothing is pending");
}

TEST_CASE("an idle event loop is woken ever more seldom, even by a component that must be polled") {
    const Context context{{.settings = {{"btl", "smcuda"}, {"btl_smcuda_flags", "put"}}}};
    Worker worker{context};
    int wakings = 0;
    const auto start = std::chrono::steady_clock::now();
    for (auto now = start; now < start + 1200ms; now = std::chrono::steady_clock::now()) {
        if (pollfd watched{worker.descriptor(), POLLIN, 0}; worker.arm()) {
            wakings += poll(&watched, 1, 1000) == 1 && now > start + 700ms ? 1 : 0;
        }
        worker.progress();
    }
    CHECK(wakings <= 26);
}

TEST_CASE("a thread that is frozen inside one worker holds up no other") {
    const Context context{{.workers = 2}};
    Worker frozen{context};
    Worker running{context};
    std::latch inside{1};
    std::latch released{1};
    frozen.on(note, [&](const Message&) {
        inside.count_down();
        released.wait();
    });
    const std::jthread thread{[&] { frozen.wait(frozen.request({0, 0}, note)); }};
    inside.wait();

    running.on(note, [](const Message&) {});
    running.wait(running.request({0, 1}, note));
    const Buffer<> buffer{context, 1 << 20};
    const Region region{context, buffer, {.worker = 1}};
    running.wait(running.put(region.remote(), pattern(buffer.size(), 1)));
    CHECK(is_pattern(buffer, buffer.size(), 1));
    released.count_down();
}
