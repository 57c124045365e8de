#include <ferry/serialization.hpp>

#include "tools/perf/tests.hpp"

namespace ferry::perf {
namespace {

struct Sample {
    std::uint64_t serial = 0;
    rma_vector<std::byte> values;

    template <class Archive>
    void serialize(Archive& archive) {
        archive(serial, values);
    }
};

constexpr Procedure<void(std::uint64_t)> order{1};
constexpr Procedure<void(Sample)> deliver{2};
constexpr std::uint64_t most_under_way = 16;

}  // namespace

// Rank 0 is the receiver here, since the receiver's counters say how the payload travelled.
Result serialize_bw(Bench& bench, std::size_t size) {
    const bool verifies = bench.options.verify;
    Courier courier{bench.worker, HandlerId{Bench::first_free_handler}};
    courier.on_error([](Peer, const Error& error) { throw Error{error}; });
    Sample sample{0, {bench.context, bench.context.rank() == bench.peer ? size : 0}};
    std::uint64_t to_send = 0;
    std::uint64_t received = 0;

    const std::function<void()> send_one = [&] {
        --to_send;
        if (verifies) {
            sample.values.assign(size, std::byte{});
            fill(sample.values, ++sample.serial);
        }
        courier.call(0, deliver, std::cref(sample)).then([&](Future<void> done) {
            done.get();
            if (to_send != 0) {
                send_one();
            }
        });
    };
    courier.serve(order, [&](std::uint64_t count) {
        to_send += count;
        for (std::uint64_t started = 0; started < most_under_way && to_send != 0; ++started) {
            send_one();
        }
    });
    courier.serve(deliver, [&](const Sample& arrived) {
        ++received;
        if (verifies) {
            verify(arrived.values, size, received);
        }
    });

    const auto round = [&](std::uint64_t iterations) {
        return timed([&] {
            courier.send(bench.peer, order, iterations);
            bench.wait_until([&, goal = received + iterations] { return received == goal; });
        });
    };
    const Result result = bench.measure(size, {.operation = "get", .round = round});
    courier.flush();
    return result;
}

}  // namespace ferry::perf
