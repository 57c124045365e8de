// The tests of collectives.
#include <fmt/format.h>

#include "tools/perf/tests.hpp"

namespace ferry::perf {

// With --verify, each rank adds to a word of rank 0's before the barrier, and reads it afterwards.
Result barrier(Bench& bench, std::size_t) {
    const auto counter = make_rma_object<std::uint64_t>(bench.context, 0U);
    const Remote<std::uint64_t> arrivals = bench.context.exchange(counter.remote()).front();
    std::uint64_t expected = 0;
    const auto checked_step = [&] {
        bench.worker.wait(bench.worker.fetch_add(arrivals, 1));
        bench.context.barrier();
        expected += bench.context.size();
        if (const std::uint64_t count = bench.worker.wait(bench.worker.fetch_add(arrivals, 0)); count < expected) {
            throw Error{FERRY_ERR_PROTOCOL,
                        fmt::format("a barrier ended while {} ranks had not entered it", expected - count)};
        }
    };
    return bench.measure(
        0, {"", bench.options.verify ? repeating(checked_step) : repeating([&] { bench.context.barrier(); }), 1, true});
}

Result broadcast(Bench& bench, std::size_t size) {
    Group all{bench.worker};
    const Payload data{bench.context, bench.options.memory, size};
    std::uint64_t turn = 0;
    const auto step = [&] {
        const auto root = static_cast<Rank>(++turn % all.size());
        if (bench.options.verify && root == bench.context.rank()) {
            fill(data.bytes(), turn);
        }
        bench.worker.wait(all.broadcast(root, data.bytes()));
        if (bench.options.verify) {
            verify(data.bytes(), size, turn);
        }
    };
    return bench.measure(size, {"tag-send", repeating(std::cref(step)), 1, true});
}

Result allreduce(Bench& bench, std::size_t size) {
    Group all{bench.worker};
    const std::size_t count = (size + sizeof(double) - 1) / sizeof(double);
    const Payload input{bench.context, bench.options.memory, count * sizeof(double)};
    const Payload output{bench.context, bench.options.memory, count * sizeof(double)};
    const std::span mine{reinterpret_cast<double*>(input.bytes().data()), count};
    const std::span sums{reinterpret_cast<double*>(output.bytes().data()), count};
    std::ranges::fill(mine, 1.0);
    std::uint64_t turn = 0;
    const auto step = [&] {
        ++turn;
        for (std::size_t index = 0; bench.options.verify && index < count; ++index) {
            mine[index] = static_cast<double>(turn + index + bench.context.rank());
        }
        bench.worker.wait(all.allreduce(AtomicOp::add, mine, sums));
        for (std::size_t index = 0; bench.options.verify && index < count; ++index) {
            const std::size_t expected = all.size() * (turn + index) + all.size() * (all.size() - 1) / 2;
            if (sums[index] != static_cast<double>(expected)) {
                throw Error{FERRY_ERR_PROTOCOL,
                            fmt::format("element {} of a sum is {}, and not {}", index, sums[index], expected)};
            }
        }
    };
    return bench.measure(count * sizeof(double), {"tag-send", repeating(std::cref(step)), 1, true});
}

}  // namespace ferry::perf
