#include "tools/check/report.hpp"

#include <algorithm>

#include <fmt/chrono.h>
#include <fmt/format.h>

#include "support/installation.hpp"

namespace ferry::check {
namespace {

/// Texts under headings. A text that several subjects share has them all in its heading.
class Sections {
public:
    void add(const std::string& subject, const std::string& text) {
        if (text.empty()) {
            return;
        }
        const auto [place, is_new] = places_.try_emplace(text, sections_.size());
        if (is_new) {
            sections_.push_back({{}, text});
        }
        sections_[place->second].subjects.push_back(subject);
    }

    [[nodiscard]] std::string write(std::string_view title) const {
        std::string all;
        for (const Section& section : sections_) {
            all += fmt::format("\n== {} {}\n{}", title, fmt::join(section.subjects, ", "), section.text);
        }
        return all;
    }

private:
    struct Section {
        std::vector<std::string> subjects;
        std::string text;
    };
    std::vector<Section> sections_;
    std::map<std::string, std::size_t> places_;
};

std::string table_row(const std::string& pair, std::size_t width, std::string_view component, std::string_view verdict,
                      std::string_view cases, const std::vector<std::string>& figures) {
    return fmt::format("{:{}}  {:9}  {:6}  {:>5}{:>11}\n", pair, width, component, verdict, cases,
                       fmt::join(figures, ""));
}

std::string write_table(const std::vector<PairResult>& results, const std::vector<std::string>& names) {
    const std::size_t width = std::ranges::max(names, {}, &std::string::size).size();
    std::vector<std::string> cells(benchmarks.size());
    std::ranges::transform(benchmarks, cells.begin(), &Benchmark::heading);
    std::string table = table_row("pair", width, "component", "result", "cases", cells);
    for (std::size_t row = 0; const PairResult& result : results) {
        for (std::size_t column = 0; column < cells.size(); ++column) {
            cells[column] = column < result.figures.size() ? fmt::format("{:.2f}", result.figures[column]) : "-";
        }
        table += table_row(names[row++], width, result.component.empty() ? "-" : result.component,
                           result.failure.empty() ? "passed" : "FAILED", std::to_string(result.cases_passed), cells);
    }
    return table + "Times are for 8 bytes, and bandwidths for 1 MiB.\n";
}

}  // namespace

std::size_t Findings::failures() const {
    return static_cast<std::size_t>(
        std::ranges::count_if(results, [](const PairResult& result) { return !result.failure.empty(); }));
}

std::string write_report(const Findings& findings) {
    Sections nodes;
    std::map<std::uint32_t, std::string> rank_names;
    for (std::size_t index = 0; const Node& node : findings.nodes) {
        nodes.add(node.name, findings.descriptions[index++]);
        for (const std::uint32_t rank : node.ranks) {
            rank_names[rank] = fmt::format("{}:{}", node.name, rank);
        }
    }
    Sections failures;
    Sections routes;
    std::vector<std::string> names;
    for (const PairResult& result : findings.results) {
        names.push_back(fmt::format("{} and {}", rank_names[result.pair.first], rank_names[result.pair.second]));
        failures.add(names.back(), result.failure);
        routes.add(names.back(), result.routes);
    }
    return fmt::format(
        "ferry_check of ferry v{}, {:%F %R} UTC\nnodes: {}, ranks: {}, pairs: {}, failed: {}\n\n{}{}{}{}",
        support::version(), fmt::gmtime(std::time(nullptr)), findings.nodes.size(), rank_names.size(),
        findings.results.size(), findings.failures(), write_table(findings.results, names),
        failures.write("Failure of"), routes.write("Routes of"), nodes.write("Node"));
}

}  // namespace ferry::check
