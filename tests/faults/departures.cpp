// Peers that are removed and added again, and the clients of a server.
#include <sys/prctl.h>
#include <sys/wait.h>

#include <filesystem>
#include <random>
#include <thread>

#include "faults/family.hpp"

using namespace ferry;
using namespace ferry::test;

namespace {

constexpr HandlerId note{4};
constexpr HandlerId ask_history{5};

// The child answers ask_history with a letter for each peer event, and a dot for each note.
void keep_history(Worker& worker, Rank) {
    static std::string history;
    worker.on_peer([](Peer, PeerEvent event, std::string_view) { history += "CLF"[static_cast<int>(event)]; });
    worker.on_error([](Peer, const Error&) {});
    worker.on(note, [](const Message&) { history += '.'; });
    worker.on(ask_history, [](const Message& message) { message.reply(answer, std::as_bytes(std::span{history})); });
}

struct Parent {
    explicit Parent(Child::Action action = keep_history) : child{std::move(action)} {
        child.adopt(context, [&](Bytes given) { address.assign(given.begin(), given.end()); });
        worker.on(answer, [this](const Message& message) {
            answers.emplace_back(reinterpret_cast<const char*>(message.data().data()), message.data().size());
        });
    }

    std::string ask(HandlerId id, const std::string& text = "") {
        auto request = worker.request(child.rank, id, std::as_bytes(std::span{text}));
        worker.wait(request, patience);
        return answers.back();
    }

    void remove(Removal how) {
        auto removal = worker.remove_peer(child.rank, how);
        worker.wait(removal, patience);
    }
    void add_again() { REQUIRE(context.add_peer(address) == child.rank); }

    Child child;
    Context context = make_context();
    Worker worker{context};
    std::vector<std::byte> address;
    std::vector<std::string> answers;
};

std::ptrdiff_t descriptors() { return std::ranges::distance(std::filesystem::directory_iterator{"/proc/self/fd"}); }

// Some of what a connection held is freed by a later check.
void await_descriptors(Worker& worker, std::ptrdiff_t most) {
    for (int turn = 0; turn < 6000 && descriptors() > most; ++turn) {
        worker.wait_any(10ms);
    }
    CHECK(descriptors() <= most);
}

}  // namespace

TEST_CASE_METHOD(Parent, "a removal in order finishes all that was posted, and the peer can be added again") {
    const std::vector<std::byte> data = pattern(window_size, 1);
    Completion posted;
    for (int count = 0; count < 50; ++count) {
        worker.send(child.rank, note);
    }
    await(worker, [&] { return worker.try_put(child.host, data, posted, Complete::local) != Post::retry; });
    await(worker, [&] { return worker.try_request(child.rank, echo, {}, posted) != Post::retry; });
    remove(Removal::in_order);
    worker.wait(posted, 0s);
    CHECK(answers.size() == 1);

    const std::string removed = "rank " + std::to_string(child.rank) + " was removed";
    check_fails([&] { worker.send(child.rank, note); }, FERRY_ERR_PEER_FAILED, {removed});
    check_fails([&] { return worker.wait(worker.get(child.heap)); }, FERRY_ERR_PEER_FAILED, {removed});
    worker.wait(worker.flush());

    add_again();
    CHECK(ask(ask_history) == "C" + std::string(50, '.') + "LC");
    std::vector<std::byte> read(window_size);
    worker.wait(worker.get(child.host, read));
    CHECK(same(read, data));
}

TEST_CASE_METHOD(Parent, "a removal at once ends all with a frozen peer, and nothing of it arrives afterwards") {
    ask(echo);
    child.stop();
    std::vector<std::byte> outgoing = pattern(window_size, 2);
    std::vector<std::byte> incoming(window_size);
    std::size_t failed = 0;
    Completion posted{[&](ferry_status status) { failed += status == FERRY_ERR_PEER_FAILED ? 1 : 0; }};
    await(worker, [&] { return worker.try_request(child.rank, echo, bytes_of(1), posted) == Post::posted; });
    REQUIRE(worker.try_tag_receive({child.rank, 1}, incoming, posted) == Post::posted);
    static_cast<void>(worker.try_tag_send(child.rank, 1, outgoing, posted));
    static_cast<void>(worker.try_atomic(child.host.as<int>(), {AtomicOp::bit_xor, 1}, posted));
    static_cast<void>(worker.try_get(child.host, incoming, posted));
    worker.progress();
    remove(Removal::at_once);
    CHECK(posted.outstanding() == 0);
    CHECK(failed >= 2);

    std::ranges::fill(incoming, std::byte{7});
    outgoing = {};
    const bool resumes_first = GENERATE(false, true);
    if (resumes_first) {
        child.resume();
        static_cast<void>(worker.wait_until([] { return false; }, 50ms));
    }
    add_again();
    child.resume();
    CHECK(ask(echo, "new") == "new");
    CHECK(answers == std::vector<std::string>{"", "new"});
    CHECK(ask(ask_history) == "CFC");
    CHECK(std::ranges::count(incoming, std::byte{7}) == std::ssize(incoming));
}

TEST_CASE("a peer that is frozen in the middle of a transfer does not keep the buffer") {
    constexpr std::size_t size = 4 << 20;
    const Memory kind = GENERATE(Memory::host, Memory::heap);
    Parent parent{[kind](Worker& worker, Rank rank) {
        worker.on_error([](Peer, const Error&) {});
        static const Storage storage{worker.context(), kind, size};
        const std::span ones = storage.bytes();
        std::ranges::fill(ones, std::byte{1});
        Remote<> target;
        worker.wait(worker.tag_receive({rank, 0}, std::as_writable_bytes(std::span{&target, 1})));
        outcome_of([&] {
            for (const bool puts = target.size() != 0;;) {
                worker.wait(puts ? worker.put(target, ones) : worker.tag_send(rank, 0, ones));
            }
        });
    }};
    Worker& worker = parent.worker;
    const Storage storage{parent.context, kind, size};
    const std::span buffer = storage.bytes();
    std::optional<Region<>> region;
    const Remote<> target = GENERATE(false, true) ? region.emplace(parent.context, buffer).remote() : Remote<>{};
    worker.wait(worker.tag_send(parent.child.rank, 0, bytes_of(target)));
    std::atomic<bool> is_frozen = false;
    std::jthread freezer;
    Completion received;
    await(worker, [&] {
        if (!region && received.outstanding() == 0) {
            static_cast<void>(worker.try_tag_receive({parent.child.rank, 0}, buffer, received));
        }
        if (!freezer.joinable() && std::atomic_ref{buffer.back()} != std::byte{}) {
            freezer = std::jthread{[&] {
                std::this_thread::sleep_for(3ms);
                parent.child.stop();
                is_frozen = true;
                worker.wake();
            }};
        }
        worker.wake();
        return is_frozen.load();
    });
    parent.remove(Removal::at_once);
    outcome_of([&] { worker.wait(received, 0s); });
    CHECK(received.outstanding() == 0);
    region.reset();

    std::ranges::fill(buffer, std::byte{});
    parent.child.resume();
    parent.add_again();
    CHECK(parent.ask(echo, "new") == "new");
    CHECK(std::ranges::count(buffer, std::byte{}) == std::ssize(buffer));
}

TEST_CASE("a reply to a client that has died meanwhile is dropped, and does not throw") {
    Parent parent{[](Worker& worker, Rank server) {
        Completion answered;
        while (worker.try_request(server, echo, {}, answered) == Post::retry) {
            worker.progress();
        }
        worker.wait(answered);
    }};
    bool has_replied = false;
    parent.worker.on_error([](Peer, const Error&) {});
    await(parent.worker,
          [&] { return parent.worker.wake(), parent.worker.report().find("which is not set") != std::string::npos; });
    parent.child.end(SIGKILL);
    await(parent.worker, [&] {
        return parent.worker.wake(), outcome_of([&] {
                                         return parent.worker.try_send(parent.child.rank, note);
                                     }).status == FERRY_ERR_PEER_FAILED;
    });
    parent.worker.on(echo, [&](const Message& message) {
        message.reply(answer);
        has_replied = true;
    });
    await(parent.worker, [&] { return has_replied; });
    CHECK(has_replied);
}

TEST_CASE_METHOD(Parent, "a peer is removed and added many times, in any state, and nothing accumulates") {
    std::mt19937 random{1};
    std::ptrdiff_t at_start = 0;
    for (int cycle = 0; cycle < 40; ++cycle) {
        CAPTURE(cycle);
        const std::string text = std::to_string(cycle);
        answers.clear();
        REQUIRE(ask(echo, text) == text);
        REQUIRE(answers.size() == 1);
        at_start = cycle < 2 ? descriptors() : at_start;
        Completion unanswered{[](ferry_status) {}};
        for (auto count = random() % 3; count != 0; --count) {
            static_cast<void>(worker.try_request(child.rank, echo, {}, unanswered));
        }
        remove(random() % 2 == 0 ? Removal::at_once : Removal::in_order);
        add_again();
    }
    await_descriptors(worker, at_start);
}

TEST_CASE_METHOD(Parent,
                 "a connection's end is reported before the next one's start, though a message waits for its handler") {
    ask(echo);
    worker.send(child.rank, HandlerId{99});
    worker.wait(worker.flush());
    remove(Removal::at_once);
    add_again();
    CHECK(ask(ask_history) == "CFC");
}

TEST_CASE("of two peers that remove each other in order, the quicker waits for the other's operations") {
    std::array contexts{make_context(), make_context()};
    Worker quick{contexts[0]};
    Worker slow{contexts[1]};
    const Rank to_slow = contexts[0].add_peer(contexts[1].address());
    const Rank to_quick = contexts[1].add_peer(contexts[0].address());
    const auto run_until = [&](const std::function<bool()>& condition) {
        await(quick, [&] { return slow.progress(), quick.wake(), condition(); });
    };
    std::vector<std::byte> target(window_size);
    const Region region{contexts[0], target};
    const std::vector<std::byte> data = pattern(window_size, 3);
    Completion done;
    slow.on(note, [](const Message&) {});
    run_until([&] { return quick.try_send(to_slow, note) != Post::retry; });
    for (int count = 0; count < 8; ++count) {
        run_until([&] { return slow.try_put(region.remote(), data, done, Complete::local) != Post::retry; });
    }
    auto slow_removal = slow.remove_peer(to_quick);
    auto quick_removal = quick.remove_peer(to_slow);
    run_until([&] { return slow_removal.ready() && quick_removal.ready(); });
    CHECK_NOTHROW(slow.wait(slow_removal));
    CHECK_NOTHROW(quick.wait(quick_removal));
    CHECK(same(target, data));
}

TEST_CASE("a peer that has removed this process is reached again once it is added again") {
    Parent parent{[](Worker& worker, Rank rank) {
        keep_history(worker, rank);
        worker.wait(worker.tag_receive({rank, 0}, std::span<std::byte>{}));
        worker.wait(worker.remove_peer(rank));
    }};
    std::string end;
    parent.worker.on_peer(
        [&](Peer, PeerEvent event, std::string_view text) { end = event == PeerEvent::left ? text : ""; });
    parent.worker.wait(parent.worker.tag_send(parent.child.rank, 0, Bytes{}));
    await(parent.worker, [&] { return !end.empty(); });
    check_fails([&] { parent.worker.send(parent.child.rank, note); }, FERRY_ERR_PEER_FAILED, {"has left"});
    parent.add_again();
    CHECK(parent.ask(ask_history) == "C");
}

TEST_CASE("a server hears each client come and go, and keeps nothing of it") {
    constexpr int clients = 12;
    std::vector<std::pair<pid_t, kit::Descriptor>> waiting;
    for (int client = 0; client < clients; ++client) {
        std::array<int, 2> ends{};
        REQUIRE(pipe(ends.data()) == 0);
        const kit::Descriptor its_end{ends[0]};
        if (waiting.emplace_back(fork(), ends[1]).first != 0) {
            continue;
        }
        prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0);
        std::string address(8192, ' ');
        std::ignore = read(its_end.get(), address.data(), address.size());
        _exit(outcome_of([&] {
                  Context context = make_context();
                  Worker worker{context};
                  const Rank server = context.add_peer(address);
                  worker.on(answer, [](const Message&) {});
                  worker.wait(worker.request(server, echo));
                  if (client % 3 == 0) {
                      raise(SIGKILL);
                  } else if (client % 3 == 1) {
                      worker.wait(worker.remove_peer(server));
                  }
              }).status);
    }

    const Context context = make_context();
    Worker worker{context};
    std::string history;
    std::set<Rank> ranks;
    worker.on_peer([&](Peer peer, PeerEvent event, std::string_view) {
        history += "CLF"[static_cast<int>(event)];
        ranks.insert(peer.rank);
    });
    worker.on(echo, [&](const Message& message) {
        history += '.';
        message.reply(answer);
    });
    const std::string_view address = context.address_text();
    const std::ptrdiff_t at_start = descriptors();
    for (int client = 0; const auto& [pid, start] : waiting) {
        REQUIRE(write(start.get(), address.data(), address.size()) == std::ssize(address));
        await(worker, [&] { return history.size() >= 3; });
        CHECK(std::exchange(history, "") == (client % 3 == 0 ? "C.F" : "C.L"));
        int status = 0;
        await(worker, [&, id = pid] { return worker.wake(), waitpid(id, &status, WNOHANG) == id; });
        CHECK(status == (client++ % 3 == 0 ? SIGKILL : 0));
    }
    CHECK(ranks.size() == clients);
    await_descriptors(worker, at_start);
    check_fails([&] { worker.send(*ranks.begin(), echo); }, FERRY_ERR_PEER_FAILED, {"has failed"});
}

TEST_CASE_METHOD(Parent, "a member that is killed fails the collective") {
    ask(echo);
    worker.on_error([](Peer, const Error&) {});
    Group both{worker, 1, {0, child.rank}};
    auto sum = both.allreduce(AtomicOp::add, 1);
    child.end(SIGKILL);
    check_fails([&] { return worker.wait(sum, patience); }, FERRY_ERR_PEER_FAILED, {"allreduce", "rank 1 has failed"});
}
