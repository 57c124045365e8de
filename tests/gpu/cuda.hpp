// The tests' own use of CUDA. They load whichever driver the system gives them, and only cases tagged [double] need
// more than a real one has.
//
//   FERRY_TEST_GPUS=N             the ranks take so many GPUs in turn
//   FERRY_TEST_DEVICE_PATH=staged IPC is expected to be impossible
#pragma once

#include <cuda.h>

#include "conformance/job.hpp"
#include "doubles/cuda/control.h"

// In two steps, since <cuda.h> renames many functions to their current versions.
#define FERRY_QUOTE(name) #name
#define DRIVER(function) reinterpret_cast<decltype(&(function))>(ferry::test::driver_symbol(FERRY_QUOTE(function)))

namespace ferry::test {

/// Loads the driver.
void* driver_symbol(const char* name);
bool driver_is_loaded();
void must(CUresult result);
/// Makes this rank's primary context current.
CUcontext start_cuda();
CUdevice own_gpu();

inline long long double_count(const char* what) { return DRIVER(cudaDoubleCount)(what); }

enum class Place { host, heap, device, managed, pooled };

/// Memory in any place, reached only in the ways that a device's allows.
class Space {
public:
    Space(const Context& context, Place place, std::size_t size);
    Space(const Space&) = delete;
    Space& operator=(const Space&) = delete;
    ~Space();

    [[nodiscard]] std::span<std::byte> bytes(std::size_t offset = 0, std::size_t size = std::dynamic_extent) const {
        return bytes_.subspan(offset, size);
    }
    void write(Bytes data, std::size_t offset = 0) const;
    [[nodiscard]] std::vector<std::byte> read(std::size_t offset = 0, std::size_t size = std::dynamic_extent) const;

private:
    std::optional<Storage> on_host_;
    std::span<std::byte> bytes_;
};

/// Each rank's space, registered, with the key of the next rank's.
struct Exposed : Space {
    Exposed(Job& job, Place place, std::size_t size, const RegionOptions& options = {})
        : Space{job.context, place, size},
          region{job.context, bytes(), options},
          next{job.context.exchange(region.remote())[job.next]} {}

    Region<> region;
    Remote<> next;
};

struct GpuJob : Job {
    explicit GpuJob(Parameters parameters = {}) : Job{std::move(parameters)} { start_cuda(); }

    /// Whether a put or get between devices should go by IPC, worked out from the parameters.
    [[nodiscard]] bool shares(const std::string& operation) const;
    /// The same for a tagged message.
    [[nodiscard]] bool shares_messages() const;
    /// Sends to the next rank and receives from the one before.
    void pass_on(const Gather& source, const Scatter& destination);
};

}  // namespace ferry::test
