#include "mca/text_file.hpp"

#include <iconv.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <memory>

#include <ferry/kit/posix.hpp>

#include "support/error.hpp"

namespace ferry::mca {
namespace {

using namespace std::string_view_literals;

// Windows tools save UTF-16, with or without a byte-order mark. Without one, the first character is ASCII.
const char* utf16_encoding_of(std::string_view bytes) {
    const bool unmarked = bytes.size() >= 2 && (bytes[0] == '\0') != (bytes[1] == '\0');
    if (bytes.starts_with("\xfe\xff") || (unmarked && bytes[0] == '\0')) {
        return "UTF-16BE";
    }
    return bytes.starts_with("\xff\xfe") || unmarked ? "UTF-16LE" : nullptr;
}

std::string to_utf8(std::string_view bytes, const char* encoding) {
    std::string text(2 * bytes.size(), '\0');
    iconv_t converter = iconv_open("UTF-8", encoding);
    if (reinterpret_cast<std::intptr_t>(converter) == -1) {
        kit::throw_errno("cannot convert a parameter file from UTF-16; save it as UTF-8");
    }
    char* in = const_cast<char*>(bytes.data());
    char* out = text.data();
    std::size_t in_left = bytes.size();
    std::size_t out_left = text.size();
    while (iconv(converter, &in, &in_left, &out, &out_left) == SIZE_MAX && in_left >= 2) {
        // An unpaired surrogate, which does no harm in a comment.
        in += 2;
        in_left -= 2;
        *out++ = '?';
        --out_left;
    }
    iconv_close(converter);
    // An odd last byte leaves a NUL, which the parser refuses with its line number.
    text.resize(text.size() - out_left + in_left);
    return text;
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
    const char* const encoding = utf16_encoding_of(bytes);
    const std::string utf8 = encoding != nullptr ? to_utf8(bytes, encoding) : std::string{bytes};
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
