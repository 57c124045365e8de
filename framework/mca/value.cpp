#include "mca/value.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <vector>

#include <fmt/core.h>
#include <fmt/ranges.h>

#include "support/text.hpp"

namespace ferry::mca {
namespace {

constexpr std::array true_words{"true", "t", "yes", "y", "on", "enabled"};
constexpr std::array false_words{"false", "f", "no", "n", "off", "disabled"};

// Removes a suffix such as k, kb or kib, and gives its factor.
std::uint64_t take_suffix(std::string_view& text, bool hexadecimal) {
    constexpr std::string_view letters = "kmgt";
    for (std::size_t power = 0; power < letters.size(); ++power) {
        for (const std::string_view unit : {"ib", "b", ""}) {
            if (const std::string suffix = letters[power] + std::string{unit}; text.ends_with(suffix)) {
                text.remove_suffix(suffix.size());
                return std::uint64_t{1} << (10 * (power + 1));
            }
        }
    }
    if (!hexadecimal && text.ends_with('b')) {
        text.remove_suffix(1);
    }
    return 1;
}

std::string_view without_plus(std::string_view text) {
    return text.substr(text.starts_with('+') && !text.starts_with("+-") ? 1 : 0);
}

std::optional<std::int64_t> parse_integer(std::string_view text) {
    const bool negative = text.starts_with('-') && !text.starts_with("-+");
    const auto magnitude = parse_size(text.substr(negative ? 1 : 0));
    if (!magnitude || *magnitude > INT64_MAX) {
        return std::nullopt;
    }
    return negative ? -static_cast<std::int64_t>(*magnitude) : static_cast<std::int64_t>(*magnitude);
}

bool is_limited(const ferry_parameter& parameter) { return parameter.minimum != 0 || parameter.maximum != 0; }

template <class Number>
bool in_range(const ferry_parameter& parameter, std::optional<Number> number) {
    return number && (!is_limited(parameter) || (*number >= static_cast<Number>(parameter.minimum) &&
                                                 *number <= static_cast<Number>(parameter.maximum)));
}

template <class Number>
std::optional<Value> number_value(const ferry_parameter& parameter, std::optional<Number> number) {
    if (!number || !in_range(parameter, number)) {
        return std::nullopt;
    }
    const std::int64_t integer = std::is_integral_v<Number> ? static_cast<std::int64_t>(*number) : 0;
    return Value{integer, static_cast<double>(*number), fmt::format("{}", *number)};
}

std::optional<Value> parse_bool(const std::string& word) {
    const auto number = parse_integer(word);
    if (std::ranges::count(true_words, word) != 0 || number.value_or(0) != 0) {
        return Value{1, 1, "true"};
    }
    if (std::ranges::count(false_words, word) != 0 || number) {
        return Value{0, 0, "false"};
    }
    return std::nullopt;
}

bool same_name(std::string_view a, std::string_view b) {
    const auto plain = [](char letter) { return letter == '_' ? '-' : letter; };
    return std::ranges::equal(support::lower_case(a), support::lower_case(b), {}, plain, plain);
}

std::optional<Value> parse_enum(const ferry_parameter& parameter, const std::string& word) {
    const auto number = parse_integer(word);
    for (const ferry_enumerator& choice : enumerators_of(parameter)) {
        if (same_name(word, choice.name) || number == choice.value) {
            return Value{choice.value, 0, choice.name};
        }
    }
    return std::nullopt;
}

std::optional<Value> parse_flags(const ferry_parameter& parameter, std::string_view text, std::int64_t default_flags) {
    const bool excluding = text.starts_with('^');
    std::int64_t known = 0;
    for (const ferry_enumerator& flag : enumerators_of(parameter)) {
        known |= flag.value;
    }
    std::int64_t bits = 0;
    for (const std::string& word : support::split(text.substr(excluding ? 1 : 0), ", \t")) {
        const auto named = parse_enum(parameter, word);
        const auto number = named ? named->integer : parse_integer(word == "none" ? "0" : word);
        if (!number || (*number & ~known) != 0) {
            return std::nullopt;
        }
        bits |= *number;
    }
    bits = excluding ? default_flags & ~bits : bits;
    return Value{bits, 0, format_flags(enumerators_of(parameter), bits)};
}

std::string expand_home(std::string text) {
    const char* home = secure_getenv("HOME");
    for (std::size_t at = text.find("~/"); home != nullptr && at != std::string::npos; at = text.find("~/", at + 1)) {
        if (at == 0 || text[at - 1] == ':' || text[at - 1] == ',') {
            text.replace(at, 1, home);
        }
    }
    return text;
}

std::string_view unquote(std::string_view text) {
    const bool quoted = text.size() >= 2 && (text.front() == '"' || text.front() == '\'') &&
                        text.find(text.front(), 1) == text.size() - 1;
    return quoted ? text.substr(1, text.size() - 2) : text;
}

}  // namespace

std::optional<std::uint64_t> parse_size(std::string_view text) {
    const std::string lower = support::lower_case(text);
    std::string_view digits = without_plus(lower);
    const bool hexadecimal = digits.starts_with("0x");
    const std::uint64_t factor = take_suffix(digits, hexadecimal);
    digits = support::trim(digits).substr(hexadecimal ? 2 : 0);

    if (const auto whole = support::parse_whole<std::uint64_t>(digits, hexadecimal ? 16 : 10)) {
        return *whole <= UINT64_MAX / factor ? std::optional{*whole * factor} : std::nullopt;
    }
    // "1.024" means 1024 in many locales, so without a suffix only forms such as "8.0" and "1e6" pass.
    const auto real = hexadecimal ? std::nullopt : support::parse_whole<double>(digits);
    if (!real || !(*real >= 0) || (factor == 1 && (*real != std::floor(*real) || digits.ends_with(".000")))) {
        return std::nullopt;
    }
    const double scaled = *real * static_cast<double>(factor);
    return scaled < 0x1p53 ? std::optional{static_cast<std::uint64_t>(scaled)} : std::nullopt;
}

std::optional<Value> parse_value(const ferry_parameter& parameter, std::string_view text, std::int64_t default_flags) {
    if (parameter.type == FERRY_PARAMETER_STRING) {
        return Value{0, 0, expand_home(std::string{unquote(text)})};
    }
    // Only a string can hold a #, so here one starts a comment even without a blank before it.
    const std::string word = support::lower_case(support::trim(unquote(support::trim(text.substr(0, text.find('#'))))));
    switch (parameter.type) {
        case FERRY_PARAMETER_BOOL: {
            const auto named = parse_enum(parameter, word);  // a table may add its own words
            return parse_bool(named ? std::to_string(named->integer) : word);
        }
        case FERRY_PARAMETER_INT: return number_value(parameter, parse_integer(word));
        case FERRY_PARAMETER_SIZE: return number_value(parameter, parse_size(word));
        case FERRY_PARAMETER_DOUBLE: {
            const auto real = support::parse_whole<double>(without_plus(word));
            return real && std::isfinite(*real) ? number_value(parameter, real) : std::nullopt;
        }
        case FERRY_PARAMETER_ENUM: return parse_enum(parameter, word);
        case FERRY_PARAMETER_FLAGS: return parse_flags(parameter, word, default_flags);
        default: return std::nullopt;
    }
}

std::string valid_values(const ferry_parameter& parameter) {
    const std::string range =
        is_limited(parameter) ? fmt::format(" from {} to {}", parameter.minimum, parameter.maximum) : "";
    std::vector<std::string> names;
    for (const ferry_enumerator& choice : enumerators_of(parameter)) {
        names.emplace_back(choice.name);
    }
    switch (parameter.type) {
        case FERRY_PARAMETER_BOOL: return "true, yes, on, enabled or 1; false, no, off, disabled or 0";
        case FERRY_PARAMETER_INT: return "an integer" + range;
        case FERRY_PARAMETER_SIZE: return "a number of bytes" + range + ", with an optional suffix k, M, G or T";
        case FERRY_PARAMETER_DOUBLE: return "a number" + range;
        case FERRY_PARAMETER_ENUM: return fmt::format("one of {}", fmt::join(names, ", "));
        case FERRY_PARAMETER_FLAGS:
            return fmt::format("none, or a comma-separated list of {}", fmt::join(names, ", ")) +
                   " (a leading ^ removes these from the default)";
        default: return "any text";
    }
}

const char* type_name(const ferry_parameter& parameter) {
    constexpr std::array names{"bool", "int", "size_t", "double", "string", "int", "unsigned_int"};
    return names.at(parameter.type);
}

std::string format_flags(std::span<const ferry_enumerator> names, std::int64_t bits) {
    std::vector<std::string> present;
    for (const ferry_enumerator& flag : names) {
        if ((bits & flag.value) == flag.value) {
            present.emplace_back(flag.name);
        }
    }
    return present.empty() ? "none" : fmt::to_string(fmt::join(present, ","));
}

}  // namespace ferry::mca
