// Jobs whose bootstrap gives each address at first contact.
#include <deque>

#include "harness/traffic.hpp"

using namespace ferry;
using namespace ferry::test;

namespace {

constexpr std::uint32_t vast = 128000;

/// Some ranks of a job, all in this process.
struct Job {
    Job(std::uint32_t size, std::uint32_t local_size, const std::vector<Rank>& present) {
        for (const Rank rank : present) {
            const Bootstrap job{
                .rank = rank, .size = size, .job = 9, .local_size = local_size, .lookup = [this](Rank other) {
                    ++lookups;
                    return addresses[other];
                }};
            const Context& context =
                contexts.emplace_back(Options{.settings = {{"btl", "self,smcuda"}}, .bootstrap = job});
            addresses[rank].assign(context.address().begin(), context.address().end());
            workers.emplace_back(context).on_error([](Peer, const Error&) {});
        }
    }

    int lookups = 0;
    std::map<Rank, std::vector<std::byte>> addresses;
    std::deque<Context> contexts;
    std::deque<Worker> workers;
};

}  // namespace

TEST_CASE("an address is looked up once, by the rank that makes first contact, and a key does that too") {
    Job job{vast, 128, {0, 77777, 127999}};
    CHECK(job.lookups == 0);
    std::vector<std::byte> message(3000);
    for (int round = 0; round < 2; ++round) {
        // It leaves though its receiver has never polled, and so has granted nothing.
        Completion sent;
        const std::vector<std::byte> source = pattern(message.size(), round);
        REQUIRE(job.workers[0].try_tag_send(77777, 1, source, sent) == Post::done);
        job.workers[1].wait(job.workers[1].tag_receive({any_source, 1}, message));
        CHECK(is_pattern(message, message.size(), round));
    }
    CHECK(job.lookups == 1);

    const Storage storage{job.contexts[2], Memory::heap, 64};
    const Region region{job.contexts[2], storage.bytes()};
    job.workers[0].wait(job.workers[0].put(region.remote(), pattern(64, 3)));
    CHECK(is_pattern(storage.bytes(), 64, 3));
    CHECK(job.lookups == 2);
}

TEST_CASE("a lookup that fails, or gives another's address, is named and may be tried again") {
    Job job{vast, 128, {0, 1, 2}};
    const std::vector<std::byte> right = std::exchange(job.addresses[1], {});
    check_fails([&] { job.workers[0].connect(1); }, FERRY_ERR_UNREACHABLE, {"lookup gives 0 bytes", "rank 1"});
    job.addresses[1] = job.addresses[2];
    check_fails([&] { job.workers[0].connect(1); }, FERRY_ERR_ARGUMENT, {"looked up for rank 1 is that of rank 2"});
    job.addresses[1] = pattern(100, 1);
    check_fails([&] { job.workers[0].connect(1); }, FERRY_ERR_ARGUMENT, {"not an address"});
    check_fails([&] { job.workers[0].connect(vast); }, FERRY_ERR_ARGUMENT, {"no rank 128000"});
    job.addresses[1] = right;
    CHECK_NOTHROW(job.workers[0].connect(1));
}

TEST_CASE("a collective of all ranks looks up only its neighbours") {
    Job job{24, 5, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23}};
    std::deque<Completion> done(24);
    std::vector<std::uint64_t> sums(24);
    for (Rank rank = 0; rank < 24; ++rank) {
        sums[rank] = rank;
        ferry_group_allreduce(job.workers[rank].native(), FERRY_ALL_RANKS, FERRY_ATOMIC_ADD, FERRY_UINT64, &sums[rank],
                              &sums[rank], 1, done[rank].native(job.workers[rank].native()));
    }
    while (std::ranges::count(sums, 276U) != 24) {
        for (Worker& worker : job.workers) {
            worker.progress();
        }
    }
    CHECK(job.lookups < 24 * 4);
}
