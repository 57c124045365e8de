#include "tools/perf/result.hpp"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "tools/perf/tests.hpp"

namespace ferry::perf {
namespace {

bool is_latency(const Options& options) {
    const Test& test = *options.test;
    return test.name.ends_with("_lat") || test.run == barrier || test.run == broadcast || test.run == allreduce;
}

double rounded(double number) { return std::stod(fmt::format("{:.5g}", number)); }

std::string json_of(const Options& options, const Result& result) {
    nlohmann::ordered_json json{{"test", options.test->name},      {"size", result.size},
                                {"memory", options.memory},        {"verified", options.verify},
                                {"iterations", result.iterations}, {"component", result.component},
                                {"protocol", result.protocol}};
    if (is_latency(options)) {
        json["latency_ns"] = rounded(result.nanoseconds);
    }
    json["rate_mps"] = rounded(1e3 / result.nanoseconds);
    json["bandwidth_gbs"] = rounded(static_cast<double>(result.size) / result.nanoseconds);
    if (result.floor_ns) {
        json["floor_ns"] = rounded(*result.floor_ns);
    }
    if (result.floors && is_latency(options)) {
        json["latency_floors"] = rounded(*result.floors);
    }
    json["staged_bytes"] = std::llround(result.staged_bytes);
    return json.dump();
}

std::string row_of(const Options& options, const Result& result) {
    const auto optional = [](std::optional<double> number, int digits) {
        return number ? fmt::format("{:.{}f}", *number, digits) : "-";
    };
    const std::string figures = is_latency(options)
                                    ? fmt::format("{:>14.1f}{:>10}{:>10}", result.nanoseconds,
                                                  optional(result.floor_ns, 1), optional(result.floors, 2))
                                    : fmt::format("{:>14.3f}{:>20.3f}", 1e3 / result.nanoseconds,
                                                  static_cast<double>(result.size) / result.nanoseconds);
    return fmt::format("{:>10}{}  {} {}{}", result.size, figures, result.component, result.protocol,
                       options.verify ? ", verified" : "");
}

}  // namespace

void print_heading(const Options& options) {
    if (!options.json) {
        fmt::print("{}: {}; memory: {}\n{:>10}{}  path\n", options.test->name, options.test->summary,
                   options.memory == "heap"   ? "malloc"
                   : options.memory == "cuda" ? "CUDA device"
                                              : "ferry's heap",
                   "bytes",
                   is_latency(options) ? "  latency (ns)     floor    floors" : "    rate (M/s)    bandwidth (GB/s)");
    }
}

void print(const Options& options, const Result& result) {
    fmt::print("{}\n", options.json ? json_of(options, result) : row_of(options, result));
    std::fflush(stdout);
}

void print(const Options& options, const std::vector<Work>& works) {
    if (!options.json) {
        fmt::print("{}: {}\n{:<18}{:>10}{:>14}{:>10}\n", options.test->name, options.test->summary, "work", "bytes",
                   "time (ns)", "floor");
    }
    for (const Work& work : works) {
        std::vector<double> times;
        std::vector<double> floors;
        for (const auto [nanoseconds, floor] : work.samples) {
            times.push_back(rounded(nanoseconds));
            floors.push_back(rounded(floor));
        }
        const nlohmann::ordered_json json{
            {"test", options.test->name}, {"work", work.name},        {"size", work.size}, {"memory", options.memory},
            {"verified", true},           {"time_ns", median(times)}, {"times_ns", times}, {"floors_ns", floors}};
        fmt::print("{}\n", options.json ? json.dump()
                                        : fmt::format("{:<18}{:>10}{:>14.1f}{:>10.1f}", work.name, work.size,
                                                      median(times), median(floors)));
    }
}

}  // namespace ferry::perf
