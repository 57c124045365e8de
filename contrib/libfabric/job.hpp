#pragma once

#include <ferry/ferry.h>

namespace ferry::fi {

/// The job of a new endpoint's context. libfabric knows no jobs, so this goes by the launcher's variables. They size
/// the rings, give ranks their eager credits in advance, and number the ranks in ferry's messages as the runtime does.
ferry_bootstrap describe_job();

}  // namespace ferry::fi
