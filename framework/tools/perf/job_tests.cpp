// The tests in which all ranks take part.
#include "tools/perf/tests.hpp"

namespace ferry::perf {
namespace {

constexpr HandlerId ping{Bench::first_free_handler};

/// An all-to-all: in each turn, every rank sends one message to every other.
class Exchange {
public:
    Exchange(Bench& bench, std::size_t size)
        : bench_{bench},
          payload_{bench.context, bench.options.memory, size},
          destination_{bench.context, bench.options.memory, size} {
        bench.worker.on(ping, [this](const Message& message) { take(message); });
    }

    [[nodiscard]] double messages_per_turn() const { return static_cast<double>(ranks_) * others_; }

    void run_turn() {
        for (std::uint32_t distance = 1; distance <= others_; ++distance) {
            const Rank to = (own_ + distance) % ranks_;
            if (bench_.options.verify) {
                fill(payload_.bytes(), serial(own_, to, turn_));
            }
            bench_.worker.send(to, ping, payload_.bytes());
        }
        bench_.wait_until([&] { return arrivals_.at(turn_ % 2) == others_; });
        arrivals_.at(turn_++ % 2) = 0;
    }

private:
    [[nodiscard]] std::uint64_t serial(Rank from, Rank to, std::uint64_t turn) const {
        return (turn * ranks_ + from) * ranks_ + to;
    }

    void take(const Message& message) {
        const std::uint64_t its_turn = received_[message.source().rank]++;
        if (bench_.options.verify) {
            verify(message.data(), payload_.bytes().size(), serial(message.source().rank, own_, its_turn));
        }
        copy_out(message, destination_);
        ++arrivals_.at(its_turn % 2);
    }

    Bench& bench_;
    Rank own_ = bench_.context.rank();
    std::uint32_t ranks_ = bench_.context.size();
    std::uint32_t others_ = std::max(ranks_ - 1, 1U);
    Payload payload_;
    Payload destination_;
    std::vector<std::uint64_t> received_ = std::vector<std::uint64_t>(ranks_);
    std::array<std::uint32_t, 2> arrivals_{};  // a peer may be one turn ahead
    std::uint64_t turn_ = 0;
};

}  // namespace

Result alltoall(Bench& bench, std::size_t size) {
    Exchange exchange{bench, size};
    return bench.measure(size, {"send", repeating([&] { exchange.run_turn(); }), exchange.messages_per_turn(), true});
}

Result idle_lat(Bench& bench, std::size_t size) {
    Exchange exchange{bench, size};
    bench.context.barrier();
    exchange.run_turn();
    return bench.measure(size, {"", repeating([&] { bench.worker.progress(); })});
}

Result ring_lat(Bench& bench, std::size_t size) {
    const Rank own = bench.context.rank();
    const Payload payload{bench.context, bench.options.memory, size};
    const Payload destination{bench.context, bench.options.memory, size};
    std::uint64_t arrived = 0;
    std::uint64_t lap = 0;
    bench.worker.on(ping, [&](const Message& message) {
        if (bench.options.verify) {
            verify(message.data(), size, arrived);
        }
        copy_out(message, destination);
        ++arrived;
    });
    const auto step = [&] {
        bench.wait_until([&] { return own == 0 || arrived > lap; });
        if (bench.options.verify) {
            fill(payload.bytes(), lap);
        }
        bench.worker.send((own + 1) % bench.context.size(), ping, payload.bytes());
        ++lap;
        bench.wait_until([&] { return arrived >= lap; });
    };
    return bench.measure(size, {"send", repeating(std::cref(step)), static_cast<double>(bench.context.size()), true});
}

}  // namespace ferry::perf
