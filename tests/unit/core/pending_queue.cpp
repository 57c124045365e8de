#include <numeric>

#include "unit/loop.hpp"

using namespace ferry;
using namespace ferry::test;
using core::Resource;

namespace {

struct Probe final : core::PendingOperation {
    std::optional<Resource> retry() noexcept override {
        ++retries;
        return awaits;
    }

    void dequeued() noexcept override { left_as = ++*departures; }

    int* departures = nullptr;
    std::optional<Resource> awaits;
    int retries = 0;
    int left_as = 0;
};

}  // namespace

TEST_CASE("a pending queue retries only the woken resource's operations, in order, up to one that must still wait") {
    int departures = 0;
    std::array<Probe, 4> all;
    core::PendingQueue queue;
    for (Probe& operation : all) {
        operation.departures = &departures;
        queue.push(&operation == &all.back() ? Resource::rma_room : Resource::request_room, operation);
    }
    const auto each = [&](int Probe::* count) {
        return std::array{all[0].*count, all[1].*count, all[2].*count, all[3].*count};
    };
    CHECK(queue.run() == 0);
    CHECK(each(&Probe::retries) == std::array{0, 0, 0, 0});

    all[1].awaits = Resource::request_room;
    queue.wake(Resource::request_room, Resource::request_room);
    CHECK(queue.run() == 1);
    CHECK(queue.run() == 0);
    CHECK(each(&Probe::retries) == std::array{1, 1, 0, 0});

    // One that now lacks something else no longer holds up the next.
    all[1].awaits = Resource::rma_room;
    queue.wake(Resource::request_room, Resource::request_room);
    queue.run();
    CHECK(each(&Probe::left_as) == std::array{1, 0, 2, 0});

    all[1].awaits.reset();
    queue.wake(Resource::message_room, Resource::rma_room);
    queue.run();
    CHECK(each(&Probe::left_as) == std::array{1, 4, 2, 3});
    CHECK(queue.empty());
}

TEST_CASE("a message that waits for room is not retried at every poll, and leaves once there is room") {
    Loop loop{{{"btl_self_ring_size", "4k"}}, "self", 1};
    static core::SendFunctions real;
    static int attempts = 0;
    real = loop.endpoint.functions;
    loop.endpoint.functions.reserve = [](void* target, std::size_t size, void** buffer) {
        ++attempts;
        return real.reserve(target, size, buffer);
    };
    const std::vector<std::byte> payload(100000);
    REQUIRE(ferry_send(loop.worker.native(), {0, 1}, 1, payload.data(), payload.size()) == FERRY_DONE);
    REQUIRE(loop.endpoint.queued_messages() == 1);

    // The periodic check retries too, but at most once in 64 polls.
    constexpr int polls = 64000;
    attempts = 0;
    for (int poll = 0; poll < polls; ++poll) {
        loop.worker.progress();
    }
    CHECK(attempts < polls / 10);

    // Each time that the reader has made room, the very next poll uses it.
    Worker reader{loop.context};
    std::size_t received = 0;
    reader.on(HandlerId{1}, [&](const Message& message) { received = message.data().size(); });
    for (int round = 0; round < 1000 && loop.endpoint.queued_messages() != 0; ++round) {
        while (reader.progress() != 0) {
        }
        const std::uint64_t before = loop.endpoint.packets_sent;
        loop.worker.progress();
        REQUIRE(loop.endpoint.packets_sent > before);
    }
    reader.progress();
    CHECK(received == payload.size());
}

TEST_CASE("the module's calls for outstanding rendezvous grow in proportion to their number") {
    Loop loop{{{"btl_base_protocol", "rendezvous-read"}, {"btl_ugni_local_cq_size", "4"}}, "ugni"};
    ferry_worker* const worker = loop.worker.native();
    while (ferry_connect(worker, {}) == FERRY_RETRY) {
        loop.worker.progress();
    }
    static const ferry_btl_operations* real = nullptr;
    static int gets = 0;
    static int refusals = 0;
    real = loop.endpoint.lane.operations;
    ferry_btl_operations counting = *real;
    counting.get = [](void* endpoint, const ferry_btl_access* access) {
        const ferry_status status = real->get(endpoint, access);
        ++(status == FERRY_RETRY ? refusals : gets);
        return status;
    };
    loop.endpoint.lane.operations = &counting;

    constexpr int messages = 1000;
    std::vector<std::uint64_t> sent(messages);
    std::vector<std::uint64_t> received(messages);
    std::iota(sent.begin(), sent.end(), 1);
    ferry_completion done{};
    for (const std::uint64_t& word : sent) {
        while (ferry_tag_send(worker, {}, word, &word, sizeof word, 0, &done) == FERRY_RETRY) {
            loop.worker.progress();
        }
    }
    for (const ferry_filter last{{}, messages, UINT64_MAX};
         ferry_tag_probe(worker, &last, nullptr, nullptr) == FERRY_RETRY;) {
        loop.worker.progress();
    }
    for (std::uint64_t& word : received) {
        const ferry_filter any{};
        REQUIRE(ferry_tag_receive(worker, &any, &word, sizeof word, nullptr, &done) == FERRY_POSTED);
    }
    CHECK(ferry_wait(worker, &done, 60000000000) == FERRY_DONE);
    loop.endpoint.lane.operations = real;
    CHECK(received == sent);
    CHECK(gets == messages);
    CHECK(refusals > messages / 2);
    CHECK(refusals < 5 * messages);
}

TEST_CASE("emulated gets that lack now a credit and now room cost the same however many wait") {
    const auto events_for_each = [](int messages) {
        Loop loop{
            {{"btl_base_protocol", "rendezvous-read"}, {"btl_base_credits", "8"}, {"btl_ugni_smsg_max_credits", "8"}},
            "ugni"};
        ferry_worker* const worker = loop.worker.native();
        // Their alignments differ, so no native get can join them.
        alignas(8) std::array<std::byte, 1024> source{};
        alignas(8) std::array<std::byte, 1024> destination{};
        ferry_completion done{};
        for (int tag = 1; tag <= messages; ++tag) {
            while (ferry_tag_send(worker, {}, tag, source.data(), 1001, 0, &done) == FERRY_RETRY) {
                loop.worker.progress();
            }
        }
        for (const ferry_filter last{{}, static_cast<std::uint64_t>(messages), UINT64_MAX};
             ferry_tag_probe(worker, &last, nullptr, nullptr) == FERRY_RETRY;) {
            loop.worker.progress();
        }
        for (int count = 0; count < messages; ++count) {
            const ferry_filter any{};
            ferry_tag_receive(worker, &any, &destination[1], 1001, nullptr, &done);
        }
        const std::uint64_t before = worker->core.events_so_far();
        CHECK(ferry_wait(worker, &done, 60000000000) == FERRY_DONE);
        return (worker->core.events_so_far() - before) / messages;
    };
    CHECK(events_for_each(2000) <= 2 * events_for_each(200));
}

TEST_CASE("a poll skips an interface that has no live endpoint, yet the first contact arrives") {
    const Loop loop{{}, "self", 1};
    Worker second{loop.context};
    const core::Interface& interface = *second.native()->core.endpoint(ferry_peer{}).lane.interface;
    static int (*real)(void*) = nullptr;
    static int calls = 0;
    real = interface.progress;
    const_cast<core::Interface&>(interface).progress = [](void* port) {
        ++calls;
        return real(port);
    };
    constexpr int polls = 6400;
    for (int poll = 0; poll < polls; ++poll) {
        second.progress();
    }
    CHECK(calls < polls / 10);
    // It is still polled now and then.
    const int skipped = calls;
    for (const auto end = std::chrono::steady_clock::now() + std::chrono::minutes{1};
         calls == skipped && std::chrono::steady_clock::now() < end;) {
        second.progress();
    }
    CHECK(calls > skipped);

    bool arrived = false;
    second.on(HandlerId{1}, [&](const Message&) { arrived = true; });
    REQUIRE(ferry_send(loop.worker.native(), {0, 1}, 1, nullptr, 0) == FERRY_DONE);
    second.progress();
    CHECK(arrived);
}
