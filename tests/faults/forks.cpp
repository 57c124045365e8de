// Children of a process that is in the midst of transfers.
#include <sys/wait.h>

#include <filesystem>
#include <thread>

#include <ferry/rma/object.hpp>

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

TEST_CASE("a child has the heap as it was, none of the shared files, and a context of its own that reaches anyone") {
    Child peer;
    Context context = make_context();
    Worker worker{context};
    worker.on(echo, [](const Message& message) { message.reply(answer); });
    worker.on(answer, [](const Message&) {});
    worker.wait(worker.request(peer.adopt(context), echo));
    worker.wait(worker.get(peer.heap));
    const Buffer<int> word{context, 1};
    word[0] = 1;
    const std::vector<std::byte> address{context.address().begin(), context.address().end()};

    const pid_t child = fork();
    if (child == 0) {
        alarm(100);
        std::ifstream maps{"/proc/self/maps"};
        std::string held{std::istreambuf_iterator<char>{maps}, {}};
        for (const auto& entry : std::filesystem::directory_iterator{"/proc/self/fd"}) {
            held += read_symlink(entry.path());
        }
        const auto has = [&](const char* name) { return held.find(name) != std::string::npos; };
        const Outcome talk = outcome_of([&] {
            Context own = make_context();
            Worker its{own};
            its.on(answer, [](const Message&) {});
            its.wait(its.request(own.add_peer(address), echo));
        });
        _exit(has("memfd:ferry") || has("uverbs") || has("userfaultfd") ? 1
              : talk.status < 0                                         ? 2
              : word[0] != 1                                            ? 3
                                                                        : 0);
    }
    word[0] = 2;
    int status = 0;
    while (waitpid(child, &status, WNOHANG) == 0) {
        worker.wait_any(1ms);
    }
    CHECK(status == 0);
}

TEST_CASE("a child that is made in a handler reads its message, and returns from a wait that refuses to go on") {
    Child peer{[](Worker& worker, Rank parent) { worker.send(parent, answer, pattern(1000, 1)); }};
    Context context = make_context();
    Worker worker{context};
    pid_t child = -1;
    bool intact = false;
    worker.on(answer, [&](const Message& message) {
        child = fork();
        intact = is_pattern(message.data(), 1000, 1);
    });
    peer.adopt(context);
    const Outcome outcome = outcome_of([&] { return worker.wait_until([&] { return child > 0; }, patience); });
    if (child == 0) {
        _exit(intact && outcome.status == FERRY_ERR_MISUSE ? 0 : 1);
    }
    int status = 0;
    REQUIRE(waitpid(child, &status, 0) == child);
    CHECK(status == 0);
    worker.on(answer, [](const Message&) {});
    worker.wait(worker.request(peer.rank, echo));
}

TEST_CASE("a child inherits no lock from a thread that is making or ending a context") {
    const std::jthread churn{[](const std::stop_token& stop) {
        while (!stop.stop_requested()) {
            const Context context = make_context();
            const Buffer<> buffer{context, 100};
            const Region region{context, buffer};
        }
    }};
    for (int round = 0; round < 10; ++round) {
        std::this_thread::sleep_for(round * 300us);
        CHECK(holds_in_a_child([] {
            const Context context = make_context();
            const Buffer<> buffer{context, 100};
            return Region{context, buffer}.remote().size() == 100;
        }));
    }
}

TEST_CASE("nor the lock of the RMA pool", "[smcuda]") {
    const Context context = make_context();
    std::optional block{make_rma_object<int>(context, 1)};
    const std::jthread churn{[&](const std::stop_token& stop) {
        while (!stop.stop_requested()) {
            static_cast<void>(make_rma_object<int>(context, 1).remote());
        }
    }};
    for (int round = 0; round < 30; ++round) {
        REQUIRE(holds_in_a_child([&] {
            block.reset();
            return true;
        }));
    }
}

TEST_CASE("a fork from the log callback of a context's creation goes ahead", "[smcuda]") {
    bool forked = false;
    const auto log = [&](LogLevel, std::string_view) { forked = forked || holds_in_a_child([] { return true; }); };
    const Context context{{.settings = {{"btl", "smcuda"}, {"btl_base_verbose", "on"}}, .log = log}};
    CHECK(forked);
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
    CHECK((*buffer)[101] == std::byte{0});
    worker->send(peer.rank, answer, bytes_of(region->remote()));
    await(*worker, [&] { return written; });
    CHECK(is_pattern(Bytes{*buffer}.first(64), 64, 1));
}
