/* What only the double of the CUDA driver has. */
#ifndef CUDA_DOUBLE_CONTROL_H
#define CUDA_DOUBLE_CONTROL_H

#include <cuda.h>

#ifdef __cplusplus
extern "C" {
#endif

#if CUDA_VERSION < 12010
enum { CU_CTX_SYNC_MEMOPS = 0x80 };
CUresult cuCtxSetFlags(unsigned flags);
#endif

/* The function, named without its version, fails once, after so many more calls. */
void cudaDoubleFail(const char* function, int after, CUresult result);

/* How often a function has succeeded; or "injected failures", "pageable copies", "imported bytes" or "most imported
 * bytes". Asking for the last starts it afresh. */
long long cudaDoubleCount(const char* what);

#ifdef __cplusplus
}
#endif

#endif
