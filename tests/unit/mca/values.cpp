// The meaning of a value's text, and of a parameter file's.
#include <array>

#include "harness/catch.hpp"
#include "mca/parameter_file.hpp"
#include "mca/selection.hpp"
#include "mca/text_file.hpp"
#include "unit/fixtures.hpp"

using namespace ferry;
using namespace ferry::test;
using namespace std::string_literals;

namespace {

using Meanings = std::initializer_list<std::pair<const char*, const char*>>;

constexpr std::array<ferry_enumerator, 3> flags{{{"send", 1}, {"fetching-atomics", 16}, {"put", 2}}};
constexpr std::array<ferry_enumerator, 3> mechanisms{{{"none", 0}, {"cma", 4}, {"by-hand", -1}}};

void check_values(const ferry_parameter& parameter, Meanings valid, std::initializer_list<const char*> invalid) {
    for (const auto& pair : valid) {
        INFO("given '" << pair.first << "'");
        CHECK(mca::parse_value(parameter, pair.first, 19).value_or(mca::Value{.text = "refused"}).text == pair.second);
    }
    for (const char* text : invalid) {
        INFO("given '" << text << "'");
        CHECK_FALSE(mca::parse_value(parameter, text).has_value());
    }
}

mca::Value value_of(const ferry_parameter& parameter, const char* text) {
    return mca::parse_value(parameter, text).value_or(mca::Value{.text = "refused"});
}

// Each setting as "LINE:NAME=VALUE".
Texts parse(std::string_view bytes, support::Log&& log = HeldLog{}) {
    Texts found;
    for (const mca::Setting& setting :
         mca::parse_parameter_file(mca::normalize_text(bytes), "f.conf", mca::Source::file, log)) {
        found.push_back(std::to_string(setting.origin.line) + ":" + setting.name + "=" + setting.value);
    }
    return found;
}

std::string utf16(std::u16string_view text, bool big_endian) {
    std::string bytes;
    for (const char16_t unit : text) {
        bytes += static_cast<char>(big_endian ? unit >> 8U : unit);
        bytes += static_cast<char>(big_endian ? unit : unit >> 8U);
    }
    return bytes;
}

mca::Selection selection(const char* list) {
    return mca::Selection{{.name = "btl", .owner = {"btl"}, .value = {.text = list}, .source = "environment"}};
}

// Which of the components a, b and c it admits.
std::string admitted(const char* list) {
    std::string names;
    for (const char* name : {"a", "b", "c"}) {
        names += selection(list).admits(name) ? name : "";
    }
    return names;
}

}  // namespace

TEST_CASE("booleans are words in any case, or numbers") {
    const kit::Parameter parameter{.name = "", .type = FERRY_PARAMETER_BOOL};
    for (const char* word : {"true", "TRUE", "t", "Yes", "y", "on", "enabled", "1", "-1", "2", " on ", "'on'"}) {
        check_values(parameter, {{word, "true"}}, {});
        CHECK(value_of(parameter, word).integer == 1);
    }
    for (const char* word : {"false", "F", "no", "n", "OFF", "disabled", "0", "0x0", "off#why"}) {
        check_values(parameter, {{word, "false"}}, {});
        CHECK(value_of(parameter, word).integer == 0);
    }
    check_values(parameter, {}, {"", "maybe", "tru", "0.5", "yes no"});
}

TEST_CASE("integers mean what they appear to") {
    check_values(kit::Parameter{.name = "", .type = FERRY_PARAMETER_INT},
                 {{"0", "0"},
                  {"-12", "-12"},
                  {"+12", "12"},
                  {"010", "10"},
                  {"0x1F", "31"},
                  {"-2k", "-2048"},
                  {"1e3", "1000"},
                  {"\"7\" # seven", "7"},
                  {"9223372036854775807", "9223372036854775807"}},
                 {"", "abc", "12abc", "1.5", "1 2", "--1", "-+1", "-", "0x", "9223372036854775808"});
}

TEST_CASE("sizes take suffixes and fractions") {
    check_values(kit::Parameter{.name = "", .type = FERRY_PARAMETER_SIZE},
                 {{"4096", "4096"},
                  {"4k", "4096"},
                  {"4 KB", "4096"},
                  {"4KiB", "4096"},
                  {"12B", "12"},
                  {"1.5M", "1572864"},
                  {"3g", "3221225472"},
                  {"2T", "2199023255552"},
                  {"0x1b", "27"},
                  {"0x10k", "16384"},
                  {"8.0", "8"},
                  {"18446744073709551615", "18446744073709551615"}},
                 {"", "k", "-1", "-1k", "4kk", "4x", "1.024", "1.000", "1,024", "nan", "inf", "infk", "0x1.8k",
                  "16777216T", "18446744073709551616"});
}

TEST_CASE("reals are finite") {
    const kit::Parameter parameter{.name = "", .type = FERRY_PARAMETER_DOUBLE};
    check_values(parameter, {{"0.25", "0.25"}, {"+2", "2"}, {"-1E2", "-100"}},
                 {"", "1,5", "nan", "inf", "1e999", "2s", "+-2"});
    CHECK(value_of(parameter, "0.25").real == 0.25);
}

TEST_CASE("a range includes its ends") {
    for (const auto type : {FERRY_PARAMETER_INT, FERRY_PARAMETER_SIZE, FERRY_PARAMETER_DOUBLE}) {
        const kit::Parameter parameter{.name = "", .type = type, .minimum = 2, .maximum = 9};
        check_values(parameter, {{"2", "2"}, {"9", "9"}}, {"1", "10", "-3", "9.01"});
        check_contains(mca::valid_values(parameter), "from 2 to 9");
    }
    check_values(kit::Parameter{.name = "", .type = FERRY_PARAMETER_INT, .minimum = -1}, {{"-1", "-1"}}, {"-2", "1"});
}

TEST_CASE("an enum takes a name or a listed number") {
    const kit::Parameter parameter{.name = "", .type = FERRY_PARAMETER_ENUM, .enumerators = mechanisms};
    check_values(parameter, {{"CMA", "cma"}, {"4", "cma"}, {"by_hand", "by-hand"}, {"-1", "by-hand"}, {"0", "none"}},
                 {"", "cm", "1", "cma,none"});
    CHECK(value_of(parameter, "cma").integer == 4);
    CHECK(mca::valid_values(parameter) == "one of none, cma, by-hand");
}

TEST_CASE("a flag set takes names and numbers, and prints in the order of its table") {
    const kit::Parameter parameter{.name = "", .type = FERRY_PARAMETER_FLAGS, .enumerators = flags};
    check_values(parameter,
                 {{"put,send", "send,put"},
                  {"PUT, fetching_atomics", "fetching-atomics,put"},
                  {"3", "send,put"},
                  {"0x10,send,send", "send,fetching-atomics"},
                  {"none", "none"},
                  {"0", "none"},
                  {"^put", "send,fetching-atomics"},
                  {"^put,send", "fetching-atomics"}},
                 {"get", "send,get", "4", "-1", "send,^put"});
    CHECK(value_of(parameter, "put,fetching-atomics").integer == 18);
}

TEST_CASE("a string keeps its text, less its quotes, with ~/ expanded") {
    const Variable home{"HOME", "/home/me"};
    check_values(kit::Parameter{.name = ""},
                 {{"Mixed # Case", "Mixed # Case"},
                  {"\"a b\"", "a b"},
                  {"'a' 'b'", "'a' 'b'"},
                  {"", ""},
                  {"~/a:~/b,~/c:d~/e", "/home/me/a:/home/me/b,/home/me/c:d~/e"}},
                 {});
}

TEST_CASE("a parameter file has assignments, options and three kinds of comment") {
    CHECK(parse("# one\n"
                "a = 1\n"
                "\n"
                "\tb\t=\ttwo  words  // why\n"
                "/* over\n"
                "   lines */ c=x#y//z /* this */ # and this\n"
                "d = \"q # q\" # why\n"
                "e =\n"
                "--mca f 1 -mca g 'a b'\n"
                "-x FERRY_MCA_h=2\n"
                "i = a=b") == Texts{"2:a=1", "4:b=two  words", "6:c=x#y//z", "7:d=q # q", "8:e=", "9:f=1", "9:g=a b",
                                    "10:h=2", "11:i=a=b"});
    CHECK(parse("").empty());
}

TEST_CASE("a line that makes no sense is refused with its place") {
    for (const auto& [line, reason] : Meanings{{"just words", "expected NAME = VALUE, found 'just words'"},
                                               {"= 1", "expected NAME = VALUE"},
                                               {"[btl]", "expected NAME = VALUE"},
                                               {"b = \"open\nc = 1\"", "quotation is never closed"},
                                               {"b = 'x' y", "unexpected 'y'"},
                                               {"/* open\n\n", "comment is never closed"},
                                               {"--mca b\n1", "--mca b lacks a value"},
                                               {"--np 4", "found '--np'"}}) {
        const std::string text = "a = 1\n"s + line;
        check_fails([&] { return parse(text); }, FERRY_ERR_CONFIGURATION, {"f.conf:2: ", reason});
    }
    check_fails([] { return parse("a = 1\n\0\0"s); }, FERRY_ERR_CONFIGURATION, {"f.conf:2: ", "not a text file"});
}

TEST_CASE("a file reads the same whatever editor saved it") {
    const Texts clean{"1:a=1", "3:b=\u00e9 \u20ac\U0001F600"};
    CHECK(parse("a = 1\n\nb = \u00e9 \u20ac\U0001F600\n") == clean);
    CHECK(parse("\ufeffa = 1\r\n\r\nb = \u00e9 \u20ac\U0001F600\r\n\x1a") == clean);
    CHECK(parse("a\u00a0=\u200b 1\r\rb = \u201c\u00e9 \u20ac\U0001F600\u201d") == clean);
    for (const bool big_endian : {false, true}) {
        const std::string bytes = utf16(u"\ufeffa = 1\r\n\r\nb = \u00e9 \u20ac\U0001F600", big_endian);
        CHECK(parse(bytes) == clean);
        CHECK(parse(bytes.substr(2)) == clean);
        check_fails([&] { return parse(bytes + "x"); }, FERRY_ERR_CONFIGURATION, {"f.conf:3: "});
    }
}

TEST_CASE("a comment may hold text that is not valid in the file's encoding") {
    CHECK(parse("# caf\xe9\na = 1") == Texts{"2:a=1"});
    const std::u16string unpaired = u"\ufeff# \xd83d x \xde00\na = 1 # \xd83d";
    CHECK(parse(utf16(unpaired, false)) == Texts{"2:a=1"});
    CHECK(parse(utf16(unpaired, true)) == Texts{"2:a=1"});
}

TEST_CASE("a file of the largest size is read whole, in each encoding") {
    const Folder folder;
    const std::size_t units = mca::largest_parameter_file / 2;
    const std::u16string wide = u"\ufeff#" + std::u16string(units - 8, u'\u20ac') + u"\na = 1";
    for (const std::string& bytes :
         {std::string(2 * units - 6, '#') + "\na = 1", utf16(wide, false), utf16(wide, true)}) {
        REQUIRE(bytes.size() == mca::largest_parameter_file);
        folder.write("f.conf", bytes);
        CHECK(parse(mca::read_text_file(folder / "f.conf")) == Texts{"2:a=1"});
    }
}

TEST_CASE("any bytes are either parsed or refused") {
    constexpr std::array pieces{"a", " ", "=", "\n", "\r", "\"", "'", "#", "/", "*", "-x", "--mca", "\xff\xfe", "\xd8"};
    Dice dice{1};
    std::array<int, 2> outcomes{};
    for (int trial = 0; trial < 5000; ++trial) {
        std::string text = dice.one_in(2) ? "a=" : "";
        for (std::size_t left = dice.below(10); left > 0; --left) {
            text += pieces.at(dice.below(pieces.size()));
        }
        const ferry_status status = outcome_of([&] { return parse(text); }).status;
        REQUIRE((status == FERRY_DONE || status == FERRY_ERR_CONFIGURATION));
        ++outcomes.at(status == FERRY_DONE ? 0 : 1);
    }
    CHECK(std::min(outcomes[0], outcomes[1]) > 100);
}

TEST_CASE("a selection includes or excludes, never both") {
    for (const auto& [list, names] : Meanings{{"", "abc"},
                                              {"a", "a"},
                                              {" C , a,", "ac"},
                                              {"a b#c", "ab"},
                                              {"^a,b", "c"},
                                              {"^^a", "bc"},
                                              {"^a,^c", "b"},
                                              {"^ b", "ac"},
                                              {"^", "abc"}}) {
        CHECK(list + " admits "s + admitted(list) == list + " admits "s + names);
    }
    CHECK(selection("a,b").includes("b"));
    CHECK_FALSE(selection("^a").includes("a"));
    CHECK_FALSE(selection("^a").includes("b"));
    CHECK_FALSE(selection("").includes("a"));
    for (const char* list : {"a,^b", "a^b", "^a^b"}) {
        check_fails([&] { return selection(list); }, FERRY_ERR_CONFIGURATION, {list, "environment", "both includes"});
    }
}
