#include <random>
#include <set>

#include "conformance/job.hpp"

using namespace ferry;
using namespace ferry::test;

namespace {

template <class T>
T model(AtomicOp op, T old, T operand, T compare) {
    using enum AtomicOp;
    if constexpr (std::is_integral_v<T>) {
        using Unsigned = std::make_unsigned_t<T>;
        switch (op) {
            case add: return static_cast<T>(static_cast<Unsigned>(old) + static_cast<Unsigned>(operand));
            case bit_and: return old & operand;
            case bit_or: return old | operand;
            case bit_xor: return old ^ operand;
            case logical_and: return old != 0 && operand != 0;
            case logical_or: return old != 0 || operand != 0;
            case logical_xor: return (old != 0) != (operand != 0);
            default: break;
        }
    }
    switch (op) {
        case add: return old + operand;
        case min: return std::min(old, operand);
        case max: return std::max(old, operand);
        case compare_swap: return old == compare ? operand : old;
        default: return operand;
    }
}

// Each opcode gets a region that declares only it, so that a NIC may carry those that it has.
template <class T>
void check_every_op(Job& job, Memory kind) {
    std::mt19937_64 random{sizeof(T) + job.rank};
    const auto draw = [&] {
        return random() % 4 == 0
                   ? T{}
                   : static_cast<T>(static_cast<std::int64_t>(random()) >> (std::is_integral_v<T> ? 0 : 44));
    };
    for (std::uint32_t number = 0; number < FERRY_ATOMIC_OPS; ++number) {
        const AtomicOp op{number};
        if (std::is_floating_point_v<T> && op != AtomicOp::add && op != AtomicOp::min && op != AtomicOp::max &&
            op != AtomicOp::swap) {
            continue;
        }
        INFO("op " << number << ", type " << atomic_type_of<T> << ", memory " << static_cast<int>(kind));
        const Window window{job, kind, 3 * sizeof(T), {.atomic_ops = {op}, .atomic_types = {atomic_type_of<T>}}};
        const Remote<T> word = window.next.as<T>() + 1;
        T expected = draw();
        job.worker.wait(job.worker.put(word, std::span{&expected, 1}));
        for (int step = 0; step < 8; ++step) {
            const T operand = draw();
            const T compare = op == AtomicOp::compare_swap && step % 4 == 0 ? expected : T{};
            if (step % 2 == 0) {
                CHECK(job.worker.wait(job.worker.fetch(word, op, operand, compare)) == expected);
            } else {
                job.worker.wait(job.worker.update(word, op, operand));
            }
            expected = model(op, expected, operand, compare);
        }
        const T owed = job.context.exchange(expected)[job.previous];
        const T* own = window.storage.as<T>();
        CHECK((own[0] == 0 && own[1] == owed && own[2] == 0));
    }
}

}  // namespace

TEST_CASE("every atomic works on every type, fetching and not") {
    Job job;
    for (const Memory kind : {Memory::host, Memory::heap}) {
        check_every_op<std::int32_t>(job, kind);
        check_every_op<std::uint32_t>(job, kind);
        check_every_op<std::int64_t>(job, kind);
        check_every_op<std::uint64_t>(job, kind);
        check_every_op<float>(job, kind);
        check_every_op<double>(job, kind);
    }
    CHECK(job.carried("atomic").count == 2 * 8 * (4 * 11 + 2 * 4));
    job.settle();
}

TEST_CASE("atomics take the path that the capabilities and the region's declaration call for") {
    for (const Memory kind : {Memory::host, Memory::heap}) {
        for (const bool declared : {false, true}) {
            Job job;
            const Window window{job, kind, 8,
                                declared ? RegionOptions{.atomic_ops = {AtomicOp::add}, .atomic_types = {FERRY_UINT64}}
                                         : RegionOptions{}};
            // A NIC that has every operation, and needs no help from the target, needs no declaration.
            const bool has_all = job.component == "ofi" && !job.context.route(job.next, Operation::put).needs_target;
            const bool by_nic =
                job.component != "self" && job.component != "smcuda" &&
                (Job::is_on_any_device()
                     ? job.context.route(window.next.key, Operation::fetching_atomic).path == Path::native
                     : (declared || has_all) && job.has("fetching-atomics") && !job.has("global", "atomic_flags"));
            const Remote<std::uint64_t> word = window.next.as<std::uint64_t>();
            job.worker.wait(job.worker.update(word, AtomicOp::add, 5, Complete::local));
            job.worker.wait(job.worker.flush());
            CHECK(job.carried("atomic", by_nic ? "native" : job.protocol(Operation::atomic, kind)).count == 1);

            const char* fetching = by_nic ? "native" : job.protocol(Operation::fetching_atomic, kind);
            const std::uint64_t before = job.carried("atomic", fetching).count;
            CHECK(job.worker.wait(job.worker.fetch_add(word, 1)) == 5);
            CHECK(job.carried("atomic", fetching).count == before + 1);
            CHECK((job.context.route(word.key, Operation::fetching_atomic).path == Path::native) ==
                  (fetching == std::string{"native"}));
            job.settle();
        }
    }
}

TEST_CASE("the owner and all its peers add to one word, and the total is exact") {
    for (const bool declared : {false, true}) {
        Job job;
        constexpr std::size_t adds = 1500;
        const Window window{
            job, Memory::heap, 8,
            declared ? RegionOptions{.atomic_ops = {AtomicOp::add}, .atomic_types = {FERRY_UINT64}} : RegionOptions{}};
        std::array<std::uint64_t, adds> fetched{};
        Completion all;
        for (std::uint64_t& result : fetched) {
            while (job.worker.try_atomic(window.all[0].as<std::uint64_t>(), {AtomicOp::add, 1, 0, &result}, all) ==
                   Post::retry) {
                REQUIRE(job.worker.wait_any(patience));
            }
        }
        job.worker.wait(all);
        std::set<std::uint64_t> distinct;
        for (const auto& theirs : job.context.exchange(fetched)) {
            distinct.insert(theirs.begin(), theirs.end());
        }
        CHECK(distinct.size() == adds * job.context.size());
        CHECK(*window.storage.as<std::uint64_t>() == (job.rank == 0 ? adds * job.context.size() : 0));
    }
}

TEST_CASE("an atomic that is misaligned, meaningless or undeclared is refused") {
    Job job;
    const Window window{job, Memory::heap, 32};
    const Window adding{job, Memory::heap, 32, {.atomic_ops = {AtomicOp::add}, .atomic_types = {FERRY_UINT64}}};
    const auto run = [&](auto word, AtomicOp op) {
        return outcome_of([&] { job.worker.wait(job.worker.update(word, op, 1)); });
    };
    check_outcome(run(window.next.as<std::uint64_t>(), AtomicOp::bit_and), FERRY_DONE, {});
    check_outcome(run((window.next + 4).as<std::uint64_t>(), AtomicOp::add), FERRY_ERR_ARGUMENT, {"not aligned"});
    check_outcome(run(window.next.as<double>(), AtomicOp::bit_xor), FERRY_ERR_ARGUMENT, {"add, min, max and swap"});
    check_outcome(run(window.next.as<std::uint64_t>(), AtomicOp{40}), FERRY_ERR_ARGUMENT, {"op 40"});
    check_outcome(run(adding.next.as<std::uint64_t>(), AtomicOp::swap), FERRY_ERR_ACCESS, {"not registered for"});
    check_outcome(run(adding.next.as<std::uint32_t>(), AtomicOp::add), FERRY_ERR_ACCESS, {"not registered for"});
    job.settle();
    CHECK(std::ranges::count(window.storage.bytes(), std::byte{}) +
              std::ranges::count(adding.storage.bytes(), std::byte{}) ==
          64);
}
