#pragma once

#include <string>

namespace ferry::mca {

inline constexpr std::size_t largest_parameter_file = std::size_t{1} << 20U;

/// Turns what editors save into UTF-8 with '\n' line ends, plain spaces and plain quotes.
std::string normalize_text(std::string_view bytes);

/// Throws if the file cannot be read or is too large.
std::string read_text_file(const std::string& path);

}  // namespace ferry::mca
