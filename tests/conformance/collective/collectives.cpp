#include <ferry/kit/access.hpp>

#include "conformance/job.hpp"

using namespace ferry;
using namespace ferry::test;

namespace {

template <class T>
T combined(AtomicOp op, T first, T second) {
    const Atomic<T> atomic{op, second};
    kit::apply_atomic(&first, atomic.native());
    return first;
}

template <class T>
void check_allreduce(Job& job, Group& all, AtomicOp op, std::size_t count) {
    const auto element = [](Rank rank, std::size_t index) { return static_cast<T>((rank * 5 + index * 3) % 11) - 2; };
    std::vector<T> mine(count);
    std::vector<T> expected(count);
    for (std::size_t index = 0; index < count; ++index) {
        mine[index] = element(job.rank, index);
        const bool is_logical = op >= AtomicOp::logical_and && op <= AtomicOp::logical_xor;
        expected[index] = is_logical ? static_cast<T>(element(0, index) != 0) : element(0, index);
        for (Rank rank = 1; rank < all.size(); ++rank) {
            expected[index] = combined<T>(op, expected[index], element(rank, index));
        }
    }
    std::vector<T> result(count);
    job.worker.wait(all.allreduce(op, mine, result));
    job.worker.wait(all.allreduce(op, mine, mine));
    CAPTURE(op, count, sizeof(T));
    CHECK((result == expected && mine == expected));
}

}  // namespace

TEST_CASE("a barrier ends only once all have entered it", "[collective]") {
    Job job;
    Group all{job.worker};
    const Window window{job, Memory::heap, 8};
    const auto arrivals = window.all[0].as<std::uint64_t>();
    for (std::uint64_t turn = 1; turn <= 10; ++turn) {
        job.worker.wait(job.worker.fetch_add(arrivals, 1));
        turn % 2 == 0 ? job.worker.wait(all.barrier()) : job.context.barrier();
        CHECK(job.worker.wait(job.worker.fetch_add(arrivals, 0)) >= turn * all.size());
    }
    job.settle();
}

TEST_CASE("broadcasts and allgathers that are posted together run in order, and leave tagged messages alone",
          "[collective]") {
    Job job;
    Group all{job.worker};
    std::array<std::byte, 8> never{};
    auto bystander = job.worker.tag_receive({any_source, 0, 0}, never);
    for (const std::size_t size : {0, 1, 3000, 100001}) {
        const std::vector<std::byte> mine = pattern(size, job.rank);
        std::vector<std::vector<std::byte>> copies(all.size(), mine);
        std::vector<std::byte> gathered(size * all.size());
        Completion done;
        for (Rank root = 0; root < all.size(); ++root) {
            static_cast<void>(all.try_broadcast(root, copies[root], done));
        }
        static_cast<void>(all.try_allgather(mine, gathered, done));
        job.worker.wait(done, patience);
        for (Rank rank = 0; rank < all.size(); ++rank) {
            CHECK(is_pattern(copies[rank], size, rank));
            CHECK(is_pattern(std::span{gathered}.subspan(rank * size, size), size, rank));
        }
    }
    CHECK_FALSE(bystander.ready());
    job.settle();
}

TEST_CASE("an allreduce combines as the atomics do", "[collective]") {
    Job job;
    Group all{job.worker};
    for (std::uint32_t number = 0; number < FERRY_ATOMIC_CSWAP; ++number) {
        check_allreduce<std::int32_t>(job, all, AtomicOp{number}, 7);
        check_allreduce<std::uint64_t>(job, all, AtomicOp{number}, 7);
    }
    for (const AtomicOp op : {AtomicOp::add, AtomicOp::min, AtomicOp::max, AtomicOp::swap}) {
        check_allreduce<float>(job, all, op, 7);
    }
    check_allreduce<double>(job, all, AtomicOp::add, 33001);
    CHECK(job.worker.wait(all.allreduce(AtomicOp::max, job.rank)) == all.size() - 1);
    job.settle();
}

TEST_CASE("the survivors of a blocking allgather that has failed go on in a group of their own", "[.survivors]") {
    Job job;
    job.context.barrier();
    std::vector<Peer> survivors;
    for (Rank rank = 0; rank + 1 < job.context.size(); ++rank) {
        survivors.emplace_back(rank);
    }
    if (job.rank == survivors.size()) {
        return;
    }
    // Rank 1 offers its large part only when rank 0 has left the call.
    if (job.rank == 1) {
        job.worker.wait(job.worker.tag_receive({0, 0}, std::span<std::byte>{}));
    }
    const std::vector<std::byte> mine(1 << 20);
    std::vector<std::byte> all(mine.size() * job.context.size());
    CHECK(ferry_allgather(job.context.native(), mine.data(), all.data(), mine.size()) == FERRY_ERR_PEER_FAILED);
    if (job.rank == 0) {
        job.worker.wait(job.worker.tag_send(1, 0, Bytes{}));
    }
    Group rest{job.worker, 1, survivors};
    CHECK(job.worker.wait(rest.allreduce(AtomicOp::add, 1)) == std::ssize(survivors));
}

TEST_CASE("a group has the order of its list, and leaves out the other ranks", "[collective]") {
    Job job;
    std::vector<Peer> members;
    for (Rank rank = job.context.size(); rank-- > job.context.size() / 3;) {
        members.emplace_back(rank);
    }
    if (job.rank >= members.back().rank) {
        Group some{job.worker, 7, members};
        std::vector<Rank> ranks(members.size());
        job.worker.wait(some.allgather({&job.rank, 1}, ranks));
        CHECK(std::ranges::equal(ranks, members, {}, {}, &Peer::rank));
    }
    job.settle();
}
