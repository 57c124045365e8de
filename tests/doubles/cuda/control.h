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

/* From now on every call fails with this result, as after a fault in a kernel. */
void cudaDoubleBreak(CUresult result);

/* The GPU has so many more bytes for this process; a negative number means no limit. Freed memory counts for as long as
 * a handle, a descriptor or a NIC has it. */
void cudaDoubleLimitMemory(long long bytes);

/* Where a NIC finds device memory; NULL for any other. */
void* cudaDoubleBusAddress(const void* memory);

/* How often a function has succeeded; or "injected failures", "pageable copies", "host copies", "held bytes", "open
 * handles" or "most open handles". Asking for the last starts it afresh. */
long long cudaDoubleCount(const char* what);

#ifdef __cplusplus
}
#endif

#endif
