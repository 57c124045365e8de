// The tests' own use of CUDA. They load whichever driver the system gives them, and only cases tagged [double] need
// more than a real one has.
//
//   FERRY_TEST_GPUS=N            the ranks take so many GPUs in turn
//   FERRY_TEST_DEVICE_PATH=PATH  data between devices is expected to be staged, or to go by gpudirect
#pragma once

#include "conformance/job.hpp"
#include "gpu/driver_calls.hpp"

namespace ferry::test {

/// Makes this rank's primary context current.
CUcontext start_cuda();
CUdevice own_gpu();
/// Polls, with no call of ferry's, for at most 20 seconds.
bool soon(const std::function<bool()>& condition);

enum class Place {
    host,
    heap,
    device,
    managed,
    pooled,       // the default pool, which cannot be exported
    shared_pool,  // a pool that can
    mapped,       // cuMemCreate, which can be exported
    mapped_private,
    mapped_in_pieces  // exportable, but a mapping for each granule
};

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

    /// For mapped_in_pieces: the offset of the last mapping, its end, and new memory in its place.
    [[nodiscard]] std::size_t last_mapping() const { return (mappings_.size() - 1) * mappings_.back(); }
    void unmap_last() const;
    void map_last() const;

private:
    CUdeviceptr map(Place place, std::size_t size);

    std::optional<Storage> on_host_;
    CUmemoryPool pool_ = nullptr;
    std::vector<std::size_t> mappings_;  // their sizes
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

    /// How a put or get between devices should travel, worked out from the parameters.
    [[nodiscard]] std::string device_path() const;
    /// The same for a long tagged message.
    [[nodiscard]] std::string message_path() const;
    /// Sends to the next rank and receives from the one before.
    void pass_on(const Gather& source, const Scatter& destination);
};

}  // namespace ferry::test
