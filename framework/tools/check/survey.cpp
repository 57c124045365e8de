#include "tools/check/survey.hpp"

#include <sys/utsname.h>

#include <algorithm>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "support/host.hpp"
#include "support/packing.hpp"
#include "support/text.hpp"

namespace ferry::check {
namespace {

constexpr std::size_t longest_quotation = 6000;

std::string last_lines(const std::string& output) {
    return output.size() <= longest_quotation ? output
                                              : output.substr(output.find('\n', output.size() - longest_quotation) + 1);
}

// In ferry_info's records, a parameter's source follows its value.
std::string changed_settings(const std::string& records) {
    std::string settings;
    std::string value;
    for (const std::string& record : support::split(records, "\n")) {
        if (const std::size_t start = record.find(":param:"); start != std::string::npos) {
            const std::size_t name = start + std::string_view{":param:"}.size();
            const std::size_t end = record.find(':', name);
            const std::string rest = record.substr(end + 1);
            const std::string text = rest.substr(rest.find(':') + 1);
            if (rest.starts_with("value:")) {
                value = text;
            } else if (rest.starts_with("source:") && text != "default") {
                settings += fmt::format("{} = {} ({})\n", record.substr(name, end - name), value, text);
            }
        }
    }
    for (char** entry = environ; *entry != nullptr; ++entry) {
        if (std::string_view{*entry}.starts_with("FI_")) {
            settings += fmt::format("{}\n", *entry);
        }
    }
    return settings.empty() ? "none\n" : settings;
}

std::string describe_node(Launcher& launcher) {
    utsname system{};
    uname(&system);
    std::string text = fmt::format("{} {} on {}\n", system.sysname, system.release, system.machine);
    for (const char* option : {"--config", "--doctor", "--capabilities"}) {
        const Outcome outcome = launcher.run_alone({{"ferry_info", option}});
        text += fmt::format("\nferry_info {}{}{}:\n{}", option, outcome.failure.empty() ? "" : " ", outcome.failure,
                            outcome.output);
    }
    return text + "\nSettings:\n" +
           changed_settings(launcher.run_alone({{"ferry_info", "--all", "--parsable"}}).output);
}

// Runs the steps of a round, in each pair that has not failed yet.
class Steps {
public:
    Steps(Launcher& launcher, const Round& round, std::uint32_t rank) : launcher_{launcher}, rank_{rank} {
        for (const Pair& pair : round) {
            results.push_back({pair});
        }
    }

    [[nodiscard]] const PairResult* mine() const {
        const auto found = std::ranges::find_if(results, [&](const PairResult& result) {
            return result.failure.empty() && (result.pair.first == rank_ || result.pair.second == rank_);
        });
        return found != results.end() ? &*found : nullptr;
    }

    /// `read` takes each result that had not failed before, and the output of its first rank.
    template <class Read>
    void run(const Command& command, Read read) {
        const PairResult* own = mine();
        const Outcome outcome = launcher_.run(own != nullptr ? std::optional{own->pair} : std::nullopt, command);
        support::Packer packer;
        packer.text(outcome.failure);
        packer.text(outcome.output.size() > 4 * longest_quotation ? last_lines(outcome.output) : outcome.output);
        const std::vector<std::string> all = launcher_.gather(packer.bytes());
        for (PairResult& result : results) {
            if (result.failure.empty()) {
                const Outcome first = unpack(all[result.pair.first]);
                const Outcome second = unpack(all[result.pair.second]);
                if (!first.failure.empty() || !second.failure.empty()) {
                    result.failure =
                        quote(command, result.pair.first, first) + quote(command, result.pair.second, second);
                }
                read(result, first.output);
            }
        }
    }

    std::vector<PairResult> results;

private:
    static Outcome unpack(const std::string& bytes) {
        support::Unpacker unpacker{bytes};
        const std::string failure{unpacker.text()};
        return {std::string{unpacker.text()}, failure};
    }

    static std::string quote(const Command& command, std::uint32_t rank, const Outcome& outcome) {
        std::string text = fmt::format("In rank {}, {} {}:\n", rank, fmt::join(command.words, " "),
                                       outcome.failure.empty() ? "succeeded" : outcome.failure);
        for (const std::string& line : support::split(last_lines(outcome.output), "\n")) {
            if (!line.starts_with("PASS ")) {
                text += fmt::format("    {}\n", line);
            }
        }
        return text;
    }

    Launcher& launcher_;
    std::uint32_t rank_;
};

}  // namespace

std::vector<Node> find_nodes(const Launcher& launcher) {
    const std::vector<std::string> all =
        launcher.gather(fmt::format("{} {}", support::host_name(), support::node_id()));
    std::vector<Node> nodes;
    std::map<std::string, std::size_t> places;
    for (std::uint32_t rank = 0; rank < all.size(); ++rank) {
        const auto [place, is_new] = places.try_emplace(all[rank], nodes.size());
        if (is_new) {
            nodes.push_back({all[rank].substr(0, all[rank].rfind(' ')), {}});
        }
        nodes[place->second].ranks.push_back(rank);
    }
    return nodes;
}

std::vector<std::string> describe_nodes(Launcher& launcher, const std::vector<Node>& nodes, std::uint32_t rank) {
    const bool is_first = std::ranges::any_of(nodes, [&](const Node& node) { return node.ranks.front() == rank; });
    const std::vector<std::string> all = launcher.gather(is_first ? describe_node(launcher) : "");
    std::vector<std::string> descriptions(nodes.size());
    std::ranges::transform(nodes, descriptions.begin(), [&](const Node& node) { return all[node.ranks.front()]; });
    return descriptions;
}

std::vector<PairResult> check_round(Launcher& launcher, const Round& round, std::uint32_t rank) {
    Steps steps{launcher, round, rank};
    steps.run({{"ferry_info", "--routes"}},
              [](PairResult& result, const std::string& output) { result.routes = output; });
    for (const Benchmark& benchmark : benchmarks) {
        steps.run({{"ferry_perf", benchmark.test, "--size", benchmark.size, "--json"}}, [&](PairResult& result,
                                                                                            const std::string& output) {
            for (const std::string& line : support::split(output, "\n")) {
                if (const auto row = nlohmann::json::parse(line, nullptr, false); row.is_object()) {
                    result.figures.push_back(row.value(benchmark.field, 0.0) * benchmark.scale);
                    result.component = result.component.empty() ? row.value("component", "") : result.component;
                }
            }
        });
    }
    const PairResult* own = steps.mine();
    steps.run({{"ferry_conformance", "--abort"},
               {{"FERRY_TEST_COMPONENT", own != nullptr ? own->component : ""}, {"FERRY_TEST_ANY_DEVICE", "1"}}},
              [](PairResult& result, const std::string& output) {
                  for (const std::string& line : support::split(output, "\n")) {
                      result.cases_passed += line.starts_with("PASS ") ? 1U : 0U;
                  }
              });
    return steps.results;
}

}  // namespace ferry::check
