// ferry_perf measures latency and bandwidth through the public API. For each size it runs one test from the table in
// tests.hpp. The test sets up its buffers and handlers, and passes a Trial to Bench::measure(), which times it in
// rounds (bench.cpp). Rank 0 prints the Result.
#include <cstdio>

#include "tools/perf/tests.hpp"

int main(int argc, char** argv) {
    using namespace ferry::perf;
    try {
        const auto parsed = parse_options(argc, argv);
        if (const int* status = std::get_if<int>(&parsed)) {
            return *status;
        }
        const auto& options = std::get<Options>(parsed);
        Bench bench{options};
        if (options.test->run == nullptr) {
            if (const std::vector<Work> works = traffic(bench); bench.context.rank() == 0) {
                print(options, works);
            }
            return 0;
        }
        for (const std::size_t& size : options.sizes) {
            const Result result = options.test->run(bench, size);
            if (bench.context.rank() != 0) {
                continue;
            }
            if (&size == options.sizes.data()) {
                print_heading(options);
            }
            print(options, result);
        }
        return 0;
    } catch (const std::exception& problem) {
        std::fprintf(stderr, "ferry_perf: %s\n", problem.what());
        return 1;
    }
}
