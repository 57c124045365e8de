#pragma once

#include "opal.hpp"

namespace ferry::openmpi {

/// Fills in the module's entries for registration, puts, gets, atomics and flushes.
void offer_one_sided(mca_btl_base_module_t& module);

}  // namespace ferry::openmpi
