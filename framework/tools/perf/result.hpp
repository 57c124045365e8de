#pragma once

#include <optional>

#include "tools/perf/options.hpp"
#include "tools/perf/traffic.hpp"

namespace ferry::perf {

/// One size of one test. Times are medians over the rounds.
struct Result {
    std::size_t size = 0;
    std::uint64_t iterations = 0;
    std::string component;
    std::string protocol;
    double staged_bytes = 0;
    double nanoseconds = 0;  // per transfer
    std::optional<double> floor_ns;
    std::optional<double> floors;  // the median of each round's time divided by its floor
};

void print_heading(const Options& options);
void print(const Options& options, const Result& result);
void print(const Options& options, const std::vector<Work>& works);

}  // namespace ferry::perf
