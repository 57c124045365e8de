#include "tools/perf/options.hpp"

#include <charconv>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <fmt/core.h>

#include "tools/perf/tests.hpp"

namespace ferry::perf {
namespace {

constexpr std::size_t largest_swept = std::size_t{4} << 20U;

std::uint64_t parse_count(const char* option, const std::string& text) {
    double number = -1;
    const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), number);
    const std::string suffix = CLI::detail::to_lower(text.substr(static_cast<std::size_t>(end - text.data())));
    const std::size_t power = suffix.empty() ? 0 : std::string_view{"bkmg"}.find(suffix.front());
    const bool known =
        power < 4 && (suffix.size() < 2 || (power != 0 && (suffix.substr(1) == "b" || suffix.substr(1) == "ib")));
    number = known ? std::ldexp(number, static_cast<int>(10 * power)) : -1;
    if (problem != std::errc{} || number < 0 || number > 0x1p48 || number != std::floor(number)) {
        throw CLI::ValidationError{option, fmt::format("'{}' is not a whole number, such as 8, 4k or 1M", text)};
    }
    return static_cast<std::uint64_t>(number);
}

void choose_sizes(Options& options, const std::vector<std::string>& given) {
    const Test& test = *options.test;
    for (const std::string& text : given) {
        const std::size_t size = options.sizes.emplace_back(parse_count("--size", text));
        if (test.sizes == Sizes::word && size != 4 && size != 8) {
            throw CLI::ValidationError{"--size", fmt::format("{} takes 4 or 8 bytes", test.name)};
        }
        if (test.sizes == Sizes::message && size > max_message) {
            throw CLI::ValidationError{"--size", fmt::format("an active message has at most {} bytes", max_message)};
        }
    }
    if (given.empty() && test.run == nullptr) {
        options.sizes = traffic_sizes();
        return;
    }
    const std::size_t largest = test.sizes == Sizes::any ? largest_swept : max_message;
    for (std::size_t size = 8; given.empty() && size <= (test.sizes == Sizes::word ? 8 : largest); size *= 2) {
        options.sizes.push_back(size);
    }
}

}  // namespace

std::variant<Options, int> parse_options(int argc, char** argv) {
    Options options;
    std::string name;
    std::vector<std::string> names;
    std::string listing = "Tests:";
    for (const Test& test : tests) {
        names.emplace_back(test.name);
        listing += fmt::format("\n  {:<14}{}", test.name, test.summary);
    }
    CLI::App app{"Measures ferry between ranks 0 and 1, or within one rank. Start it with any launcher.", "ferry_perf"};
    app.footer(listing);
    app.set_version_flag("--version", fmt::format("ferry v{}", ferry_version()), "Print the version and exit");
    app.add_option("TEST", name, "One of the tests below")
        ->type_name("")
        ->required()
        ->check(CLI::IsMember(names).description(""));
    app.add_option("--size", "Bytes per transfer; the default is a sweep")
        ->type_name("BYTES[,BYTES]...")
        ->delimiter(',')
        ->take_all();
    app.add_option("--iterations", "Timed transfers per size; the default is chosen by time")
        ->type_name("N")
        ->each([&](const std::string& text) {
            options.iterations = parse_count("--iterations", text);
            if (options.iterations == 0) {
                throw CLI::ValidationError{"there must be at least one"};
            }
        });
    app.add_option("--queued", "For the tag tests: the number of unmatched receives and messages kept in each queue")
        ->type_name("N")
        ->each([&](const std::string& text) { options.queued = parse_count("--queued", text); });
    app.add_option("--memory", options.memory,
                   "The buffers' memory: heap (malloc, the default), ferry (the registered heap) or cuda (a GPU)")
        ->type_name("heap|ferry|cuda")
        ->check(CLI::IsMember({"heap", "ferry", "cuda"}).description(""));
    app.add_flag("--verify", options.verify, "Check every byte of every transfer");
    CLI::Option* const rewrite =
        app.add_flag("--rewrite")->description("For the tag tests: write each source, but do not read what arrives");
    const CLI::Option* const untouched = app.add_flag("--untouched")
                                             ->description("For the tag tests: neither write the buffers nor read them")
                                             ->excludes(rewrite);
    app.add_flag("--json", options.json, "One JSON object per size and line");
    app.add_option("--mca", "Set an MCA parameter")->type_name("NAME VALUE")->type_size(2)->take_all();
    app.add_option("--tune", "Read MCA parameters from a file")->type_name("FILE")->take_all();
    try {
        app.parse(argc, argv);
        options.test = &*std::ranges::find(tests, name, &Test::name);
        constexpr std::array<decltype(Test::run), 4> host_only{nullptr, broadcast, allreduce, serialize_bw};
        if (options.memory == "cuda" &&
            (options.test->sizes != Sizes::any || std::ranges::count(host_only, options.test->run) != 0)) {
            throw CLI::ValidationError{"--memory", "only puts, gets, tagged messages and Longs take device memory"};
        }
        if ((*rewrite && options.memory == "cuda") || ((*rewrite || *untouched) && !name.starts_with("tag_"))) {
            throw CLI::ValidationError{*rewrite ? "--rewrite" : "--untouched",
                                       "only the tag tests take it, on the host's memory"};
        }
        if (options.queued != 0 && !name.starts_with("tag_")) {
            throw CLI::ValidationError{"--queued", "only the tag tests take it"};
        }
        options.use = *rewrite                                 ? Use::written
                      : *untouched || options.memory == "cuda" ? Use::untouched
                                                               : Use::written_and_read;
        if (options.test->run == serialize_bw) {
            options.memory = "ferry";
        }
        choose_sizes(options, app.get_option("--size")->results());
    } catch (const CLI::Success& request) {
        return app.exit(request);
    } catch (const CLI::ParseError& problem) {
        fmt::print(stderr, "ferry_perf: {}; see ferry_perf --help\n", problem.what());
        return 2;
    }
    const std::vector<std::string>& words = app.get_option("--mca")->results();
    for (std::size_t at = 0; at + 1 < words.size(); at += 2) {
        options.parameters.emplace_back(words[at], words[at + 1]);
    }
    options.tune_files = app.get_option("--tune")->results();
    return options;
}

}  // namespace ferry::perf
