// cudaMemcpy and cudaMemset may return before they end, and ferry's streams and its peers' do not wait for them.
#pragma once

#include "driver.hpp"

namespace ferry::cuda {

/// Waits for the program's pending synchronous copies and memsets of the allocation, and makes its later ones end
/// before they return. `context` is the one in which ferry copies the allocation. Thread-safe.
void synchronise_memops(const Driver& driver, CUcontext context, const void* pointer);

}  // namespace ferry::cuda
