#include "mca/text_file.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdio>
#include <cstring>
#include <locale>
#include <memory>
#include <optional>

#include <ferry/kit/posix.hpp>

#include "support/error.hpp"

namespace ferry::mca {
namespace {

using namespace std::string_view_literals;

// Windows tools save UTF-16, with or without a byte-order mark. Without one, the first character is ASCII.
std::optional<std::endian> utf16_order_of(std::string_view bytes) {
    const bool unmarked = bytes.size() >= 2 && (bytes[0] == '\0') != (bytes[1] == '\0');
    if (bytes.starts_with("\xfe\xff") || (unmarked && bytes[0] == '\0')) {
        return std::endian::big;
    }
    return bytes.starts_with("\xff\xfe") || unmarked ? std::optional{std::endian::little} : std::nullopt;
}

// Not iconv, whose UTF-16 module a stripped container lacks.
std::string to_utf8(std::string_view bytes, std::endian order) {
    std::u16string units(bytes.size() / 2, 0);
    if (order == std::endian::native) {
        std::memcpy(units.data(), bytes.data(), 2 * units.size());
    } else {
        swab(bytes.data(), units.data(), 2 * std::ssize(units));
    }
    const auto& converter = std::use_facet<std::codecvt<char16_t, char8_t, std::mbstate_t>>(std::locale::classic());
    std::u8string text(3 * units.size() + 1, 0);
    std::mbstate_t state{};
    char8_t* out = text.data();
    for (const char16_t* in = units.data(), *end = in + units.size(); in != end;) {
        converter.out(state, in, end, in, out, &text.back(), out);
        // It stops at an unpaired surrogate, which does no harm in a comment.
        if (in != end) {
            ++in;
            *out++ = '?';
        }
    }
    // An odd last byte leaves a NUL, which the parser refuses with its line number.
    return {text.data(), out + bytes.size() % 2};
}

}  // namespace

std::string normalize_text(std::string_view bytes) {
    constexpr std::array<std::pair<std::string_view, std::string_view>, 10> replacements{{
        {"\r\n"sv, "\n"sv},
        {"\r"sv, "\n"sv},
        {"\ufeff"sv, ""sv},
        {"\u200b"sv, ""sv},
        {"\u00a0"sv, " "sv},
        {"\u201c"sv, R"(")"sv},
        {"\u201d"sv, R"(")"sv},
        {"\u2018"sv, "'"sv},
        {"\u2019"sv, "'"sv},
        {"\x1a"sv, ""sv},
    }};
    const std::optional<std::endian> order = utf16_order_of(bytes);
    const std::string utf8 = order ? to_utf8(bytes, *order) : std::string{bytes};
    std::string text;
    for (std::string_view rest = utf8; !rest.empty();) {
        const auto* match =
            std::ranges::find_if(replacements, [&](const auto& pair) { return rest.starts_with(pair.first); });
        text += match != replacements.end() ? match->second : rest.substr(0, 1);
        rest.remove_prefix(match != replacements.end() ? match->first.size() : 1);
    }
    return text;
}

std::string read_text_file(const std::string& path) {
    const auto refuse = [&](const std::string& reason) {
        return support::error(FERRY_ERR_CONFIGURATION, "cannot read parameter file {}: {}", path, reason);
    };
    const std::unique_ptr<FILE, int (*)(FILE*)> file{std::fopen(path.c_str(), "re"), std::fclose};
    const auto bytes = std::make_unique_for_overwrite<char[]>(largest_parameter_file + 1);  // NOLINT(*-avoid-c-arrays)
    const std::size_t size = file ? std::fread(bytes.get(), 1, largest_parameter_file + 1, file.get()) : 0;
    if (!file || std::ferror(file.get()) != 0) {
        throw refuse(kit::errno_text(errno));
    }
    if (size > largest_parameter_file) {
        throw refuse(fmt::format("it is larger than the limit of {} bytes", largest_parameter_file));
    }
    return normalize_text({bytes.get(), size});
}

}  // namespace ferry::mca
