#include "tools/run/options.hpp"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "mca/parameter_file.hpp"
#include "support/installation.hpp"
#include "support/text.hpp"
#include "tools/run/report.hpp"

namespace ferry::run {
namespace {

constexpr std::uint32_t most_ranks = 65536;
constexpr double longest_timeout = 1e9;

// CLI11's own conversion reads 010 as 8, and lets nan through a range.
template <class Number>
Number positive_number(const std::string& text, Number most) {
    if (const Number number = support::parse_whole<Number>(text).value_or(0); number > 0 && number <= most) {
        return number;
    }
    throw CLI::ValidationError{fmt::format("'{}' is not a {}number above 0 and at most {}", text,
                                           std::is_integral_v<Number> ? "whole " : "", most)};
}

void declare(CLI::App& app, Options& options) {
    app.set_version_flag("--version", fmt::format("ferry v{}", support::version()), "Print the version and exit");
    app.add_option("-n", "How many ranks to start")->type_name("N")->required()->each([&](const std::string& text) {
        options.ranks = positive_number(text, most_ranks);
    });
    app.add_option("--mca", "Set an MCA parameter in every rank")->type_name("NAME VALUE")->type_size(2)->take_all();
    app.add_option("--tune", "Read MCA parameters from a file")->type_name("FILE")->take_all();
    app.add_option("--bind-to", "Bind each rank to a core, or to none; the default is core if there are enough cores")
        ->type_name("core|none")
        ->each([&](const std::string& text) {
            if (text != "core" && text != "none") {
                throw CLI::ValidationError{fmt::format("'{}' is neither core nor none", text)};
            }
            options.bind_to = text == "core" ? BindTo::core : BindTo::none;
        });
    app.add_option("--timeout", "End the job, with status 1, after this time")
        ->type_name("SECONDS")
        ->each([&](const std::string& text) { options.timeout = positive_number(text, longest_timeout); });
    app.add_flag("--keep-going", options.keep_going, "Let the other ranks continue when one fails");
    app.prefix_command();
}

void collect(const CLI::App& app, Options& options) {
    const std::vector<std::string>& words = app.get_option("--mca")->results();
    for (std::size_t at = 0; at + 1 < words.size(); at += 2) {
        if (!mca::is_parameter_name(words[at]) || words[at].starts_with('-')) {
            throw CLI::ValidationError{"--mca", fmt::format("'{}' is not a name; write --mca NAME VALUE", words[at])};
        }
        options.settings.emplace_back(words[at], words[at + 1]);
    }
    options.tune_files = app.get_option("--tune")->results();

    // CLI11 leaves unknown options at the front of the command.
    std::vector<std::string>& command = options.command = app.remaining();
    if (!command.empty() && command.front() == "--") {
        command.erase(command.begin());
    } else if (!command.empty() && command.front().starts_with('-')) {
        throw CLI::ValidationError{"unknown option " + command.front()};
    }
    if (command.empty()) {
        throw CLI::RequiredError{"PROGRAM"};
    }
}

class Help final : public CLI::Formatter {
public:
    std::string make_usage(const CLI::App*, std::string name) const override {
        return "Usage: " + name + " -n N [OPTION]... PROGRAM [ARG]...\n";
    }
};

}  // namespace

std::variant<Options, int> parse_options(int argc, char** argv) {
    Options options;
    CLI::App app{"Starts N ranks of PROGRAM on this node, with FERRY_RANK and FERRY_SIZE set.", "ferry_run"};
    app.formatter(std::make_shared<Help>());
    declare(app, options);
    try {
        if (argc > 1 && argv[1] == std::string_view{"-np"}) {
            throw CLI::ValidationError{"write -n, not -np"};
        }
        app.parse(argc, argv);
        collect(app, options);
    } catch (const CLI::Success& request) {
        return app.exit(request);
    } catch (const CLI::ParseError& problem) {
        report(fmt::format("{}; see ferry_run --help", problem.what()));
        return usage_status;
    }
    return options;
}

}  // namespace ferry::run
