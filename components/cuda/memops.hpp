// cudaMemcpy and cudaMemset may return before they end. These wait for such calls as are pending, and make later ones
// end before they return.
#pragma once

#include "driver.hpp"

namespace ferry::cuda {

/// For one allocation. False if that refuses, as mapped memory does.
bool synchronise_memops_of(const Driver& driver, CUcontext context, const void* pointer);
/// For all memory of the context, and of the calling thread's.
void synchronise_all_memops(const Driver& driver, CUcontext context);

}  // namespace ferry::cuda
