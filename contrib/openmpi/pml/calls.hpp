#pragma once

#include "ompi.hpp"

namespace ferry::openmpi::pml {

/// Fills in the calls for communicators, sends, receives and probes.
void offer_calls(mca_pml_base_module_t& module);

/// Starts persistent requests.
int start_requests(std::size_t count, ompi_request_t** requests) noexcept;

}  // namespace ferry::openmpi::pml
