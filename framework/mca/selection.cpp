#include "mca/selection.hpp"

#include <algorithm>

#include "support/error.hpp"
#include "support/text.hpp"

namespace ferry::mca {

Selection::Selection(const Parameter& parameter, std::span<const Alias> aliases)
    : description_{fmt::format("{} = {} (source: {})", parameter.name, parameter.value.text, parameter.source)} {
    const std::string lower = support::lower_case(parameter.value.text);
    const std::string_view list = support::trim(std::string_view{lower}.substr(0, lower.find('#')));
    excluding_ = list.starts_with('^');
    for (const std::string& word : support::split(list, ", \t")) {
        const std::size_t carets = std::min(word.find_first_not_of('^'), word.size());
        if (word.find('^', excluding_ ? carets : 0) != std::string::npos) {
            throw support::error(FERRY_ERR_CONFIGURATION,
                                 "{} both includes and excludes; write a,b for only these or ^a,b for all but these",
                                 description_);
        }
        if (carets < word.size()) {
            const std::string_view name = std::string_view{word}.substr(carets);
            const auto alias = std::ranges::find(aliases, name, &Alias::name);
            names_.emplace_back(alias != aliases.end() ? alias->plugin : name);
        }
    }
}

bool Selection::lists(const std::string& name) const { return std::ranges::count(names_, name) != 0; }

}  // namespace ferry::mca
