// Tagged messages and Longs where the order of events must be exact: all ranks are contexts of this thread.
#include <deque>
#include <thread>

#include "api/pair.hpp"

using namespace ferry;
using namespace ferry::test;

namespace {

std::string value_of(const char* name, const Parameters& parameters = {}) {
    return std::string{Context{{.settings = parameters}}.parameter(name).value};
}

}  // namespace

TEST_CASE("packedlong_alloc_limit follows packedlong_limit, and GASNet's variables count where neither is set") {
    const char* const limit = "btl_ugni_packedlong_limit";
    const char* const alloc_limit = "btl_ugni_packedlong_alloc_limit";
    CHECK(value_of(limit) == "4012");
    CHECK(value_of(alloc_limit) == "4012");
    CHECK(value_of(alloc_limit, {{limit, "0"}}) == "0");
    CHECK(value_of(limit, {{alloc_limit, "0"}}) == "4012");
    setenv("GASNET_PACKEDLONG_LIMIT", "1k", 1);
    CHECK(value_of(alloc_limit) == "1024");
    CHECK(value_of(alloc_limit, {{limit, "7"}}) == "7");
    setenv("GASNET_PACKEDLONG_ALLOC_LIMIT", "9", 1);
    CHECK(value_of(alloc_limit, {{limit, "7"}}) == "9");
    CHECK(value_of(alloc_limit, {{alloc_limit, "8"}}) == "8");
    setenv("GASNET_PACKEDLONG_LIMIT", "plenty", 1);
    check_fails([] { return Context{}; }, FERRY_ERR_CONFIGURATION, {"'plenty'", "GASNET_PACKEDLONG_LIMIT"});
    unsetenv("GASNET_PACKEDLONG_LIMIT");
    unsetenv("GASNET_PACKEDLONG_ALLOC_LIMIT");
}

TEST_CASE("runts share a budget per peer, and either side can ask for 128-byte alignment") {
    const Parameters runting{{"btl_base_protocol", "runting-read"}, {"btl_smcuda_runt_size", "16384"}};
    const bool in_order = GENERATE(false, true);
    Talk talk{runting, {{"btl_smcuda_in_order_128", in_order ? "on" : "off"}}};
    const std::vector<std::byte> payload = pattern(12001, 1);
    std::vector<std::byte> buffer(payload.size());
    for (std::uint64_t round = 1; round <= 2; ++round) {
        for (Tag tag = 0; tag < 3; ++tag) {
            talk.send(tag, payload);
        }
        talk.receive(0, buffer);
        CHECK(counted(talk.receiver, "", "tag-receive").staged_bytes % 16384 == (in_order ? 11904 : 12000));
        talk.receive(2, buffer);
        talk.receive(1, buffer);
        talk.run([&] { return talk.sent.outstanding() == 0; });
        CHECK(buffer == payload);
        CHECK(counted(talk.sender, "", "tag-send", "runting-read").count == 2 * round);
        CHECK(counted(talk.sender, "", "tag-send", "runting-read").staged_bytes == 16384 * round);
        CHECK(counted(talk.sender, "", "tag-send", "rendezvous-read").count == round);
    }
}

TEST_CASE("a side that cannot register its buffer refuses, and the message goes on streamed") {
    const auto [protocol, sender_is_full] =
        GENERATE(std::pair{"rendezvous-read", false}, std::pair{"runting-read", false},
                 std::pair{"rendezvous-write", false}, std::pair{"rendezvous-write", true});
    INFO(protocol);
    Talk talk{{{"btl", "ugni"}, {"btl_base_protocol", protocol}}, {{"btl", "ugni"}}};
    ferry_region* region = nullptr;
    while (ferry_register((sender_is_full ? talk.first : talk.second).native(), nullptr, 0, nullptr, &region) ==
           FERRY_DONE) {
    }
    const std::vector<std::byte> payload = pattern(300000, 1);
    std::vector<std::byte> buffer(payload.size());
    talk.send(1, payload);
    talk.receive(1, buffer);
    talk.run([&] { return talk.sent.outstanding() == 0; });
    CHECK(buffer == payload);
    CHECK(counted(talk.sender, "ugni", "tag-send", "streamed").staged_bytes == payload.size());
    CHECK(counted(talk.receiver, "ugni", "tag-receive", "streamed").staged_bytes == payload.size());
}

TEST_CASE("three senders flood a receiver: they are held back at its cap, and nothing is lost") {
    constexpr std::size_t cap = 1 << 20;
    constexpr std::size_t size = 8000;
    constexpr Tag count = 200;
    const Context target{{.settings = {{"btl_base_unexpected_limit", "1M"}}, .bootstrap = Bootstrap{0, 3, 42}}};
    Worker receiver{target};
    // The last is of another job, and so starts with no allowance.
    std::deque<Context> contexts{Context{{.bootstrap = Bootstrap{1, 3, 42}}},
                                 Context{{.bootstrap = Bootstrap{2, 3, 42}}}, Context{}};
    const std::vector<std::byte> payload = pattern(size, 1);
    std::array<Completion, 3> sent;
    std::deque<Worker> senders;
    std::vector<Rank> ranks;
    for (Context& context : contexts) {
        senders.emplace_back(context);
        ranks.push_back(context.add_peer(target.address()));
    }
    for (Tag tag = 0; tag < count; ++tag) {
        for (std::size_t index = 0; index < senders.size(); ++index) {
            while (senders[index].try_tag_send(ranks[index], tag, payload, sent.at(index)) == Post::retry) {
                receiver.progress();
                senders[index].progress();
            }
        }
    }
    std::uint64_t buffered = 0;
    for (std::size_t index = 0; index < senders.size(); ++index) {
        buffered += counted(senders[index], "", "tag-send", "eager").bytes;
        CHECK(counted(senders[index], "", "tag-send", "eager").count != 0);
        CHECK(sent.at(index).outstanding() >= count / 2);
    }
    CHECK(buffered <= cap);
    CHECK(buffered >= cap * 3 / 4);

    std::vector<std::byte> buffer(size);
    for (Tag left = 3 * count; left-- != 0;) {
        std::ranges::fill(buffer, std::byte{});
        auto received = receiver.tag_receive({any_source, left / 3}, buffer);
        while (!received.ready()) {
            receiver.progress();
            std::ranges::for_each(senders, &Worker::progress);
        }
        REQUIRE(buffer == payload);
    }
}

TEST_CASE("a worker that ends cancels its receives, turns down what was announced, and warns of what it drops") {
    std::string log;
    Context first = rank_of_two(0);
    const Context second{
        {.bootstrap = Bootstrap{1, 2, 42}, .log = [&](LogLevel, std::string_view text) { log += text; }}};
    first.add_peer(second.address());
    Worker sender{first};
    const std::vector<std::byte> payload(1 << 20);
    std::vector<ferry_status> ends;
    Completion posted{[&](ferry_status status) { ends.push_back(status); }};
    sender.wait(sender.tag_send(1, 1, bytes_of(1)));
    auto announced = sender.tag_send(1, 2, payload);
    auto claimed = sender.tag_send(1, 3, payload);
    {
        Worker receiver{second};
        static_cast<void>(receiver.claim({any_source, 3}));
        CHECK(receiver.try_tag_receive({any_source, 4}, {}, posted) == Post::posted);
    }
    CHECK(ends == std::vector{FERRY_ERR_CANCELLED});
    check_contains(log, "unreceived tagged messages (1)");
    check_fails([&] { sender.wait(announced, patience); }, FERRY_ERR_CANCELLED,
                {"tag 0x2 to rank 1", "never received it"});
    check_fails([&] { sender.wait(claimed, patience); }, FERRY_ERR_CANCELLED);

    Worker successor{second};
    sender.wait(sender.tag_send(1, 5, bytes_of(1)));
    CHECK(successor.probe(Filter::all_from(any_source)).tag == 5);
}

TEST_CASE("a worker that ends waits for its tagged sends, until btl_base_peer_timeout") {
    const std::vector<std::byte> payload = pattern(1 << 20, 1);
    const bool is_received = GENERATE(true, false);
    const Pair pair{{{"btl_base_peer_timeout", is_received ? "60" : "0.05"}, {"btl_base_protocol", "streamed"}}};
    Worker receiver{pair.second};
    std::vector<std::byte> buffer(payload.size());
    ferry_worker* sender = nullptr;
    REQUIRE(ferry_worker_create(pair.first.native(), 0, &sender) == FERRY_DONE);
    ferry_completion sent{};
    REQUIRE(ferry_tag_send(sender, {1, 0}, 1, payload.data(), payload.size(), 0, &sent) == FERRY_POSTED);
    if (is_received) {
        std::jthread ending{[&] { ferry_worker_destroy(sender); }};
        receiver.wait(receiver.tag_receive({any_source, 1}, buffer));
        ending.join();
        CHECK((sent.pending == 0 && sent.status == FERRY_DONE && buffer == payload));
    } else {
        CHECK(ferry_worker_destroy(sender) == FERRY_ERR_TIMEOUT);
        CHECK((sent.pending == 0 && sent.status == FERRY_ERR_CANCELLED));
        check_fails([&] { receiver.wait(receiver.tag_receive({any_source, 1}, buffer)); }, FERRY_ERR_PEER_FAILED);
    }
}

TEST_CASE("a Long request's loan ends when its payload has landed, before its handler has run") {
    Talk talk{{{"btl", "ugni"}}, {{"btl", "ugni"}}};
    std::vector<std::byte> landing(100000);
    const Region region{talk.second, landing};
    const std::vector<std::byte> payload = pattern(landing.size(), 1);
    bool handled = false;
    talk.receiver.on(HandlerId{1}, [&](const Message& message) { handled = same(message.data(), payload); });
    Completion loan;
    auto request = talk.sender.request(Long{region.remote(), HandlerId{1}, {}, payload, &loan});
    CHECK(loan.outstanding() == 1);
    talk.sender.wait(loan, patience);
    CHECK(!request.ready());
    talk.run([&] { return request.ready(); });
    CHECK(handled);
}

TEST_CASE("a Long with no completion is copied") {
    Talk talk{{{"btl", "ugni"}, {"btl_ugni_seed", "1"}}, {{"btl", "ugni"}}};
    std::vector<std::byte> landing(100000);
    const Region region{talk.second, landing};
    std::vector<std::byte> payload = pattern(landing.size(), 1);
    bool handled = false;
    talk.receiver.on(HandlerId{1}, [&](const Message&) { handled = true; });
    talk.sender
        .prepare(Long{region.remote(), HandlerId{1}},
                 {payload.size(), payload.size(), MessageKind::one_way, payload.data()})
        .commit(payload.size());
    std::ranges::fill(payload, std::byte{});
    talk.run([&] { return handled; });
    CHECK(is_pattern(landing, landing.size(), 1));
}

TEST_CASE("the last callbacks of a worker can post nothing that would outlive it") {
    const Pair pair;
    const std::vector<std::byte> payload(1 << 20);
    std::vector<ferry_status> answers;
    ferry_worker* ending = nullptr;
    Completion last{[&](ferry_status) {
        answers = {ferry_tag_send(ending, {1, 0}, 1, payload.data(), payload.size(), 0, nullptr),
                   ferry_request(ending, {1, 0}, 1, nullptr, 0, nullptr), ferry_flush_all(ending, nullptr)};
    }};
    {
        Worker worker{pair.first};
        ending = worker.native();
        CHECK(worker.try_request(1, HandlerId{1}, {}, last) == Post::posted);
    }
    CHECK(answers == std::vector(3, FERRY_ERR_CANCELLED));
    Worker{pair.first}.send(1, HandlerId{1});
}

TEST_CASE("a truncated receive keeps its envelope, and a cancelled one raises no later error") {
    static_assert(!std::convertible_to<std::vector<ferry_segment>&, Gather>);
    const Context context;
    Worker worker{context};
    {
        auto cancelled = worker.tag_receive({0, 1}, {});
        worker.cancel(cancelled);
    }
    worker.wait(worker.tag_send(0, 5, bytes_of(1)));
    worker.probe({0, 5});
    auto received = worker.tag_receive(Filter::all_from(any_source), {});
    check_fails([&] { worker.wait(received); }, FERRY_ERR_TRUNCATED, {"4 bytes"});
    CHECK((received.result().tag == 5 && received.result().size == 4));
    CHECK(!worker.wait_any(0s));
}

TEST_CASE("a send at once is done within its call, or has no effect") {
    const Context context;
    Worker worker{context};
    std::vector<char> data(std::size_t{4} << 20U);
    const auto send = [&](std::size_t size, std::uint32_t flags = 0) {
        return ferry_tag_send(worker.native(), {0, 0}, size, data.data(), size, FERRY_SEND_AT_ONCE | flags, nullptr);
    };
    worker.wait(worker.tag_send(0, 1, std::span{data}.first(1)));
    CHECK(send(data.size()) == FERRY_RETRY);
    CHECK(send(2, FERRY_SEND_SYNCHRONOUS) == FERRY_RETRY);
    CHECK(send(3) == FERRY_DONE);
    for (const std::uint64_t size : {1, 3}) {
        CHECK(worker.wait(worker.tag_receive({0, 0, 0}, data)).size == size);
    }
}

TEST_CASE("bad arguments to the protocols are errors that name them, and lose no message") {
    const Context context;
    Worker worker{context};
    ferry_worker* const native = worker.native();
    const auto refused = [](ferry_status status, const std::string& words) {
        CHECK(status == FERRY_ERR_ARGUMENT);
        check_contains(ferry_last_error(), words);
    };
    int value = 7;
    const ferry_filter filter{{0, 0}, 1, UINT64_MAX};
    const ferry_filter stranger{{5, 0}, 1, UINT64_MAX};
    const std::array<ferry_segment, 2> vast{{{&value, SIZE_MAX / 2}, {&value, SIZE_MAX / 2}}};
    worker.wait(worker.tag_send(0, 1, bytes_of(value)));
    worker.probe({0, 1});
    refused(ferry_tag_send(native, {0, 0}, 1, nullptr, 4, 0, nullptr), "NULL");
    refused(ferry_tag_send(native, {0, 0}, 1, &value, 4, 1U << 20U, nullptr), "flags");
    refused(ferry_tag_send(native, {FERRY_ANY_RANK, 0}, 1, &value, 4, 0, nullptr), "needs a rank");
    refused(ferry_tag_sendv(native, {0, 0}, 1, nullptr, 1, 0, nullptr), "'segments'");
    refused(ferry_tag_sendv(native, {0, 0}, 1, vast.data(), vast.size(), 0, nullptr), "larger than the address space");
    refused(ferry_tag_receive(native, nullptr, &value, 4, nullptr, nullptr), "'filter'");
    refused(ferry_tag_receive(native, &filter, nullptr, 4, nullptr, nullptr), "NULL");
    refused(ferry_tag_receive(native, &stranger, &value, 4, nullptr, nullptr), "rank 5");
    refused(ferry_tag_cancel(native, nullptr, nullptr), "'completion'");
    CHECK(ferry_tag_redeem(native, 0, nullptr, 0, nullptr) == FERRY_ERR_MISUSE);
    value = 0;
    CHECK(ferry_tag_receive(native, &filter, &value, 4, nullptr, nullptr) == FERRY_DONE);
    CHECK(value == 7);

    const auto send = [&](const std::function<void(ferry_am&)>& change) {
        ferry_am am{};
        am.struct_size = sizeof am;
        change(am);
        return ferry_am_send(native, &am, nullptr);
    };
    refused(send([](ferry_am& am) { am.struct_size = 0; }), "struct_size");
    refused(send([](ferry_am& am) { am.category = 3; }), "category");
    refused(send([](ferry_am& am) { am.kind = 3; }), "kind");
    refused(send([](ferry_am& am) { am.handler = 256; }), "handler 256");
    refused(send([](ferry_am& am) { am.argument_count = 17; }), "at most 16");
    refused(send([](ferry_am& am) { am.argument_count = 1; }), "NULL");
    refused(send([](ferry_am& am) { am.category = FERRY_LONG; }), "key");
    refused(send([&](ferry_am& am) { am.category = FERRY_SHORT, am.data = &value, am.size = 4; }), "no payload");
}

TEST_CASE("an eager message outlives its sender, though the receiver had never heard from it") {
    Context second = rank_of_two(1);
    Worker receiver{second};
    {
        Context first = rank_of_two(0);
        second.add_peer(first.address());
        Worker sender{first};
        sender.wait(sender.tag_send(first.add_peer(second.address()), 1, bytes_of(7)));
    }
    int value = 0;
    receiver.wait(receiver.tag_receive({0, 1}, std::span{&value, 1}));
    CHECK(value == 7);
    check_fails([&] { receiver.wait(receiver.tag_receive({0, 1}, {})); }, FERRY_ERR_PEER_FAILED);
}
