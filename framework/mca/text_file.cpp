#include "mca/text_file.hpp"

#include <fcntl.h>

#include <algorithm>
#include <array>

#include <ferry/kit/posix.hpp>

#include "support/error.hpp"

namespace ferry::mca {
namespace {

using namespace std::string_view_literals;

void append_utf8(std::string& text, std::uint32_t code) {
    if (code < 0x80) {
        text += static_cast<char>(code);
        return;
    }
    const unsigned more = 1U + (code >= 0x800 ? 1U : 0U) + (code >= 0x10000 ? 1U : 0U);
    text += static_cast<char>((0xff80U >> more) | (code >> (6 * more)));
    for (unsigned left = more; left-- > 0;) {
        text += static_cast<char>(0x80U | ((code >> (6 * left)) & 0x3fU));
    }
}

std::string from_utf16(std::string_view bytes, bool big_endian) {
    const auto unit_at = [&](std::size_t at) {
        const std::uint32_t first = static_cast<unsigned char>(bytes[at]);
        const std::uint32_t second = static_cast<unsigned char>(bytes[at + 1]);
        return big_endian ? first << 8U | second : second << 8U | first;
    };
    std::string text;
    for (std::size_t at = 0; at + 1 < bytes.size(); at += 2) {
        std::uint32_t code = unit_at(at);
        if (code >= 0xd800 && code < 0xdc00 && at + 3 < bytes.size()) {
            at += 2;
            code = 0x10000 + ((code & 0x3ffU) << 10U) + (unit_at(at) & 0x3ffU);
        }
        append_utf8(text, code);
    }
    if (bytes.size() % 2 != 0) {
        text += '\0';  // half a character: the parser refuses it, with the line
    }
    return text;
}

std::string to_utf8(std::string_view bytes) {
    const bool unmarked = bytes.size() >= 2 && (bytes[0] == '\0') != (bytes[1] == '\0');
    if (bytes.starts_with("\xfe\xff") || (unmarked && bytes[0] == '\0')) {
        return from_utf16(bytes, true);
    }
    if (bytes.starts_with("\xff\xfe") || unmarked) {
        return from_utf16(bytes, false);
    }
    return std::string{bytes};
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
    const std::string utf8 = to_utf8(bytes);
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
    const kit::Descriptor file{open(path.c_str(), O_RDONLY | O_CLOEXEC)};
    if (!file) {
        throw refuse(kit::errno_text(errno));
    }
    std::string bytes;
    std::array<char, 4096> block{};
    while (const ssize_t count = read(file.get(), block.data(), block.size())) {
        if (count < 0 && errno != EINTR) {
            throw refuse(kit::errno_text(errno));
        }
        bytes.append(block.data(), static_cast<std::size_t>(std::max<ssize_t>(count, 0)));
        if (bytes.size() > largest_parameter_file) {
            throw refuse(fmt::format("it is larger than the limit of {} bytes", largest_parameter_file));
        }
    }
    return normalize_text(bytes);
}

}  // namespace ferry::mca
