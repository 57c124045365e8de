// What ferry_check runs, and what it keeps of the output. The calls are collective, and all ranks get all findings.
#pragma once

#include <array>

#include "tools/check/launcher.hpp"

namespace ferry::check {

struct Benchmark {
    const char* test;
    const char* size;
    const char* field;  // of ferry_perf's JSON
    double scale;
    const char* heading;
};

inline constexpr std::array benchmarks{Benchmark{"tag_lat", "8", "latency_ns", 1e-3, "send us"},
                                       Benchmark{"put_lat", "8", "latency_ns", 1e-3, "put us"},
                                       Benchmark{"tag_bw", "1M", "bandwidth_gbs", 1, "send GB/s"},
                                       Benchmark{"get_bw", "1M", "bandwidth_gbs", 1, "get GB/s"}};

struct PairResult {
    Pair pair;
    std::string routes{};
    std::string component{};
    std::vector<double> figures{};  // of the benchmarks, up to the first that failed
    std::size_t cases_passed = 0;
    std::string failure{};  // with the output of both ranks; empty if there is none
};

std::vector<Node> find_nodes(const Launcher& launcher);

/// For each node: its system, its devices, and the settings that are not the defaults.
std::vector<std::string> describe_nodes(Launcher& launcher, const std::vector<Node>& nodes, std::uint32_t rank);

/// A pair stops at its first failure.
std::vector<PairResult> check_round(Launcher& launcher, const Round& round, std::uint32_t rank);

}  // namespace ferry::check
