#pragma once

#include "bootstrap/bootstrap.hpp"

namespace ferry::bootstrap {

/// Null unless ferry_run started this process.
std::unique_ptr<Bootstrap> join_ferry_run();

}  // namespace ferry::bootstrap
