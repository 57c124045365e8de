#pragma once

#include "bootstrap/bootstrap.hpp"

namespace ferry::bootstrap {

/// Joins the job of mpirun, prterun or srun. Null unless such a launcher has started this process.
std::unique_ptr<Bootstrap> join_pmix();

}  // namespace ferry::bootstrap
