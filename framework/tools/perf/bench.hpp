#pragma once

#include "tools/perf/floor.hpp"
#include "tools/perf/payload.hpp"
#include "tools/perf/result.hpp"

namespace ferry::perf {

/// The harness of all tests. Rank 0 initiates and rank 1 responds; a single rank does both.
class Bench {
public:
    /// Runs that many iterations, and returns the measured time.
    using Round = std::function<Clock::duration(std::uint64_t iterations)>;

    struct Trial {
        std::string_view operation;  // selects the counters that name the path; empty for none
        Round round;
        double transfers_per_iteration = 1;
        bool on_all_ranks = false;
        std::function<void(std::uint64_t iterations)> partner{};  // rank 1's part of a round, if handlers cannot do it
    };

    /// Tests number their own handlers from here.
    static constexpr std::uint32_t first_free_handler = 8;

    explicit Bench(const Options& given);

    /// Collective.
    Result measure(std::size_t size, const Trial& trial);

    /// Sends from a handler. If there is no room, the next wait sends it; `data` must stay valid until then.
    void answer(Peer to, HandlerId id, Bytes data) {
        if (worker.try_send(to, id, data) == Post::retry) [[unlikely]] {
            deferred_ = {to, id, data};
        }
    }

    template <class Condition>
    void wait_until(Condition condition) {
        while (!condition()) {
            if (deferred_) [[unlikely]] {
                send_deferred();
            } else {
                worker.wait_any();
            }
        }
    }

    /// Returns when the peer has handled all that was sent to it.
    void synchronize();

    const Options& options;
    Context context;
    Worker worker;
    const Rank peer;
    const Rank other;  // for ranks 0 and 1, each other
    Floor floor;

private:
    struct DeferredSend {
        Peer to;
        HandlerId id;
        Bytes data;
    };

    void send_deferred();
    void follow(const Trial& trial);
    Clock::duration run_round(const Trial& trial, std::uint64_t iterations);
    Result lead(std::size_t size, const Trial& trial);
    std::uint64_t choose_iterations(const Trial& trial);
    std::optional<double> measure_floor();

    std::optional<DeferredSend> deferred_;
    bool stopped_ = false;
    bool floor_wanted_ = false;
    std::uint64_t round_wanted_ = 0;
};

double median(std::vector<double> values);

/// The time that `body` takes.
template <class Body>
Clock::duration timed(Body body) {
    const Clock::time_point start = Clock::now();
    body();
    return Clock::now() - start;
}

template <class Step>
Bench::Round repeating(Step step) {
    return [step](std::uint64_t iterations) {
        return timed([&] {
            for (std::uint64_t done = 0; done < iterations; ++done) {
                step();
            }
        });
    };
}

}  // namespace ferry::perf
