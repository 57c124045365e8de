// These need the verbs double, over Soft-RoCE.
#include <deque>
#include <thread>

#include "doubles/verbs/adapter.hpp"
#include "faults/family.hpp"

using namespace ferry;
using namespace ferry::test;
using verbs_double::Adapter;

namespace {

constexpr HandlerId numbered{10};

/// Contexts in this process, each a peer of all the others. Nobody polls one but where a case does.
struct Crowd {
    Crowd(Rank size, Parameters parameters) {
        parameters.insert(parameters.end(), {{"btl", "verbs"}, {"btl_verbs_if_include", "rxe0"}});
        Adapter::shared().most_open = 0;
        for (Rank rank = 0; rank < size; ++rank) {
            const Bootstrap job{.rank = rank, .size = size, .job = 7, .lookup = [this](Rank other) {
                                    const Bytes address = contexts.at(other).address();
                                    return std::vector(address.begin(), address.end());
                                }};
            workers.emplace_back(contexts.emplace_back(Options{.settings = parameters, .bootstrap = job}));
        }
    }
    Crowd(const Crowd&) = delete;
    Crowd& operator=(const Crowd&) = delete;
    ~Crowd() {
        for (Worker& worker : workers) {
            worker.on_error([](Peer, const Error&) {});
        }
    }

    void run_until(const std::function<bool()>& condition) {
        for (const auto deadline = std::chrono::steady_clock::now() + 2 * patience; !condition();) {
            REQUIRE(std::chrono::steady_clock::now() < deadline);
            for (Worker& worker : workers) {
                worker.progress();
            }
        }
    }

    std::deque<Context> contexts;
    std::deque<Worker> workers;
};

}  // namespace

TEST_CASE("a stale key is refused, though the NIC has given it to another region", "[connectx]") {
    const Context context = make_context({{"btl_base_rails", "1"}});
    Worker worker{context};
    std::vector<std::byte> memory(4096);
    const std::uint64_t relaxed = Adapter::shared().relaxed_bytes;
    const Remote<> stale = Region{context, memory}.remote();
    CHECK(Adapter::shared().relaxed_bytes == relaxed + memory.size());
    const Region successor{context, memory};
    check_fails([&] { worker.wait(worker.put(stale, pattern(memory.size(), 1))); }, FERRY_ERR_BAD_KEY);
    CHECK(std::ranges::count(memory, std::byte{}) == std::ssize(memory));
    worker.wait(worker.put(successor.remote(), pattern(memory.size(), 2)));
    CHECK(is_pattern(memory, memory.size(), 2));
}

TEST_CASE("a lease's key is refused, however many later leases the buffer has had", "[connectx]") {
    const Context context = make_context({{"btl_base_rails", "1"}});
    Worker worker{context};
    std::vector<std::byte> memory(4096);
    const auto begin = [&] {
        ferry_lease lease{};
        REQUIRE(ferry_lease_begin(context.native(), 0, memory.data(), memory.size(), nullptr, &lease) == FERRY_DONE);
        return lease;
    };
    const auto rkey_of = [](const ferry_lease& lease) { return static_cast<std::uint32_t>(lease.key.opaque[6]); };
    const ferry_lease first = begin();
    ferry_lease_end(context.native(), &first);
    int reissues = 0;
    for (int round = 0; round < 4300; ++round) {
        const ferry_lease later = begin();
        if (rkey_of(later) == rkey_of(first)) {
            ++reissues;
            check_fails([&] { worker.wait(worker.put(Remote<>{first.key, first.offset}, pattern(64, 1))); },
                        FERRY_ERR_BAD_KEY);
        }
        ferry_lease_end(context.native(), &later);
    }
    CHECK(reissues != 0);
    CHECK(std::ranges::count(memory, std::byte{}) == std::ssize(memory));
}

TEST_CASE("ports in different partitions are told so", "[connectx]") {
    Child peer{{}, {{"btl_verbs_pkey", "0x13"}}};
    Context context = make_context();
    check_fails([&] { return context.route(peer.adopt(context)); }, FERRY_ERR_UNREACHABLE,
                {"0x8012", "0x8013", "btl_verbs_pkey"});
    check_fails([] { return make_context({{"btl_verbs_pkey", "0x14"}}); }, FERRY_ERR_CONFIGURATION, {"no partition"});
}

TEST_CASE("an all-to-all with far fewer queue pairs than peers loses and reorders nothing", "[connectx]") {
    constexpr Rank size = 16;
    constexpr std::uint32_t messages = 24;
    // The limit is the user's, or others have used up the device.
    const bool is_given = GENERATE(true, false);
    Crowd crowd{size, {{"btl_verbs_queue_pairs", is_given ? "4" : "0"}, {"btl_verbs_receive_queue", "4"}}};
    std::vector<std::uint32_t> sent(std::size_t{size} * size);
    std::vector<std::uint32_t> received(sent.size());
    int wrong = 0;
    for (Rank rank = 0; rank < size; ++rank) {
        crowd.workers[rank].on(numbered, [&, rank](const Message& message) {
            const std::uint32_t number = received.at(message.source().rank * size + rank)++;
            wrong += is_pattern(message.data(), number % 3 * 700, number) ? 0 : 1;
        });
    }
    const auto send_round = [&](Rank reach) {
        for (std::uint32_t pair = 0; pair < sent.size(); ++pair) {
            const bool is_near = (pair % size + size - pair / size) % size < reach;
            while (is_near && sent[pair] < messages &&
                   crowd.workers[pair / size].try_send(pair % size, numbered,
                                                       pattern(sent[pair] % 3 * 700, sent[pair])) == Post::done) {
                ++sent[pair];
            }
        }
        return std::cmp_equal(std::ranges::count(received, messages), size * reach);
    };
    if (!is_given) {
        crowd.run_until([&] { return send_round(1); });
        setenv("FERRY_TEST_QUEUE_PAIRS", "4", 1);
    }
    const std::uint64_t connections = Adapter::shared().connections;
    crowd.run_until([&] { return send_round(is_given ? size : 4); });
    unsetenv("FERRY_TEST_QUEUE_PAIRS");
    CHECK(wrong == 0);
    CHECK(Adapter::shared().most_open <= 4 * size);
    CHECK(Adapter::shared().connections - connections > 4 * size);
}

TEST_CASE("a worker that has closed its last queue pair can open another on a full device", "[connectx]") {
    Crowd crowd{3, {{"btl_verbs_queue_pairs", "2"}}};
    int received = 0;
    for (Worker& worker : crowd.workers) {
        worker.on(numbered, [&](const Message&) { ++received; });
    }
    const auto send = [&](Rank from, Rank to) {
        const int before = received;
        crowd.run_until([&] { return crowd.workers[from].try_send(to, numbered, {}) == Post::done; });
        crowd.run_until([&] { return received > before; });
    };
    send(0, 1);
    send(2, 1);  // closes rank 0's last for sending
    send(2, 0);
    send(2, 1);  // closes rank 0's last for receiving
    send(1, 2);
    setenv("FERRY_TEST_QUEUE_PAIRS", "0", 1);
    send(0, 0);
    unsetenv("FERRY_TEST_QUEUE_PAIRS");
    CHECK(received == 6);
}

TEST_CASE("queue pairs are closed and opened again while neither end polls", "[connectx]") {
    constexpr Rank size = 6;
    Crowd crowd{size, {{"btl_verbs_queue_pairs", "2"}}};
    std::vector<std::uint64_t> words(size);
    const Region region{crowd.contexts[0], words};
    // Only the initiator polls. Each must take the target's one queue pair from another that is computing.
    for (std::uint64_t round = 1; round <= 2; ++round) {
        for (Rank rank = 1; rank < size; ++rank) {
            auto put = crowd.workers[rank].put(region.remote() + rank, std::span{&round, 1});
            crowd.workers[rank].wait(put, patience);
            CHECK(words[rank] == round);
        }
    }
    // Only the target polls.
    int arrived = 0;
    crowd.workers[0].on(numbered, [&](const Message&) { ++arrived; });
    for (Rank rank = 1; rank < size; ++rank) {
        REQUIRE(crowd.workers[rank].try_send(0, numbered) == Post::done);
    }
    await(crowd.workers[0], [&] { return arrived == size - 1; });
}

TEST_CASE("fan-in to a worker that does not poll waits for credits, and every message finds a receive", "[connectx]") {
    constexpr Rank size = 8;
    Crowd crowd{size, {{"btl_verbs_receive_queue", "4"}}};
    int sent = 0;
    int arrived = 0;
    crowd.workers[0].on(numbered, [&](const Message&) { ++arrived; });
    for (Rank rank = 1; rank < size; ++rank) {
        crowd.workers[rank].connect(0);
        while (crowd.workers[rank].try_send(0, numbered) == Post::done) {
            ++sent;
            crowd.workers[rank].progress();
        }
    }
    CHECK((sent >= 3 * 7 && sent < 5 * 7));
    crowd.run_until([&] {
        for (Rank rank = 1; rank < size && sent < 500; ++rank) {
            sent += crowd.workers[rank].try_send(0, numbered) == Post::done ? 1 : 0;
        }
        return arrived == 500;
    });
}

TEST_CASE("the requests to many peers, unsignalled ones too, fit the completion queue", "[connectx]") {
    constexpr Rank size = 8;
    Crowd crowd{size, {{"btl_verbs_send_queue", "1024"}}};
    int arrived = 0;
    for (Rank rank = 1; rank < size; ++rank) {
        crowd.workers[rank].on(numbered, [&](const Message&) { ++arrived; });
    }
    int sent = 0;
    crowd.run_until([&] {
        sent += sent < 1400 && crowd.workers[0].try_send(1 + sent % (size - 1), numbered) == Post::done ? 1 : 0;
        return arrived == 1400;
    });
    CHECK(sent == 1400);
}
