// The emulated NIC as a runtime's author uses it to find bugs: all ranks in one thread.
#include <atomic>
#include <thread>

#include "harness/traffic.hpp"

using namespace ferry;
using namespace ferry::test;

namespace {

constexpr HandlerId note{1};

class Ranks {
public:
    Ranks(std::uint32_t size, const Parameters& common, const std::vector<std::string>& components = {}) {
        for (Rank rank = 0; rank < size; ++rank) {
            Parameters parameters = common;
            parameters.insert(parameters.end(), {{"btl", components.empty() ? "ugni-emulated" : components.at(rank)},
                                                 {"btl_base_verbose", "on"}});
            contexts.emplace_back(Options{.settings = parameters,
                                          .bootstrap = Bootstrap{rank, size, 1},
                                          .log = [this](LogLevel, std::string_view text) {
                                              static std::mutex mutex;
                                              const std::scoped_lock lock{mutex};
                                              log.append(text) += '\n';
                                          }});
            workers.emplace_back(contexts.back());
        }
        for (Context& context : contexts) {
            for (const Context& other : contexts) {
                context.add_peer(other.address());
            }
        }
    }
    Ranks(const Ranks&) = delete;
    Ranks& operator=(const Ranks&) = delete;
    ~Ranks() { end(); }  // NOLINT(bugprone-exception-escape): ranks that cannot end should end the test

    void run_until(const std::function<bool()>& condition) {
        for (const std::uint64_t start = turns; !condition(); ++turns) {
            if (turns - start == 1'000'000) {
                FAIL("the ranks make no progress");
            }
            for (Worker& worker : workers) {
                worker.progress();
            }
        }
    }

    void post(const std::function<Post()>& attempt) {
        run_until([&] { return attempt() != Post::retry; });
    }

    /// Starts one operation, and runs until it is complete.
    void complete(const std::function<Post(Completion&)>& attempt) {
        Completion completion;
        post([&] { return attempt(completion); });
        run_until([&] { return completion.outstanding() == 0; });
        workers.front().wait(completion);
    }

    void end() {
        for (Worker& worker : workers) {
            complete([&](Completion& completion) { return worker.try_flush(completion); });
        }
        workers.clear();
        contexts.clear();
    }

    std::string log;
    std::vector<Context> contexts;
    std::vector<Worker> workers;
    std::uint64_t turns = 0;
};

/// Rank 0 puts into rank 1 and then tells rank 2, which looks. Returns in how many rounds it saw an old value.
int stale_reads(const Parameters& parameters, Complete level) {
    Ranks ranks{3, parameters};
    std::array<int, 1> word{};
    const Region region{ranks.contexts[1], word};
    int told = 0;
    ranks.workers[2].on(note, [&](const Message& message) { told = message.as<int>(); });
    int stale = 0;
    for (int round = 1; round <= 100; ++round) {
        ranks.complete([&](Completion& done) {
            return ranks.workers[0].try_put(region.remote(), std::span{&round, 1}, done, level);
        });
        ranks.post([&] { return ranks.workers[0].try_send(2, note, bytes_of(round)); });
        ranks.run_until([&] { return told == round; });
        int seen = 0;
        ranks.complete(
            [&](Completion& done) { return ranks.workers[2].try_get(region.remote(), std::span{&seen, 1}, done); });
        stale += seen != round ? 1 : 0;
        ranks.complete([&](Completion& done) { return ranks.workers[0].try_flush(done); });
    }
    return stale;
}

/// When each of many messages among four ranks arrives.
std::vector<std::array<std::uint64_t, 3>> history(const std::string& seed) {
    std::vector<std::array<std::uint64_t, 3>> arrivals;
    Ranks ranks{4, {{"btl_ugni_seed", seed}}};
    for (Worker& worker : ranks.workers) {
        worker.on(note, [&](const Message& message) {
            arrivals.push_back({ranks.turns, message.source().rank, message.as<std::uint64_t>()});
        });
    }
    for (std::uint64_t serial = 0; serial < 400; ++serial) {
        ranks.post([&] {
            return ranks.workers[serial % 4].try_send(static_cast<Rank>(serial / 4 % 4), note, bytes_of(serial));
        });
    }
    ranks.run_until([&] { return arrivals.size() == 400; });
    return arrivals;
}

const RegionOptions only_adds{.atomic_ops = {AtomicOp::add}, .atomic_types = {FERRY_UINT64}};

}  // namespace

TEST_CASE("regions that overlap share their atomic domain, or the later one is refused") {
    Ranks ranks{2, {}};
    const Context& owner = ranks.contexts[0];
    std::array<std::uint64_t, 2> words{};
    const auto path_to = [&](const Region<std::uint64_t>& region) {
        return ranks.contexts[1].route(region.remote().key, Operation::fetching_atomic).path;
    };
    {
        const Region on_the_nic{owner, words, only_adds};
        REQUIRE(path_to(on_the_nic) == Path::native);
        check_fails([&] { return Region{owner, std::span{words}.last(1)}; }, FERRY_ERR_ARGUMENT, {"overlap", "a NIC"});
        check_fails([&] { return Region{ranks.contexts[1], words}; }, FERRY_ERR_ARGUMENT, {"overlap"});
        CHECK(path_to(Region{owner, words, only_adds}) == Path::native);
        CHECK(Region{owner, words, {.access = Access::read}}.remote().size() == 2);
    }
    const Region on_the_cpu{owner, std::span{words}.first(1)};
    CHECK(path_to(Region{owner, words, only_adds}) == Path::emulated);
    CHECK(path_to(Region{owner, std::span{words}.last(1), only_adds}) == Path::native);
}

TEST_CASE("on seeded ugni a third rank sees stale data after local completion, and never after remote") {
    for (const char* flags : {"^rdma-remote-completion", "send,put,get", "^inplace"}) {
        for (const char* seed : {"1", "2", "3"}) {
            INFO(flags << ", seed " << seed);
            const Parameters parameters{{"btl_ugni_seed", seed}, {"btl_ugni_flags", flags}};
            CHECK(stale_reads(parameters, Complete::local) > 0);
            CHECK(stale_reads(parameters, Complete::remote) == 0);
        }
    }
    CHECK(stale_reads({}, Complete::local) == 0);
}

TEST_CASE("with all ranks in one thread, a seed replays its schedule") {
    const auto first = history("11");
    CHECK((first == history("11")));
    CHECK((first != history("12")));
    CHECK((first != history("0")));
}

TEST_CASE("ugni is used only when named") {
    check_contains(std::string{Context{}.route(0).explanation}, "ugni: used only when the btl parameter names it");
}

TEST_CASE("ugni changes from FMA to the BTE past its limits, and splits a get at 1 MiB") {
    Ranks ranks{2, {}};
    {
        std::vector<std::byte> there(3 << 20);
        std::vector<std::byte> here(there.size());
        const Region region{ranks.contexts[1], there};
        for (const std::size_t size : {4096, 4097, 3 << 20}) {
            ranks.complete([&](Completion& done) {
                return ranks.workers[0].try_put(region.remote(), std::span{here}.first(size), done);
            });
        }
        for (const std::size_t size : {2048, 2052, 3 << 20}) {
            ranks.complete([&](Completion& done) {
                return ranks.workers[0].try_get(region.remote(), std::span{here}.first(size), done);
            });
        }
        ranks.complete([&](Completion& done) {
            return ranks.workers[0].try_get(region.remote() + 1, std::span{here}.subspan(1, 100), done);
        });
        CHECK(counted(ranks.workers[0], "ugni", "get", "emulated").bytes == 4);
    }
    ranks.end();
    check_contains(ranks.log, "FMA 3, BTE 6, AMO 0");
}

TEST_CASE("with queues four deep, each post is completed once or refused, and overruns lose nothing") {
    Ranks ranks{2, {{"btl_ugni_local_cq_size", "4"}, {"btl_ugni_remote_cq_size", "1"}}};
    {
        std::array<std::uint64_t, 1> word{};
        const Region region{ranks.contexts[1], word, only_adds};
        constexpr std::uint64_t count = 20000;
        std::uint64_t completed = 0;
        std::uint64_t arrived = 0;
        Completion all{[&](ferry_status) { ++completed; }};
        ranks.workers[1].on(note,
                            [&](const Message& message) { arrived += message.as<std::uint64_t>() == arrived ? 1 : 0; });
        for (std::uint64_t serial = 0; serial < count; ++serial) {
            ranks.post([&] { return ranks.workers[0].try_atomic(region.remote(), {AtomicOp::add, 1}, all); });
            ranks.post([&] { return ranks.workers[0].try_send(1, note, bytes_of(serial)); });
            if (all.outstanding() > 4) {
                FAIL("more is outstanding than the queue holds");
            }
        }
        ranks.run_until([&] { return completed == count && arrived == count; });
        CHECK(word[0] == count);
    }
    ranks.end();
    check_contains(ranks.log, "AMO 20000");
    CHECK(ranks.log.find("overruns 0") == ranks.log.rfind("overruns 0"));
}

TEST_CASE("ugni's atomics are not atomic with the CPU's") {
    Ranks ranks{2, {{"btl_ugni_seed", "1"}}};
    std::array<std::uint64_t, 1> word{};
    const Region region{ranks.contexts[1], word, only_adds};
    std::uint64_t adds = 0;
    const auto deadline = std::chrono::steady_clock::now() + patience;
    while (word[0] == adds && std::chrono::steady_clock::now() < deadline) {
        std::atomic<std::uint64_t> by_cpu{0};
        std::jthread cpu{[&](const std::stop_token& stop) {
            for (; !stop.stop_requested(); ++by_cpu) {
                ++std::atomic_ref{word[0]};
            }
        }};
        for (int turn = 0; turn < 20; ++turn, ++adds) {
            ranks.complete([&](Completion& done) {
                return ranks.workers[0].try_atomic(region.remote(), {AtomicOp::add, 1}, done);
            });
        }
        cpu = {};
        adds += by_cpu;
    }
    CHECK(word[0] < adds);
}

TEST_CASE("owner, neighbour and far peer add to one word exactly, in either domain") {
    for (const bool declared : {true, false}) {
        // Rank 2 has no shared memory, as if it were on another node. Rank 3 comes late, and has no NIC.
        Ranks ranks{3, {{"btl_ugni_seed", "5"}}, {"self,smcuda,ugni", "self,smcuda,ugni", "self,ugni"}};
        const Buffer<std::uint64_t> word{ranks.contexts[0], 1};
        const Region region{ranks.contexts[0], word, declared ? only_adds : RegionOptions{}};
        Context late{{.settings = {{"btl", "self,smcuda"}}}};
        late.add_peer(ranks.contexts[0].address());
        ranks.workers.emplace_back(late);
        CHECK(ranks.contexts[1].route(0).component == "smcuda");
        CHECK(ranks.contexts[1].route(region.remote().key, Operation::atomic).component ==
              (declared ? "ugni" : "smcuda"));

        constexpr std::uint64_t adds = 3000;
        std::atomic<std::size_t> finished{0};
        std::vector<std::jthread> threads;
        threads.reserve(ranks.workers.size());
        for (Worker& worker : ranks.workers) {
            threads.emplace_back([&] {
                for (std::uint64_t done = 0; done < adds; ++done) {
                    worker.wait(worker.fetch_add(region.remote(), 1));
                }
                for (++finished; finished != ranks.workers.size();) {
                    worker.wait_any(1ms);
                }
            });
        }
        threads.clear();
        CHECK(word[0] == 4 * adds);
        const auto by = [&](Rank rank, const char* component, const char* protocol) {
            return counted(ranks.workers[rank], component, "atomic", protocol).count;
        };
        CHECK(by(0, declared ? "ugni" : "self", "native") == adds);
        CHECK(by(1, declared ? "ugni" : "smcuda", "native") == adds);
        CHECK(by(2, "ugni", declared ? "native" : "emulated") == adds);
        CHECK(by(3, "smcuda", declared ? "emulated" : "native") == adds);
    }
}

TEST_CASE("ugni's own transfers need nothing of the target's worker") {
    Ranks ranks{2, {{"btl_ugni_seed", "9"}}};
    std::array<std::uint64_t, 1> word{};
    const Region region{ranks.contexts[1], word, only_adds};
    Worker& worker = ranks.workers[0];
    CHECK(!ranks.contexts[0].route(region.remote().key, Operation::fetching_atomic).needs_target);
    CHECK(ranks.contexts[0].route(region.remote().key, Operation::get).needs_target);  // a misaligned one does
    worker.wait(worker.put(region.remote(), std::array<std::uint64_t, 1>{40}));
    CHECK(worker.wait(worker.fetch_add(region.remote(), 2)) == 40);
    CHECK(worker.wait(worker.get(region.remote())) == 42);
}

TEST_CASE("a get that was cancelled leaves its buffer alone") {
    const Context context{
        {.settings = {{"btl", "ugni"}, {"btl_base_peer_timeout", "0"}}, .log = [](LogLevel, std::string_view) {}}};
    std::vector<std::byte> there = pattern(1 << 20, 1);
    std::vector<std::byte> here(there.size());
    const Region region{context, there};
    Completion got;
    CHECK(Worker{context}.try_get(region.remote(), here, got) == Post::posted);
    std::ranges::fill(here, std::byte{7});
    Worker successor{context};
    check_fails([&] { successor.wait(got); }, FERRY_ERR_CANCELLED);
    for (int turn = 0; turn < 200; ++turn) {
        successor.progress();
    }
    CHECK(std::ranges::count(here, std::byte{7}) == std::ssize(here));
}

TEST_CASE("without send, a flush ends though the worker goes on sending") {
    Ranks ranks{2, {{"btl_ugni_flags", "put"}}};
    ranks.workers[1].on(note, [](const Message&) {});
    ranks.post([&] { return ranks.workers[0].try_send(1, note); });
    Completion flushed;
    ranks.post([&] { return ranks.workers[0].try_flush(flushed); });
    ranks.run_until([&] {
        static_cast<void>(ranks.workers[0].try_send(1, note));
        return flushed.outstanding() == 0;
    });
    CHECK(ranks.turns < 1000);
}
