#include "tools/info/options.hpp"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <fmt/core.h>

#include "support/installation.hpp"

namespace ferry::info {
namespace {

void declare(CLI::App& app, Options& options) {
    const auto choose = [&](Format format) { return [&options, format] { options.format = format; }; };
    app.set_version_flag("-V,--version", fmt::format("ferry v{}", support::version()), "Print the version and exit");
    app.add_flag("-a,--all", options.all, "The summary, all paths, the configuration and all parameters");
    app.add_option("--param,--params", "The parameters of a component; either word may be 'all'")
        ->type_name("FRAMEWORK COMPONENT")
        ->type_size(2)
        ->take_all();
    app.add_option("-l,--level", options.level, "Show parameters up to this level; the default is 1, or 9 with --all")
        ->type_name("1-9")
        ->check(CLI::Range(1, 9).description(""));
    app.add_option("-t,--type", options.types, "The parameters of one type, such as int or string")
        ->type_name("TYPE")
        ->check(CLI::IsMember({"bool", "int", "unsigned_int", "size_t", "double", "string", "long", "unsigned_long",
                               "unsigned_long_long", "int32_t", "uint32_t", "int64_t", "uint64_t", "version_string"})
                    .description(""));
    app.add_option("--path", options.paths,
                   "Where ferry is installed: prefix, bindir, libdir, incdir, mandir, pkglibdir, sysconfdir or all")
        ->type_name("NAME")
        ->check(CLI::IsMember({"prefix", "bindir", "libdir", "incdir", "mandir", "pkglibdir", "sysconfdir", "all"})
                    .description(""));
    app.add_flag("-c,--config", options.config, "How ferry was built");
    app.add_flag("--arch", options.arch, "The architecture for which ferry was built");
    app.add_flag("--hostname", options.hostname, "The name of this host");
    app.add_flag("--capabilities", options.capabilities, "What each component does natively, and what is emulated");
    app.add_flag("--routes", options.routes,
                 "Under a launcher: the route to each peer, and why other components were not chosen");
    app.add_flag("--doctor", options.doctor, "Check this host, and suggest remedies");
    app.add_flag_callback("--parsable,--parseable", choose(Format::parsable), "Colon-separated records");
    app.add_flag_callback("--json", choose(Format::json), "One JSON object")->excludes("--parsable");
    app.add_flag_callback("--pretty-print", choose(Format::pretty), "Text for people; the default");
    app.add_option("--mca", "Set an MCA parameter")->type_name("NAME VALUE")->type_size(2)->take_all();
    app.add_option("--tune", options.inputs.tune_files, "Read MCA parameters from a file")->type_name("FILE");
    app.add_option("--env", options.environment,
                   "Print the shell commands that make this software use ferry; it excludes all other options")
        ->type_name("libfabric|mpich|openmpi4|openmpi5")
        ->check(CLI::IsMember({"libfabric", "mpich", "openmpi4", "openmpi5"}).description(""));
    app.final_callback([&app] {
        if (app.count("--env") != 0 && app.parse_order().size() != app.count("--env")) {
            throw CLI::ExcludesError{"--env", "any other option"};
        }
    });
}

void collect(const CLI::App& app, Options& options) {
    const std::vector<std::string>& settings = app.get_option("--mca")->results();
    for (std::size_t at = 0; at + 1 < settings.size(); at += 2) {
        options.inputs.settings.push_back({settings[at], settings[at + 1], {mca::Source::command_line}});
    }
    const std::vector<std::string>& owners = app.get_option("--param")->results();
    for (std::size_t at = 0; at + 1 < owners.size(); at += 2) {
        options.parameters.push_back({owners[at], owners[at + 1]});
    }
    if (options.all) {
        options.config = true;
        options.paths = {"all"};
        options.level = app.count("--level") != 0 ? options.level : 9;
    }
    if (options.parameters.empty() && (options.all || !options.types.empty())) {
        options.parameters = {{"all", "all"}};
    }
}

}  // namespace

std::variant<Options, int> parse_options(int argc, char** argv) {
    Options options;
    CLI::App app{"Shows ferry's components, parameters, capabilities and routes.", "ferry_info"};
    declare(app, options);
    try {
        app.parse(argc, argv);
    } catch (const CLI::Success& request) {
        return app.exit(request);
    } catch (const CLI::ParseError& problem) {
        fmt::print(stderr, "ferry_info: {}; see ferry_info --help\n", problem.what());
        return 2;
    }
    collect(app, options);
    return options;
}

}  // namespace ferry::info
