// ferry_info is ferry's ompi_info. It loads the plugins as a context would, and fills a Report (report.hpp) with what
// the options ask for: inventory.cpp, capabilities.cpp, routes.cpp and doctor.cpp each add a part. One of the
// print_*.cpp files then prints it.
#include <algorithm>
#include <cstdio>

#include "tools/info/environment.hpp"
#include "tools/info/report.hpp"

namespace ferry::info {
namespace {

void flush_output() {
    if (std::fflush(stdout) != 0) {
        kit::throw_errno("cannot write the output");
    }
}

int show(const Options& options) {
    if (!options.environment.empty()) {
        print_environment(options.environment);
        flush_output();
        return 0;
    }
    Report report;
    // First, so that the job's warnings are logged once and not by every rank.
    if (options.routes) {
        std::optional<std::vector<RouteRow>> routes = survey_routes(options.inputs);
        if (!routes) {
            return 0;
        }
        report.routes = std::move(*routes);
    }
    support::Log log;
    const base::Plugins plugins{options.inputs, log};
    add_facts(report, options, plugins.installation());
    add_groups(report, options, plugins);
    if (options.capabilities) {
        report.capabilities = survey_capabilities(plugins);
    }
    if (options.doctor) {
        report.findings = examine_host(plugins);
    }

    constexpr std::array printers{print_pretty, print_parsable, print_json};
    printers.at(static_cast<std::size_t>(options.format))(report);
    flush_output();
    const bool unreachable = std::ranges::count(report.routes, "", &RouteRow::component) != 0;
    if (unreachable) {
        fmt::print(stderr, "ferry_info: some ranks cannot reach each other\n");
    }
    return unreachable || std::ranges::count(report.findings, Finding::Grade::problem, &Finding::grade) != 0 ? 1 : 0;
}

}  // namespace
}  // namespace ferry::info

int main(int argc, char** argv) {
    using namespace ferry::info;
    try {
        const auto parsed = parse_options(argc, argv);
        return std::holds_alternative<int>(parsed) ? std::get<int>(parsed) : show(std::get<Options>(parsed));
    } catch (const std::exception& problem) {
        std::fprintf(stderr, "ferry_info: %s\n", problem.what());
        return 1;
    }
}
