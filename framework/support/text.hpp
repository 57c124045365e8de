#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ferry::support {

std::string_view trim(std::string_view text);
std::string lower_case(std::string_view text);

/// The trimmed, non-empty pieces between any of the separators.
std::vector<std::string> split(std::string_view text, std::string_view separators);

/// Empty unless the whole text is one number.
template <class Number, class... Base>
std::optional<Number> parse_whole(std::string_view text, Base... base) {
    Number number{};
    const auto [end, problem] = std::from_chars(text.data(), text.data() + text.size(), number, base...);
    return problem == std::errc{} && end == text.data() + text.size() ? std::optional{number} : std::nullopt;
}

/// The candidate with the least edit distance; empty if there are none.
std::string nearest(std::string_view word, std::span<const std::string> candidates);

/// FNV-1a, which is not cryptographic. Processes compare the results, and std::hash may differ between them.
std::uint64_t digest(std::string_view bytes);

/// The first line of a file; empty if it cannot be read.
std::string first_line_of(const std::string& path);

}  // namespace ferry::support
