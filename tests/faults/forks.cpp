// Children of a process that is in the midst of transfers.
#include <sys/wait.h>

#include "faults/family.hpp"
#include "harness/confine.hpp"

using namespace ferry;
using namespace ferry::test;

TEST_CASE("fork, system and popen in mid-transfer damage nothing, and are not taken for a death") {
    const Memory kind = GENERATE(Memory::host, Memory::heap);
    Child peer;
    Context context = make_context({{"btl_base_progress_thread", kind == Memory::heap ? "on" : "off"}});
    Worker worker{context};
    peer.adopt(context);
    const Storage source{context, kind, window_size};
    const Storage back{context, kind, window_size};
    for (int round = 0; round < 3; ++round) {
        std::ranges::copy(pattern(window_size, round), source.bytes().begin());
        auto put = worker.put(peer.host, source.bytes());
        CHECK(holds_in_a_child([] { return true; }));
        worker.wait(put, patience);
        auto get = worker.get(peer.host, back.bytes());
        CHECK(std::system("true") == 0);
        CHECK(pclose(popen("true", "r")) == 0);
        CHECK(holds_in_a_child([&] { return is_pattern(source.bytes(), window_size, round); }));
        worker.wait(get, patience);
        CHECK(is_pattern(back.bytes(), window_size, round));
    }
}

TEST_CASE("what a child inherits refuses its calls, and its destructors leave the parent's alone") {
    Child peer{[](Worker& worker, Rank parent) {
        std::optional<Remote<>> remote;
        worker.on(answer, [&](const Message& message) { remote = message.as<Remote<>>(); });
        worker.wait_until([&] { return remote.has_value(); });
        worker.wait(worker.put(remote.value_or(Remote<>{}), pattern(64, 1)));
        worker.send(parent, answer);
    }};
    std::optional<Context> context = make_context();
    std::optional<Worker> worker{std::in_place, *context, Threads::any};
    std::optional<Buffer<>> buffer{std::in_place, *context, 8 << 20};
    std::optional<Region<>> region{std::in_place, *context, *buffer};
    bool written = false;
    worker->on(answer, [&](const Message&) { written = true; });
    worker->connect(peer.adopt(*context));
    (*buffer)[100] = std::byte{1};

    CHECK(holds_in_a_child([&] {
        const auto is_refused = [](const auto& call) {
            const Outcome outcome = outcome_of(call);
            return outcome.status == FERRY_ERR_MISUSE && outcome.text.find("fork()") != std::string::npos;
        };
        const bool refused = is_refused([&] { worker->send(peer.rank, leave); }) &&
                             is_refused([&] { worker->wait_any(); }) && is_refused([&] { context->barrier(); }) &&
                             is_refused([&] { return Buffer<>{*context, 1}; }) && worker->progress() == 0;
        (*buffer)[101] = std::byte{2};
        region.reset();
        buffer.reset();
        worker.reset();
        context.reset();
        return refused;
    }));

    CHECK((*buffer)[100] == std::byte{1});
    CHECK((*buffer)[101] == std::byte{2});  // the heap is shared, not copied
    worker->send(peer.rank, answer, bytes_of(region->remote()));
    await(*worker, [&] { return written; });
    CHECK(is_pattern(Bytes{*buffer}.first(64), 64, 1));
}
