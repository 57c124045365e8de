#include "tools/perf/bench.hpp"

#include "tools/perf/gpu.hpp"

namespace ferry::perf {
namespace {

using namespace std::chrono_literals;

constexpr HandlerId no_op{0};
constexpr HandlerId stop{1};
constexpr HandlerId join_floor{2};
constexpr HandlerId join_round{3};

// Many short rounds, so that each can be compared with a floor measured just before and after it.
constexpr std::uint64_t most_rounds = 25;
constexpr Clock::duration round_time = 4ms;

// Takes the component and protocol from the operation's counter that grew most.
void describe_path(Result& result, std::string_view operation, const std::vector<Counter>& before,
                   const std::vector<Counter>& after, double transfers) {
    std::pair<std::uint64_t, std::uint64_t> most{};
    result.component = result.protocol = "none";
    for (Counter grown : after) {
        for (const Counter& old : before) {
            if (std::tie(old.component, old.device, old.operation, old.protocol) ==
                std::tie(grown.component, grown.device, grown.operation, grown.protocol)) {
                grown.count -= old.count;
                grown.bytes -= old.bytes;
                grown.staged_bytes -= old.staged_bytes;
            }
        }
        // A protocol's puts and gets have their own counters. Device staging is also in the protocol's, so skip it.
        const bool serves = (operation == "tag-send" || operation == "long-send") &&
                            (grown.operation == "put" || grown.operation == "get") && grown.protocol != "staged";
        if (grown.operation == operation || serves) {
            result.staged_bytes += static_cast<double>(grown.staged_bytes) / transfers;
        }
        if (grown.operation == operation && std::pair{grown.bytes, grown.count} > most) {
            most = {grown.bytes, grown.count};
            result.component = grown.component;
            result.protocol = grown.protocol;
        }
    }
}

}  // namespace

double median(std::vector<double> values) {
    std::ranges::sort(values);
    return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

Bench::Bench(const Options& given)
    : options{given},
      context{{.settings = given.parameters, .tune_files = given.tune_files}},
      worker{context},
      peer{context.size() > 1 ? 1U : 0U},
      other{context.rank() == 0 ? peer : 0},
      floor{context} {
    if (options.memory == "cuda") {
        gpu::start(context.rank());
    }
    worker.on(no_op, [](const Message&) {});
    worker.on(stop, [this](const Message&) { stopped_ = true; });
    worker.on(join_floor, [this](const Message&) { floor_wanted_ = true; });
    worker.on(join_round, [this](const Message& message) { round_wanted_ = message.as<std::uint64_t>(); });
}

void Bench::send_deferred() {
    if (const std::optional<DeferredSend> deferred = std::exchange(deferred_, std::nullopt)) {
        worker.send(deferred->to, deferred->id, deferred->data);
    }
}

void Bench::synchronize() { worker.wait(worker.request(peer, no_op)); }

Result Bench::measure(std::size_t size, const Trial& trial) {
    context.barrier();
    Result result;
    if (context.rank() == 0 || trial.on_all_ranks) {
        result = lead(size, trial);
    }
    if (!trial.on_all_ranks && context.rank() == 0 && peer != 0) {
        worker.send(peer, stop);
    }
    if (!trial.on_all_ranks && context.rank() == 1) {
        follow(trial);
    }
    context.barrier();
    return result;
}

void Bench::follow(const Trial& trial) {
    worker.connect(0);
    while (!std::exchange(stopped_, false)) {
        wait_until([this] { return stopped_ || floor_wanted_ || round_wanted_ != 0; });
        if (round_wanted_ != 0) {
            trial.partner(std::exchange(round_wanted_, 0));
        }
        if (std::exchange(floor_wanted_, false)) {
            // The reply to the request must have been sent before this rank stops progressing.
            worker.wait(worker.flush());
            floor.lines->follow();
        }
    }
}

Clock::duration Bench::run_round(const Trial& trial, std::uint64_t iterations) {
    if (trial.partner && peer != 0) {
        worker.wait(worker.request(peer, join_round, bytes_of(iterations)));
    }
    return trial.round(iterations);
}

std::optional<double> Bench::measure_floor() {
    if (!floor.lines) {
        return std::nullopt;
    }
    worker.wait(worker.request(peer, join_floor));
    return floor.lines->lead();
}

// This also warms up.
std::uint64_t Bench::choose_iterations(const Trial& trial) {
    run_round(trial, 1);
    if (options.iterations != 0) {
        run_round(trial, std::clamp<std::uint64_t>(options.iterations / 10, 1, 10000));
        return options.iterations;
    }
    for (std::uint64_t count = 1;; count *= 2) {
        Clock::duration taken = timed([&] { run_round(trial, count); });
        taken = trial.on_all_ranks ? context.exchange(taken).front() : taken;
        if (taken >= round_time / 2 && (count >= 64 || taken >= 4 * round_time)) {
            return count * (taken > 25 * round_time ? 3 : most_rounds);
        }
    }
}

Result Bench::lead(std::size_t size, const Trial& trial) {
    Result result;
    result.size = size;
    result.iterations = choose_iterations(trial);
    const std::uint64_t rounds =
        std::min(most_rounds, options.iterations != 0 ? result.iterations / 100 + 1 : result.iterations);
    const std::vector<Counter> before = worker.counters();

    std::vector<double> times;
    std::vector<double> floors;
    std::vector<double> ratios;
    std::optional<double> latest_floor = trial.on_all_ranks ? std::nullopt : measure_floor();
    for (std::uint64_t round = 0; round < rounds; ++round) {
        const std::uint64_t count = (result.iterations + round) / rounds;
        const std::chrono::duration<double, std::nano> taken = run_round(trial, count);
        times.push_back(std::max(taken.count(), 1.0) / (static_cast<double>(count) * trial.transfers_per_iteration));
        if (const std::optional<double> earlier = latest_floor) {
            latest_floor = measure_floor();
            floors.push_back((*earlier + latest_floor.value_or(0)) / 2);
            ratios.push_back(times.back() / floors.back());
        }
    }
    result.nanoseconds = median(times);
    if (latest_floor) {
        result.floor_ns = median(floors);
        result.floors = median(ratios);
    }
    const double senders =
        trial.on_all_ranks ? context.size() : std::min<double>(context.size(), trial.transfers_per_iteration);
    describe_path(result, trial.operation, before, worker.counters(),
                  static_cast<double>(result.iterations) * trial.transfers_per_iteration / senders);
    return result;
}

}  // namespace ferry::perf
