#include "mca/parameter_file.hpp"

#include <algorithm>

#include "support/error.hpp"
#include "support/text.hpp"

namespace ferry::mca {
namespace {

constexpr std::string_view name_letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.";

class Parser {
public:
    Parser(std::string_view text, Origin origin, support::Log& log)
        : rest_{text}, origin_{std::move(origin)}, log_{log} {}

    std::vector<Setting> parse() {
        if (const std::size_t zero = rest_.find('\0'); zero != std::string_view::npos) {
            take(zero);
            refuse("this is not a text file");
        }
        for (skip_blanks(); !rest_.empty(); skip_blanks()) {
            if (at_line_end()) {
                take(1);
            } else if (rest_.front() == '-') {
                option();
            } else {
                assignment();
            }
        }
        return std::move(settings_);
    }

private:
    [[noreturn]] void refuse(const std::string& reason) const {
        throw support::error(FERRY_ERR_CONFIGURATION, "{}:{}: {}", origin_.file, origin_.line, reason);
    }

    [[nodiscard]] bool at_line_end() const { return rest_.empty() || rest_.front() == '\n'; }
    [[nodiscard]] bool at_blank() const { return rest_.starts_with(' ') || rest_.starts_with('\t'); }
    [[nodiscard]] bool at_quote() const { return rest_.starts_with('"') || rest_.starts_with('\''); }
    [[nodiscard]] std::string_view rest_of_line() const {
        return support::trim(rest_.substr(0, std::min<std::size_t>(rest_.find('\n'), 80)));
    }

    std::string_view take(std::size_t count) {
        const std::string_view taken = rest_.substr(0, count);
        rest_.remove_prefix(taken.size());
        origin_.line += static_cast<int>(std::ranges::count(taken, '\n'));
        return taken;
    }

    // Comments count as blanks.
    void skip_blanks() {
        while (true) {
            if (at_blank()) {
                take(1);
            } else if (rest_.starts_with('#') || rest_.starts_with("//")) {
                take(rest_.find('\n'));
            } else if (rest_.starts_with("/*")) {
                const std::size_t end = rest_.find("*/", 2);
                if (end == std::string_view::npos) {
                    refuse("this comment is never closed");
                }
                take(end + 2);
            } else {
                return;
            }
        }
    }

    std::string name() {
        const bool quoted = at_quote();
        const std::string_view line = rest_of_line();
        std::string found = quoted ? word() : std::string{take(rest_.find_first_not_of(name_letters))};
        if (!is_parameter_name(found)) {
            refuse(fmt::format("expected NAME = VALUE, found '{}'", line));
        }
        skip_blanks();
        return found;
    }

    // A quoted string, or the text up to a blank: so "a#b" and "a//b" hold no comment.
    std::string word() {
        if (!at_quote()) {
            return std::string{take(rest_.find_first_of(" \t\n"))};
        }
        const std::size_t end = rest_.find_first_of(std::string{rest_.front(), '\n'}, 1);
        if (end == std::string_view::npos || rest_[end] == '\n') {
            refuse("this quotation is never closed");
        }
        return std::string{take(end + 1).substr(1, end - 1)};
    }

    std::string value() {
        const bool quoted = at_quote();
        const int line = origin_.line;
        std::string text = word();
        while (true) {
            const std::string_view gap = rest_.substr(0, rest_.find_first_not_of(" \t"));
            skip_blanks();
            if (at_line_end() || origin_.line != line) {
                return text;
            }
            if (quoted) {
                refuse(fmt::format("unexpected '{}' after a quoted value", rest_of_line()));
            }
            text.append(gap).append(word());
        }
    }

    void assignment() {
        const Origin origin = origin_;
        const std::string_view line = rest_of_line();
        std::string key = name();
        if (!rest_.starts_with('=')) {
            refuse(fmt::format("expected NAME = VALUE, found '{}'", line));
        }
        take(1);
        skip_blanks();
        settings_.push_back({std::move(key), value(), origin});
    }

    // Parses one command-line option, such as --mca NAME VALUE. A line may hold several.
    void option() {
        const Origin origin = origin_;
        const std::string flag = word();
        skip_blanks();
        if (flag != "-mca" && flag != "--mca" && flag != "-x") {
            refuse(fmt::format("expected --mca NAME VALUE, found '{}'", flag));
        }
        const std::string key = name();
        if (flag != "-x") {
            if (at_line_end()) {
                refuse(fmt::format("{} {} lacks a value", flag, key));
            }
            settings_.push_back({key, word(), origin});
            return;
        }
        const bool assigned = rest_.starts_with('=');
        std::string text = assigned ? (take(1), word()) : "";
        if (assigned && key.starts_with(environment_prefix)) {
            settings_.push_back({key.substr(environment_prefix.size()), std::move(text), origin});
        } else {
            log_.warn(fmt::format(
                "{}:{}: '-x {}' is ignored, because ferry never changes the environment; export it yourself",
                origin.file, origin.line, key));
        }
    }

    std::string_view rest_;
    Origin origin_;
    support::Log& log_;
    std::vector<Setting> settings_;
};

}  // namespace

bool is_parameter_name(std::string_view name) {
    return !name.empty() && name.find_first_not_of(name_letters) == std::string_view::npos;
}

std::vector<Setting> parse_parameter_file(std::string_view text, const std::string& path, Source source,
                                          support::Log& log) {
    return Parser{text, {source, path, 1}, log}.parse();
}

}  // namespace ferry::mca
