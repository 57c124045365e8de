#pragma once

#include <ferry/ferry.hpp>

/// The benchmark's own use of CUDA.
namespace ferry::perf::gpu {

/// Loads the driver, and assigns GPUs to ranks round-robin. Throws if there is none.
void start(Rank rank);
bool has(const void* memory);

void* allocate(std::size_t size);
void free(void* memory);
/// Copies `times` times, and waits after each `window` and at the end. Either buffer may be host memory.
void copy(void* destination, const void* source, std::size_t size, std::uint64_t times = 1, std::uint64_t window = 1);

using IpcHandle = std::array<char, 64>;
IpcHandle export_handle(void* memory);
std::shared_ptr<std::byte> open_handle(const IpcHandle& handle);

}  // namespace ferry::perf::gpu
