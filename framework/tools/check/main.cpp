// ferry_check tries ferry on a site's own hardware, and writes one report.
//
// It pairs the ranks of its job (pairs.cpp). Each pair runs ferry_info, ferry_perf and ferry_conformance (survey.cpp)
// as jobs of their own (launcher.cpp). ferry_check itself talks only through the site's launcher.
#include <cstdio>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <fmt/core.h>

#include "support/installation.hpp"
#include "tools/check/report.hpp"

namespace ferry::check {
namespace {

constexpr int failure_status = 1;
constexpr int usage_status = 2;

void tell(std::string_view text) { std::fputs(fmt::format("ferry_check: {}\n", text).c_str(), stderr); }

int check(std::chrono::seconds timeout) {
    const auto site = bootstrap::join_job(nullptr);
    const std::uint32_t rank = site->job().rank;
    if (site->job().size < 2) {
        tell(
            "start it with a launcher, with two ranks on each node: srun --ntasks-per-node 2, mpirun or ferry_run -n "
            "2");
        return usage_status;
    }
    Launcher launcher{*site, timeout};
    Findings findings;
    findings.nodes = find_nodes(launcher);
    findings.descriptions = describe_nodes(launcher, findings.nodes, rank);
    for (const Round& round : plan_rounds(findings.nodes)) {
        if (rank == 0) {
            tell(round.front().shares_node ? "checking within nodes" : "checking between nodes");
        }
        std::ranges::move(check_round(launcher, round, rank), std::back_inserter(findings.results));
    }
    const bool is_unwritten =
        rank == 0 && (std::fputs(write_report(findings).c_str(), stdout) < 0 || std::fflush(stdout) != 0);
    if (is_unwritten) {
        tell("cannot write the report: " + kit::errno_text(errno));
    }
    // A launcher ends the job when a rank fails, so none may leave before the report is out.
    static_cast<void>(launcher.gather(""));
    return rank == 0 && (is_unwritten || findings.failures() != 0) ? failure_status : 0;
}

int parse_and_check(int argc, char** argv) {
    CLI::App app{"Checks ferry between the ranks that a launcher has started, and prints a report.", "ferry_check"};
    app.set_version_flag("--version", fmt::format("ferry v{}", support::version()), "Print the version and exit");
    // Slurm ends a job whose ranks enter a fence 300 s apart.
    int timeout = 240;
    app.add_option("--timeout", timeout, "Fail a pair that makes no progress for this time; the default is 240")
        ->type_name("SECONDS")
        ->check(CLI::Range(1, 86400).description(""));
    try {
        app.parse(argc, argv);
    } catch (const CLI::Success& request) {
        return app.exit(request);
    } catch (const CLI::ParseError& problem) {
        tell(fmt::format("{}; see ferry_check --help", problem.what()));
        return usage_status;
    }
    return check(std::chrono::seconds{timeout});
}

}  // namespace
}  // namespace ferry::check

int main(int argc, char** argv) {
    try {
        return ferry::check::parse_and_check(argc, argv);
    } catch (const std::exception& problem) {
        ferry::check::tell(problem.what());
        return ferry::check::failure_status;
    }
}
