#pragma once

#include <vector>

#include "mca/setting.hpp"
#include "support/log.hpp"

namespace ferry::mca {

bool is_parameter_name(std::string_view name);

/// Parses the output of normalize_text(). Throws at a syntax error, with the file and line.
std::vector<Setting> parse_parameter_file(std::string_view text, const std::string& path, Source source,
                                          support::Log& log);

}  // namespace ferry::mca
