#include "tools/perf/tests.hpp"

namespace ferry::perf {
namespace {

constexpr HandlerId ping{Bench::first_free_handler};
constexpr HandlerId pong{Bench::first_free_handler + 1};

/// One direction of a message stream: the sender calls next(), and the receiver take().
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
    bench.worker.on(ping, [&](const Message& message) {
        pings.take(message);
        bench.answer(0, pong, pongs.next());
    });
    bench.worker.on(pong, [&](const Message& message) { pongs.take(message); });
    const auto step = [&] {
        const std::uint64_t before = pongs.received;
        bench.worker.send(bench.peer, ping, pings.next());
        bench.wait_until([&] { return pongs.received != before; });
    };
    return bench.measure(size, {"send", repeating(step), 2});
}

Result request_lat(Bench& bench, std::size_t size) {
    Stream requests{bench, size};
    Stream replies{bench, size};
    bench.worker.on(ping, [&](const Message& message) {
        requests.take(message);
        message.reply(pong, replies.next());
    });
    bench.worker.on(pong, [&](const Message& message) { replies.take(message); });
    return bench.measure(
        size,
        {"send", repeating([&] { bench.worker.wait(bench.worker.request(bench.peer, ping, requests.next())); }), 2});
}

Result am_rate(Bench& bench, std::size_t size) {
    Stream stream{bench, size};
    bench.worker.on(ping, [&](const Message& message) { stream.take(message); });
    const Bench::Round send = repeating([&] { bench.worker.send(bench.peer, ping, stream.next()); });
    const auto round = [&](std::uint64_t iterations) {
        return timed([&] {
            send(iterations);
            bench.synchronize();
        });
    };
    return bench.measure(size, {"send", round});
}

}  // namespace ferry::perf
