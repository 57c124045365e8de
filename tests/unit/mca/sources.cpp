// Where values come from, which one wins, and what is said about the rest.
#include "mca/sources.hpp"

#include <array>

#include "harness/catch.hpp"
#include "mca/repository.hpp"
#include "mca/text_file.hpp"
#include "unit/fixtures.hpp"

using namespace ferry;
using namespace ferry::test;
using mca::Source;

namespace {

constexpr std::array<ferry_enumerator, 3> flags{{{"send", 1}, {"put", 2}, {"get", 4}}};

constexpr std::array<ferry_parameter, 6> table{
    kit::Parameter{.name = "depth", .type = FERRY_PARAMETER_INT, .default_value = "8", .minimum = 1, .maximum = 99},
    kit::Parameter{.name = "deepness", .synonym_of = "depth"},
    kit::Parameter{.name = "/old_depth", .synonym_of = "depth", .deprecated = true},
    kit::Parameter{.name = "flags", .type = FERRY_PARAMETER_FLAGS, .default_value = "send,put", .enumerators = flags},
    kit::Parameter{.name = "relic", .deprecated = true},
    kit::Parameter{.name = "label"},
};

constexpr const char* override_file = "etc/ferry-mca-params-override.conf";
constexpr const char* system_file = "etc/ferry-mca-params.conf";
constexpr const char* user_file = ".ferry/mca-params.conf";

/// A home and an installation of its own.
struct Site {
    mca::Registry read() {
        log.release_warnings(false);
        log.hold_warnings();
        mca::Registry registry = mca::read_sources(inputs, folder / "etc", log);
        registry.declare({"btl", "x"}, table);
        return registry;
    }

    std::string depth() {
        const mca::Parameter parameter = read().at("btl_x_depth");
        return parameter.value.text + " from " + parameter.source;
    }

    // Among files that are not plugins, so that opening one shows.
    std::deque<mca::Plugin::State> load_plugins() {
        folder.write("plugins/mca_btl_junk.so", "junk");
        mca::Registry registry = read();
        const ferry_host host{};
        mca::Repository repository{registry, folder / "plugins", host, log};
        repository.load({"btl", [](const mca::Plugin&) {}});
        repository.check_unknown_names();
        std::deque<mca::Plugin::State> states;
        for (const mca::Plugin& plugin : repository.plugins()) {
            states.push_back(plugin.state);
        }
        return states;
    }

    void set(const char* name, const std::string& value) { inputs.settings.push_back({name, value, {Source::api}}); }

    [[nodiscard]] std::string place(const char* file, int line) const {
        return "file (" + folder / file + ":" + std::to_string(line) + ")";
    }

    void check_warning(std::initializer_list<std::string> parts) const {
        REQUIRE(log.held_warnings().size() == 1);
        for (const std::string& part : parts) {
            check_contains(log.held_warnings().front(), part);
        }
    }

    Folder folder;
    Variable home{"HOME", folder.path()};
    HeldLog log;
    mca::Inputs inputs;
};

}  // namespace

TEST_CASE_METHOD(Site, "each source overrides the weaker ones, and is known to the line") {
    CHECK(depth() == "8 from default");
    folder.write(system_file, "btl_x_depth = 1");
    CHECK(depth() == "1 from " + place(system_file, 1));
    folder.write(user_file, "btl_x_depth = 20\n\nbtl_x_depth = 2");
    CHECK(depth() == "2 from " + place(user_file, 3));
    folder.write("launcher.conf", "\n--mca btl_x_depth 3");
    const Variable launcher_tune{"FERRY_RUN_TUNE_0", folder / "launcher.conf"};
    CHECK(depth() == "3 from " + place("launcher.conf", 2));
    folder.write("tune.conf", "btl_x_depth = 4");
    inputs.tune_files = {folder / "tune.conf"};
    CHECK(depth() == "4 from " + place("tune.conf", 1));
    const Variable exported{"FERRY_MCA_btl_x_depth", "5"};
    CHECK(depth() == "5 from environment");
    const Variable launcher_setting{"FERRY_RUN_MCA_btl_x_depth", "6"};
    CHECK(depth() == "6 from command line");
    set("btl_x_depth", "7");
    CHECK(depth() == "7 from set");
    CHECK(log.held_warnings().empty());
    folder.write(override_file, "# fixed\nbtl_x_depth = 9");
    CHECK(depth() == "9 from " + place(override_file, 2));

    const mca::Parameter parameter = read().at("btl_x_depth");
    Texts overridden;
    for (const mca::Setting& setting : parameter.overridden) {
        overridden.push_back(setting.value);
    }
    CHECK(overridden == Texts{"7", "6", "5", "4", "3", "2", "20", "1"});
}

TEST_CASE_METHOD(Site, "a setting that the site overrules is warned of, unless it agrees") {
    folder.write(override_file, "btl_x_depth = 16");
    set("btl_x_depth", "0x10");
    read();
    CHECK(log.held_warnings().empty());
    set("btl_x_depth", "2");
    read();
    check_warning({"btl_x_depth", "ignored", "'16'", place(override_file, 1)});
}

TEST_CASE_METHOD(Site, "an invalid value is an error, unless a stronger one is valid") {
    folder.write(user_file, "\nbtl_x_depth = abc");
    check_fails([&] { return read(); }, FERRY_ERR_CONFIGURATION,
                {"'abc'", "btl_x_depth", place(user_file, 2), "an integer from 1 to 99"});
    set("btl_x_depth", "3");
    CHECK(depth() == "3 from set");
    check_warning({"'abc'", place(user_file, 2)});
}

TEST_CASE_METHOD(Site, "named files replace the usual two, and the leftmost wins") {
    folder.write(user_file, "btl_x_label = usual");
    folder.write("a", "btl_x_depth = 1");
    folder.write("b", "btl_x_depth = 2\nbtl_x_flags = put");
    set("mca_base_param_files", "~/a,~/b");
    CHECK(depth() == "1 from " + place("a", 1));
    CHECK(read().at("btl_x_flags").value.text == "put");
    CHECK(read().at("btl_x_label").value.text.empty());

    set("mca_base_param_files", "none");
    CHECK(read().at("btl_x_label").value.text.empty());
    folder.write(override_file, "btl_x_depth = 9");
    CHECK(depth() == "9 from " + place(override_file, 1));
}

TEST_CASE_METHOD(Site, "a file cannot choose the files") {
    folder.write(user_file, "mca_base_param_files = none\nbtl_x_depth = 2");
    CHECK(read().at("mca_base_param_files").source == "default");
    CHECK(depth() == "2 from " + place(user_file, 2));
    check_warning({"mca_base_param_files", "ignored", place(user_file, 1)});
}

TEST_CASE_METHOD(Site, "a file that was asked for must be readable") {
    folder.write("huge", std::string(mca::largest_parameter_file + 1, '\n'));
    for (const auto& [name, reason] : {std::pair{"absent", "No such file"}, {".", "directory"}, {"huge", "larger"}}) {
        inputs.tune_files = {folder / name};
        check_fails([&] { return read(); }, FERRY_ERR_CONFIGURATION, {folder / name, reason});
    }
    inputs.tune_files.clear();
    set("mca_base_param_files", "~/absent");
    check_fails([&] { return read(); }, FERRY_ERR_CONFIGURATION, {folder / "absent"});
}

TEST_CASE_METHOD(Site, "a file does not change the environment") {
    folder.write(user_file, "-x FERRY_TEST_UNSET=1");
    read();
    CHECK(std::getenv("FERRY_TEST_UNSET") == nullptr);
    check_warning({"'-x FERRY_TEST_UNSET' is ignored", folder / user_file + ":1"});
}

TEST_CASE_METHOD(Site, "a synonym is its original, with the strength of its source") {
    folder.write(user_file, "btl_x_depth = 2");
    set("btl_x_deepness", "3");
    CHECK(depth() == "3 from set");
    CHECK(log.held_warnings().empty());
    const mca::Registry registry = read();
    CHECK(registry.find("btl_x_deepness") == registry.find("btl_x_depth"));
    CHECK(registry.unknown_names({}).empty());
}

TEST_CASE_METHOD(Site, "a deprecated name works, and is warned of") {
    set("old_depth", "3");
    CHECK(depth() == "3 from set");
    check_warning({"old_depth", "deprecated; use btl_x_depth"});
    inputs = {};
    set("btl_x_relic", "kept");
    CHECK(read().at("btl_x_relic").value.text == "kept");
    check_warning({"btl_x_relic", "deprecated; remove"});
}

TEST_CASE_METHOD(Site, "confined flags can only be taken away") {
    set("btl_x_flags", "^send");
    CHECK(read().at("btl_x_flags").value.text == "put");
    set("btl_x_flags", "put,get");
    mca::Registry registry = read();
    registry.restrict_to_default("btl_x_flags");
    CHECK(registry.at("btl_x_flags").value.text == "put");
    CHECK(registry.at("btl_x_flags").value.integer == 2);
    check_warning({"x has no get"});
}

TEST_CASE_METHOD(Site, "an unknown name gets one warning with the nearest, or in strict mode an error") {
    folder.write(user_file, "btl = ^junk\nbtl_x_dpeth = 1\nbtl_junk_anything = 1");
    const Variable again{"FERRY_MCA_btl_x_dpeth", "2"};
    load_plugins();
    check_warning({"unknown parameter btl_x_dpeth", "environment", "the nearest is btl_x_depth"});
    check_fails([&] { return read().at("BTL_X_FLAG").name; }, FERRY_ERR_ARGUMENT, {"the nearest is btl_x_flags"});
    set("mca_base_strict", "on");
    check_fails([&] { return load_plugins(); }, FERRY_ERR_CONFIGURATION, {"btl_x_dpeth"});
}

TEST_CASE_METHOD(Site, "the selection decides whether a broken or absent plugin matters") {
    CHECK(load_plugins() == std::deque{mca::Plugin::State::broken});
    check_warning({"skipping", "mca_btl_junk.so", "^junk"});
    set("btl", "^junk,absent");
    CHECK(load_plugins() == std::deque{mca::Plugin::State::excluded});
    CHECK(log.held_warnings().empty());
    set("btl", "junk");
    check_fails([&] { return load_plugins(); }, FERRY_ERR_CONFIGURATION, {"mca_btl_junk.so cannot be used"});
    set("btl", "absent");
    check_fails([&] { return load_plugins(); }, FERRY_ERR_CONFIGURATION, {"'absent'", "there are: junk"});
}

TEST_CASE("a faulty parameter table is refused") {
    const auto check_refused = [](const ferry_parameter& row, const char* reason) {
        const std::array rows{table[0], table[1], row};
        check_fails([&] { mca::Registry::validate(rows); }, FERRY_ERR_CONFIGURATION, {reason});
    };
    CHECK_NOTHROW(mca::Registry::validate(table));
    check_refused(kit::Parameter{.name = nullptr}, "has no name");
    check_refused(kit::Parameter{.name = "depth"}, "declared twice");
    check_refused(kit::Parameter{.name = "a", .synonym_of = "deepness"}, "synonym of no earlier");
    check_refused(kit::Parameter{.name = "a", .level = 10}, "level");
    check_refused(kit::Parameter{.name = "a", .help = nullptr}, "incomplete");
    check_refused(kit::Parameter{.name = "a", .type = FERRY_PARAMETER_INT, .default_value = "x"}, "invalid default");
}
