// Joining a job without a launcher, and how a route is chosen. Every rank here is a context of this process.
#include <poll.h>

#include <barrier>
#include <fstream>
#include <thread>

#include "api/pair.hpp"

using namespace ferry;
using namespace ferry::test;

namespace {

constexpr HandlerId hello{3};

/// Runs a thread for each rank, with an all-gather through memory.
void run_ranks(std::uint32_t size, const std::function<void(Options)>& rank_main) {
    std::vector<std::byte> board;
    std::mutex mutex;
    std::barrier meeting{size};
    std::vector<std::jthread> threads;
    for (Rank rank = 0; rank < size; ++rank) {
        const auto gather = [&, rank](Bytes mine, std::span<std::byte> all, const std::function<void()>& idle) {
            idle();
            {
                const std::scoped_lock lock{mutex};
                board.resize(all.size());
                std::ranges::copy(mine, board.data() + rank * mine.size());
            }
            meeting.arrive_and_wait();
            std::ranges::copy(board, all.begin());
            meeting.arrive_and_wait();
        };
        threads.emplace_back(rank_main, Options{.bootstrap = Bootstrap{rank, size, 7, gather}});
    }
}

}  // namespace

TEST_CASE("alone, a context is a job of one, and can start again") {
    for (int turn = 0; turn < 3; ++turn) {
        Context context;
        CHECK((context.rank() == 0 && context.size() == 1));
        CHECK((context.exchange(turn) == std::vector{turn}));
        CHECK(context.route(0).component == "self");
    }
}

TEST_CASE("an embedder's all-gather joins the ranks") {
    std::array<std::uint64_t, 3> tickets{};
    run_ranks(3, [&](Options options) {
        Context context{std::move(options)};
        Worker worker{context};
        const Buffer<std::uint64_t> counter{context, 1};
        const Region region{context, counter};
        tickets.at(context.rank()) = worker.wait(worker.fetch_add(context.exchange(region.remote())[0], 1));
        context.barrier();
    });
    std::ranges::sort(tickets);
    CHECK((tickets == std::array<std::uint64_t, 3>{0, 1, 2}));
}

TEST_CASE("a rank that cannot start tells the others why, and shared warnings are said once") {
    std::array<Outcome, 3> outcomes;
    std::atomic<int> warnings{0};
    run_ranks(3, [&](Options options) {
        const Rank rank = options.bootstrap.value_or(Bootstrap{}).rank;
        options.settings = {{rank == 1 ? "btl_base_credits" : "btl_base_creddits", "many"}};
        options.log = [&](LogLevel, std::string_view) { ++warnings; };
        outcomes.at(rank) = outcome_of([&] { return Context{options}; });
    });
    check_outcome(outcomes[1], FERRY_ERR_CONFIGURATION, {"'many'", "btl_base_credits"});
    check_outcome(outcomes[0], FERRY_ERR_PEER_FAILED, {"rank 1 could not start", "'many'"});
    check_outcome(outcomes[2], FERRY_ERR_PEER_FAILED, {"rank 1 could not start"});
    CHECK(warnings == 1);
}

TEST_CASE("with no collective, peers are added one at a time, and a sender makes itself known") {
    Pair pair;
    Worker sender{pair.first};
    Worker receiver{pair.second};
    CHECK(pair.first.add_peer(pair.second.address()) == 1);
    check_fails([&] { receiver.connect(0); }, FERRY_ERR_UNREACHABLE, {"ferry_add_peer"});
    check_fails([&] { pair.first.barrier(); }, FERRY_ERR_UNSUPPORTED, {"no allgather"});

    std::optional<Peer> source;
    receiver.on(hello, [&](const Message& message) { source = message.source(); });
    sender.send(1, hello);
    await(receiver, [&] { return source.has_value(); });
    CHECK(source == Peer{0});
    receiver.connect(0);
}

TEST_CASE("a process of another job gets the next free rank, and its keys work") {
    Context own;
    const Context stranger;
    CHECK(own.add_peer(stranger.address()) == 1);
    Worker worker{own};
    const Buffer<int> word{stranger, 1};
    word[0] = 5;
    const Region region{stranger, word};
    CHECK(worker.wait(worker.get(region.remote())) == 5);
    CHECK(counted(worker, "smcuda", "get").count == 1);
}

TEST_CASE("an address that is damaged, cut short or of another version is refused") {
    Context context;
    const Context other;
    const Bytes whole = other.address();
    for (std::size_t at = 0; at < whole.size(); ++at) {
        std::vector<std::byte> damaged{whole.begin(), whole.end()};
        damaged[at] ^= std::byte{4};
        const bool in_version = at >= 4 && at < 8;
        check_fails([&] { return context.add_peer(damaged); }, in_version ? FERRY_ERR_PROTOCOL : FERRY_ERR_ARGUMENT,
                    {in_version ? "version" : "address"});
        check_fails([&] { return context.add_peer(whole.first(at)); }, FERRY_ERR_ARGUMENT, {"address"});
    }
    CHECK(context.add_peer(whole) == 1);
}

TEST_CASE("the highest exclusivity wins") {
    const Context context{{.settings = {{"btl_smcuda_exclusivity", "70000"}}}};
    CHECK(context.route(0).component == "smcuda");
    check_contains(std::string{context.route(0).explanation},
                   "self: its exclusivity 65536 is below the 70000 of smcuda");
}

TEST_CASE("when nothing reaches a peer, the error lists each candidate and why it lost") {
    const Pair excluded{{{"btl", "self"}}};
    check_fails(
        [&] { Worker{excluded.first}.send(1, hello); }, FERRY_ERR_UNREACHABLE,
        {"no component reaches rank 1", "self: it reaches only", "smcuda: excluded by btl = self (source: set)"});
    const Pair absent{{}, {{"btl", "self"}}};
    check_fails([&] { return absent.first.route(1); }, FERRY_ERR_UNREACHABLE, {"smcuda: the peer does not have it"});
    const Pair unlike{{{"btl", "self,smcuda"}}, {{"btl_smcuda_flags", "^send"}}};
    check_fails([&] { return unlike.first.route(1); }, FERRY_ERR_UNREACHABLE, {"only one side has send"});
}

TEST_CASE("btl_base_require refuses a route that lacks a native capability, on either side") {
    const Parameters require{{"btl", "self,smcuda"}, {"btl_base_require", "get,rdma-remote-completion"}};
    CHECK(Pair{require}.first.route(1).component == "smcuda");
    check_fails([&] { return Pair{require, {{"btl_smcuda_flags", "^get"}}}.first.route(1); }, FERRY_ERR_UNREACHABLE,
                {"rank 1", "smcuda: btl_base_require asks for native get,"});
    const Context context{{.settings = {{"btl_base_require", "put"}, {"btl_self_flags", "send"}}}};
    CHECK(context.route(0).component == "smcuda");
}

TEST_CASE("a sender whom the receiver turns away gets an error") {
    const std::string component = GENERATE("smcuda", "ugni");
    const std::string flags = GENERATE("send", "put");
    const Parameters masks{{"btl", component}, {"btl_" + component + "_flags", flags}};
    Parameters demanding = masks;
    demanding.emplace_back("btl_base_require", "get");
    const Context strict{
        {.settings = demanding, .bootstrap = Bootstrap{1, 2, 42}, .log = [](LogLevel, std::string_view) {}}};
    Context lax = rank_of_two(0, masks);
    Worker sender{lax};
    Worker receiver{strict};
    auto request = sender.request(lax.add_peer(strict.address()), hello);
    run_both(sender, receiver, [&] { return request.ready(); });
    check_fails([&] { sender.wait(request, patience); }, FERRY_ERR_PEER_FAILED, {"refuses messages"});
}

TEST_CASE("remote completion follows the table in the manual") {
    using enum RemoteCompletion;
    const std::string all = "put-after-put,get-after-put,send-after-put";
    for (const auto& [flags, orderings, expected, put] :
         std::vector<std::tuple<std::string, std::string, RemoteCompletion, Path>>{
             {"send", all, by_construction, Path::emulated},
             {"send,fetching-atomics,rdma-remote-completion", all, by_construction, Path::emulated},
             {"send,get,rdma-remote-completion", all, by_messages, Path::emulated},
             {"send,put,rdma-remote-completion", "flush-after-put", native, Path::native},
             {"send,atomics,rdma-remote-completion", all, native, Path::emulated},
             {"send,put,get", all + ",flush-after-put", by_flush, Path::native},
             {"send,put,get", all, by_get, Path::native},
             {"send,put,get", "send-after-put", by_acknowledgement, Path::native},
             {"send,put", all, by_acknowledgement, Path::native},
             {"send,atomics", all, by_acknowledgement, Path::emulated},
             {"put", "put-after-put", by_acknowledgement, Path::native},
             {"put", "send-after-put", by_messages, Path::emulated},
             {"send,put,get", "put-after-put", by_messages, Path::emulated}}) {
        INFO(flags << " with " << orderings);
        const Parameters masks{{"btl_smcuda_flags", flags}, {"btl_smcuda_orderings", orderings}};
        const Pair pair{masks, masks};
        const Route route = pair.first.route(1, Operation::put, Memory::heap);
        CHECK(route.remote_completion == expected);
        CHECK(route.path == put);
        CHECK(route.needs_target == (put == Path::emulated || expected == by_acknowledgement));

        // What the query says is so: only then does the put wait for the target.
        Worker initiator{pair.first};
        Worker target{pair.second};
        const Buffer<int> word{pair.second, 1};
        const Region region{pair.second, word};
        const int value = 9;
        auto pending = initiator.put(region.remote(), std::span{&value, 1});
        CHECK(initiator.wait_until([&] { return pending.ready(); }, 2ms) == !route.needs_target);
        run_both(target, initiator, [&] { return pending.ready(); });
        CHECK(word[0] == 9);
    }
}

TEST_CASE("destroying a worker cancels its unanswered requests, and its successor starts afresh") {
    const Pair pair;
    Worker target{pair.second};
    target.on(hello, [](const Message& message) { message.reply(hello); });
    std::vector<ferry_status> endings;
    Completion answered{[&](ferry_status status) { endings.push_back(status); }};
    CHECK(Worker{pair.first}.try_request(1, hello, {}, answered) == Post::posted);
    CHECK((endings == std::vector{FERRY_ERR_CANCELLED}));

    Worker successor{pair.first};
    int replies = 0;
    successor.on(hello, [&](const Message&) { ++replies; });
    auto request = successor.request(1, hello);
    target.progress();
    successor.wait(request, patience);
    CHECK(replies == 1);
    CHECK(endings.size() == 1);
    CHECK(counted(successor, "", "send").count == 1);
}

TEST_CASE("a worker whose peer never takes its message ends after btl_base_peer_timeout") {
    std::string said;
    const Context silent{{.settings = {{"btl_smcuda_ring_size", "128k"}}}};
    Context context{{.settings = {{"btl_base_peer_timeout", "0.02"}, {"btl_base_stats", "on"}},
                     .log = [&](LogLevel, std::string_view text) { said += text; }}};
    Worker{context}.send(context.add_peer(silent.address()), hello, pattern(max_message, 0));
    check_contains(said, "btl_base_peer_timeout");
    check_contains(said, "stats: worker 0 smcuda send streamed: count 1, bytes 1048576");
}

TEST_CASE("a peer learns that a connection was given up") {
    for (const auto& [component, flags] :
         Parameters{{"self", "send"}, {"smcuda", "send"}, {"smcuda", "put"}, {"ugni", "send"}, {"ugni", "put"}}) {
        INFO(component << " with " << flags);
        const Context context{{.settings = {{"btl", component},
                                            {"btl_" + component + "_flags", flags},
                                            {"btl_smcuda_ring_size", "128k"},
                                            {"btl_base_peer_timeout", "0"}},
                               .workers = 2,
                               .log = [](LogLevel, std::string_view) {}}};
        Worker asker{context};
        std::optional<Worker> answerer{context};
        bool replied = false;
        answerer->on(hello, [&](const Message& message) {
            message.reply(hello, pattern(max_message, 0));
            replied = true;
        });
        auto request = asker.request({0, 1}, hello);
        run_both(asker, *answerer, [&] { return replied; });
        answerer.reset();
        check_fails([&] { asker.wait(request, patience); }, FERRY_ERR_PEER_FAILED, {"rank 0"});
    }
}

TEST_CASE("a reply that is made while its worker ends still arrives") {
    const Pair pair;
    Worker asker{pair.first};
    ferry_worker* ending = nullptr;
    REQUIRE(ferry_worker_create(pair.second.native(), 0, &ending) == FERRY_DONE);
    static const std::vector<std::byte> large = pattern(max_message, 0);
    ferry_set_handler(
        ending, 3,
        [](void* worker, const ferry_message*) {
            ferry_reply(static_cast<ferry_worker*>(worker), 3, large.data(), large.size(), nullptr);
        },
        ending);
    int arrived = 0;
    asker.on(hello, [&](const Message&) { ++arrived; });
    asker.send(1, HandlerId{4});
    ferry_set_handler(ending, 4, [](void*, const ferry_message*) {}, nullptr);
    ferry_progress(ending);
    REQUIRE(ferry_send(ending, {0, 0}, 3, large.data(), large.size()) == FERRY_DONE);
    auto request = asker.request(1, hello);
    std::jthread other{[&] { asker.wait(request, patience); }};
    CHECK(ferry_worker_destroy(ending) == FERRY_DONE);
    other.join();
    CHECK(arrived == 2);
}

TEST_CASE("room that comes while the caller is not looking still ends its wait") {
    const bool with_thread = GENERATE(false, true);
    const Pair pair{{{"btl_base_progress_thread", with_thread ? "on" : "off"}}};
    Worker sender{pair.first};
    Worker receiver{pair.second};
    receiver.on(hello, [](const Message&) {});
    while (sender.try_send(1, hello) == Post::done) {
    }
    while (receiver.progress() != 0) {
    }
    if (with_thread) {
        std::this_thread::sleep_for(30ms);
    } else {
        REQUIRE(sender.try_send(1, hello) == Post::done);
    }
    CHECK(sender.wait_any(patience));
}

TEST_CASE("an event loop does not sleep on what had to wait for a reservation") {
    const Parameters only_messages{{"btl", "smcuda"}, {"btl_smcuda_flags", "send"}};
    const Pair pair{only_messages, only_messages};
    Worker near{pair.first};
    Worker far{pair.second};
    const auto may_sleep = [&] {
        pollfd descriptor{far.descriptor(), POLLIN, 0};
        return far.arm() && poll(&descriptor, 1, 0) == 0;
    };
    std::optional<Reservation> reservation;
    far.on(hello, [&](const Message&) { reservation.emplace(far.try_reserve(0, 8)); });
    auto request = near.request(1, hello);
    while (!reservation) {
        far.progress();
    }
    reservation.reset();
    while (!may_sleep()) {
        far.progress();
    }
    near.progress();
    CHECK(request.ready());
    run_both(near, far, [&] { return request.ready(); });

    std::array<int, 1> word{};
    const Region region{pair.first, word};
    Completion put;
    reservation.emplace(far.reserve(0, 8));
    REQUIRE(far.try_put(region.remote(), word, put) == Post::retry);
    reservation.reset();
    CHECK(!may_sleep());
}

TEST_CASE("a worker that has only served a large get has nothing to flush") {
    const Parameters masks{{"btl_smcuda_flags", "send,put"}, {"btl_smcuda_orderings", "send-after-put"}};
    const Pair pair{masks, masks};
    Worker reader{pair.first};
    Worker server{pair.second};
    const Buffer<> there{pair.second, 100000};
    const Buffer<> here{pair.first, 100000};
    const Region region{pair.second, there};
    auto get = reader.get(region.remote(), here);
    run_both(reader, server, [&] { return get.ready(); });
    CHECK(counted(reader, "smcuda", "get", "emulated").staged_bytes == 0);
    Completion flushed;
    CHECK(server.try_flush(flushed) == Post::done);
}

TEST_CASE("the error of an operation that nobody waits for goes to the error handler") {
    const Context context{{.settings = {{"btl_self_flags", "send"}}}};
    Worker worker{context};
    std::array<int, 1> word{};
    const Remote<int> ended = Region{context, word}.remote();
    CHECK(context.owner(ended.key) == Peer{0});
    std::vector<ferry_status> heard;
    worker.on_error([&](Peer, const Error& error) { heard.push_back(error.status()); });
    static_cast<void>(worker.put(ended, word));
    await(worker, [&] { return heard.size() == 1; });

    worker.on(hello, [&](auto&) {
        Completion short_lived;
        CHECK(worker.try_put(ended, word, short_lived) == Post::posted);
    });
    worker.send(0, hello);
    await(worker, [&] { return heard.size() == 2; });
    CHECK((heard == std::vector{FERRY_ERR_BAD_KEY, FERRY_ERR_BAD_KEY}));
}

TEST_CASE("a peer that has come and gone leaves nothing open") {
    const Context server{{.settings = {{"btl", "smcuda"}}}};
    Worker worker{server};
    const auto shared_mappings = [] {
        std::ifstream maps{"/proc/self/maps"};
        int count = 0;
        for (std::string line; std::getline(maps, line);) {
            count += line.find(" rw-s ") != std::string::npos ? 1 : 0;
        }
        return count;
    };
    const int before = shared_mappings();
    worker.on(hello, [](const Message&) {});
    for (int visitor = 0; visitor < 5; ++visitor) {
        await(worker, [&] { return shared_mappings() == before; });
        Context client;
        Worker own{client};
        const Buffer<int> word{client, 1};
        const Region region{client, word};
        const int unconnected = shared_mappings();
        auto request = own.request(client.add_peer(server.address()), hello);
        run_both(own, worker, [&] { return request.ready(); });
        worker.wait(worker.get(region.remote()));
        REQUIRE(shared_mappings() > unconnected);
    }
    await(worker, [&] { return shared_mappings() == before; });
}
