#pragma once

#include "opal.hpp"

namespace ferry::openmpi {

/// Fills in the module's entries for sending.
void offer_messages(mca_btl_base_module_t& module);
/// Hands what arrives at the transport's worker to Open MPI. A BTL tag is a handler id.
void receive_messages();

}  // namespace ferry::openmpi
