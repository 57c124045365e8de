// Jobs with every component at once. tests/tools/pmix.bash starts them.
#include <random>
#include <thread>

#include "conformance/job.hpp"

using namespace ferry;
using namespace ferry::test;

TEST_CASE("on two nodes, smcuda carries what stays within each and ofi what goes between", "[.nodes]") {
    Context context;
    Worker worker{context};
    REQUIRE(context.size() == 4);
    constexpr std::size_t size = 300000;
    const Storage storage{context, Memory::heap, 8 + 4 * size};
    const Region region{context, storage.bytes()};
    worker.on(first_id, [](const Message&) {});
    const auto all = context.exchange(region.remote());
    for (Rank to = 0; to < 4; ++to) {
        const Route route = context.route(to);
        const bool is_near = to / 2 == context.rank() / 2;
        CHECK(route.component == (to == context.rank() ? "self" : is_near ? "smcuda" : "ofi"));
        worker.wait(worker.request(to, first_id));
        worker.wait(worker.put(all[to] + 8 + context.rank() * size, pattern(size, context.rank())));
        worker.wait(worker.fetch_add(all[to].as<std::uint64_t>(), 1));
    }
    context.barrier();
    CHECK(*storage.as<std::uint64_t>() == 4);
    for (Rank from = 0; from < 4; ++from) {
        CHECK(is_pattern(storage.bytes().subspan(8 + from * size, size), size, from));
    }
    CHECK(counted(worker, "self", "put").bytes == size);
    CHECK(counted(worker, "smcuda", "put").bytes == size);
    CHECK(counted(worker, "ofi", "put").bytes == 2 * size);
    for (const Counter& counter : worker.counters()) {
        CHECK(!counter.device.ends_with("docker0"));
    }
}

TEST_CASE("across a partition, a silent peer fails at the deadline and one that computes does not", "[.partition]") {
    Context context{{.settings = {{"btl_base_peer_timeout", "1"}, {"btl_ofi_if_include", "10.2.0.0/24"}}}};
    Worker worker{context};
    std::vector<std::string> alarms;
    worker.on_error([&](Peer, const Error& error) { alarms.emplace_back(error.what()); });
    int requests = 0;
    worker.on(first_id, [&](const Message&) { ++requests; });
    const Rank opposite = (context.rank() + 2) % 4;
    context.barrier();
    worker.wait(worker.request(opposite, first_id));
    context.barrier();
    if (context.rank() < 2) {
        std::this_thread::sleep_for(2s);
    }
    worker.wait(worker.request(opposite, first_id));
    context.barrier();
    CHECK(alarms.empty());

    REQUIRE((context.rank() != 0 || std::system("ip link set data down") == 0));
    await(worker, [&] { return !alarms.empty(); });
    check_contains(alarms.front(), "rank " + std::to_string(opposite) + " has failed");
    check_fails([&] { worker.send(opposite, first_id); }, FERRY_ERR_PEER_FAILED);
    worker.wait(worker.request(context.rank() ^ 1U, first_id));
    await(worker, [&] { return requests == 3; });
    check_fails([&] { context.barrier(); }, FERRY_ERR_PEER_FAILED, {"a barrier failed"});
}

TEST_CASE("jobs end in any order, with full queues, peers never contacted and ranks in a fence", "[.shutdown]") {
    const char* const batch = std::getenv("FERRY_TEST_BATCH");
    const int first = batch != nullptr ? 40 * std::stoi(batch) : 0;
    for (int round = first; round < first + 40; ++round) {
        bool ending = false;
        Job job{smallest_queues()};
        std::mt19937 random{round * job.context.size() + job.rank};
        job.worker.on(first_id, [](const Message&) {});
        // A last message may find its peer's worker or context gone, but no peer may be taken for dead.
        job.worker.on_error([&](Peer, const Error& error) {
            const std::string text = error.what();
            INFO(text);
            CHECK((ending && (text.find("has finished") != std::string::npos ||
                              text.find("has no handler") != std::string::npos)));
        });
        // A burst that only ends if its target progresses, which may by then be in the fence.
        const Rank to = random() % job.context.size();
        const bool sends = random() % 2 == 0;
        for (std::size_t left = sends ? 20 : 0; left != 0; --left) {
            job.worker.send(to, first_id, pattern(500, left));
        }
        ending = true;  // a peer may leave the fence, and finish, while this rank is still in it
        job.context.barrier();
        std::this_thread::sleep_for(random() % 2000 * 1us);
        const Outcome last =
            outcome_of([&] { return sends && job.worker.try_send(to, first_id, pattern(5000, 0)) == Post::done; });
        CHECK((last.status == FERRY_DONE || last.text.find("has finished") != std::string::npos));
        CHECK(job.warnings.empty());
    }
}
