#include <ferry/kit/access.hpp>

#include "tools/perf/tests.hpp"

namespace ferry::perf {
namespace {

constexpr HandlerId forth{Bench::first_free_handler};
constexpr HandlerId back{Bench::first_free_handler + 1};

// A payload that nobody read would never leave the sender's cache.
void copy_out(const Message& message, const Payload& destination) {
    const std::size_t size = std::min(message.data().size(), destination.bytes().size());
    if (size <= kit::short_copy_limit) {
        kit::copy_short(destination.bytes().data(), message.data().data(), size);
    } else {
        std::memcpy(destination.bytes().data(), message.data().data(), size);
    }
}

/// Messages in one direction: it makes them at one end, and takes them at the other.
class Stream {
public:
    Stream(const Bench& bench, std::size_t size)
        : payload_{bench.context, bench.options.memory, size},
          destination_{bench.context, bench.options.memory, size},
          verifies_{bench.options.verify} {}

    Bytes next() {
        if (verifies_) [[unlikely]] {
            fill(payload_.bytes(), sent_++);
        }
        return payload_.bytes();
    }

    void take(const Message& message) {
        if (verifies_) [[unlikely]] {
            verify(message.data(), payload_.bytes().size(), received);
        }
        copy_out(message, destination_);
        ++received;
    }

    std::uint64_t received = 0;

private:
    Payload payload_;
    Payload destination_;
    bool verifies_;
    std::uint64_t sent_ = 0;
};

}  // namespace

Result am_lat(Bench& bench, std::size_t size) {
    Stream pings{bench, size};
    Stream pongs{bench, size};
    bench.worker.on(forth, [&](const Message& message) {
        pings.take(message);
        bench.answer(0, back, pongs.next());
    });
    bench.worker.on(back, [&](const Message& message) { pongs.take(message); });
    const auto step = [&] {
        const std::uint64_t before = pongs.received;
        bench.worker.send(bench.peer, forth, pings.next());
        bench.wait_until([&] { return pongs.received != before; });
    };
    return bench.measure(size, {"send", repeating(step), 2});
}

Result request_lat(Bench& bench, std::size_t size) {
    Stream requests{bench, size};
    Stream replies{bench, size};
    bench.worker.on(forth, [&](const Message& message) {
        requests.take(message);
        message.reply(back, replies.next());
    });
    bench.worker.on(back, [&](const Message& message) { replies.take(message); });
    return bench.measure(
        size,
        {"send", repeating([&] { bench.worker.wait(bench.worker.request(bench.peer, forth, requests.next())); }), 2});
}

Result am_rate(Bench& bench, std::size_t size) {
    Stream stream{bench, size};
    bench.worker.on(forth, [&](const Message& message) { stream.take(message); });
    const Bench::Round send = repeating([&] { bench.worker.send(bench.peer, forth, stream.next()); });
    const auto round = [&](std::uint64_t iterations) {
        return timed([&] {
            send(iterations);
            bench.synchronize();
        });
    };
    return bench.measure(size, {"send", round});
}

Result alltoall(Bench& bench, std::size_t size) {
    const Rank own = bench.context.rank();
    const std::uint32_t ranks = bench.context.size();
    const std::uint32_t others = std::max(ranks - 1, 1U);
    const Payload payload{bench.context, bench.options.memory, size};
    const Payload destination{bench.context, bench.options.memory, size};
    const auto serial = [&](Rank from, Rank to, std::uint64_t turn) { return (turn * ranks + from) * ranks + to; };
    std::vector<std::uint64_t> received(ranks);
    std::array<std::uint32_t, 2> arrivals{};  // a peer may be one turn ahead
    bench.worker.on(forth, [&](const Message& message) {
        const std::uint64_t its_turn = received[message.source().rank]++;
        if (bench.options.verify) {
            verify(message.data(), size, serial(message.source().rank, own, its_turn));
        }
        copy_out(message, destination);
        ++arrivals.at(its_turn % 2);
    });
    std::uint64_t turn = 0;
    const auto step = [&] {
        for (std::uint32_t distance = 1; distance <= others; ++distance) {
            const Rank to = (own + distance) % ranks;
            if (bench.options.verify) {
                fill(payload.bytes(), serial(own, to, turn));
            }
            bench.worker.send(to, forth, payload.bytes());
        }
        bench.wait_until([&] { return arrivals.at(turn % 2) == others; });
        arrivals.at(turn++ % 2) = 0;
    };
    return bench.measure(size, {"send", repeating(step), static_cast<double>(ranks) * others, true});
}

}  // namespace ferry::perf
