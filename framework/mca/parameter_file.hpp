#pragma once

#include <vector>

#include "mca/setting.hpp"
#include "support/log.hpp"

namespace ferry::mca {

bool is_parameter_name(std::string_view name);

/// The settings in normalized text, in order. A line that makes no sense throws, with its place.
std::vector<Setting> parse_parameter_file(std::string_view text, const std::string& path, Source source,
                                          support::Log& log);

}  // namespace ferry::mca
