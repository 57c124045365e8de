// Parses and prints parameter values.
#pragma once

#include <optional>
#include <span>
#include <string>

#include <ferry/plugin.h>

namespace ferry::mca {

struct Value {
    std::int64_t integer = 0;  // bool, int, enum and flags; a size is cast
    double real = 0;
    std::string text{};  // as it is printed
};

/// Empty if the text is not a valid value. A flag set that starts with ^ is subtracted from `default_flags`.
std::optional<Value> parse_value(const ferry_parameter& parameter, std::string_view text,
                                 std::int64_t default_flags = 0);

/// Completes the sentence "Valid values: ...".
std::string valid_values(const ferry_parameter& parameter);

/// ompi_info's name for the parameter's type.
const char* type_name(const ferry_parameter& parameter);

std::string format_flags(std::span<const ferry_enumerator> names, std::int64_t bits);

/// A count of bytes such as 4096, 0x1000, 4k or 1.5MiB.
std::optional<std::uint64_t> parse_size(std::string_view text);

inline std::span<const ferry_enumerator> enumerators_of(const ferry_parameter& parameter) {
    return {parameter.enumerators, parameter.enumerator_count};
}

}  // namespace ferry::mca
