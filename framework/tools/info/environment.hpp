// ferry_info --env: the variables that put other software on this installation.
#pragma once

#include <string>

namespace ferry::info {

/// Prints `export` lines for a POSIX shell. Throws if what they would name has not been built.
void print_environment(const std::string& software);

}  // namespace ferry::info
