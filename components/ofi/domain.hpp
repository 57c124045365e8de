#pragma once

#include <rdma/fi_atomic.h>
#include <rdma/fi_domain.h>

#include <atomic>
#include <chrono>
#include <cstring>
#include <mutex>
#include <optional>
#include <span>
#include <unordered_map>

#include "discovery.hpp"
#include "wire.hpp"

namespace ferry::ofi {

using Clock = std::chrono::steady_clock;

fi_op op_of(std::uint32_t ferry_op);
fi_datatype datatype_of(std::uint32_t ferry_type);

/// One opened device, and the memory that is registered with it. Thread-safe.
class Domain {
public:
    /// `forced` has the bits of btl_ofi_force_modes.
    Domain(const Library& library, Device device, int forced, std::uint64_t seed);

    [[nodiscard]] const Library& library() const { return library_; }
    [[nodiscard]] const Device& device() const { return device_; }
    [[nodiscard]] fid_fabric* fabric() const { return fabric_.get(); }
    [[nodiscard]] fid_domain* native() const { return domain_.get(); }
    [[nodiscard]] bool has_mode(int mr_mode) const { return (mr_mode_ & mr_mode) != 0; }
    /// Otherwise a stale key drops the connection, hangs, ends the owner's process or reaches another region.
    [[nodiscard]] bool refuses_stale_keys() const { return refuses_stale_keys_; }
    /// Whether an access that ends with this error has failed alone, because of its key.
    [[nodiscard]] bool means_bad_key(int error) const {
        return error == FI_EACCES || error == FI_EKEYREJECTED || error == FI_ENOKEY || error == FI_EINVAL ||
               (error == FI_EIO && device_.quirks.is_cxi);
    }
    /// Whether gets land in a bounce buffer. libfabric cannot cancel a get, and a peer that was declared failed may
    /// still answer it. Software providers copy anyway, so bouncing is cheap and keeps late data out of the user's
    /// memory.
    [[nodiscard]] bool stages_gets() const { return device_.quirks.is_software && !has_mode(FI_MR_LOCAL); }
    static constexpr std::uint64_t largest_stage = 256U << 10U;  // so that it is still in the cache when it is copied
    /// Call it before each post. If a context mode is forced, overwrites the bytes that such a provider may overwrite.
    void poison_context(void* context) const {
        if (forced_context_size_ != 0) [[unlikely]] {
            std::memset(context, 0xfe, forced_context_size_);
        }
    }
    /// Removes the capabilities that the provider lacks.
    void limit_capabilities(ferry_btl_capabilities& capabilities) const;

    /// Registers memory with the provider. Under FI_MR_ENDPOINT it is bound to `endpoint`. `gpu` is the CUDA ordinal of
    /// device memory.
    [[nodiscard]] Owned<fid_mr> pin(std::span<std::byte> memory, std::uint64_t access, fid_ep* endpoint,
                                    std::optional<int> gpu = {});

    /// Registers a region, and returns its remote key.
    std::uint64_t add_region(const ferry_btl_key& key, fid_ep* endpoint, std::optional<int> gpu);
    /// Returns false while a peer holds the region. No new hold is granted then, and the ports recall the existing
    /// ones.
    bool try_remove_region(const ferry_btl_key& key);
    [[nodiscard]] void* descriptor_of(const ferry_btl_key& key);
    /// Answers a peer's key query. If the answer grants access, the peer holds the region until release().
    RegionInfo query_region(RegionId key);
    void release(RegionId key, std::uint32_t holds) noexcept;
    [[nodiscard]] bool is_recalled(RegionId key);
    /// A counter that increases whenever a region is recalled.
    [[nodiscard]] std::uint64_t recalls() const { return recalls_.load(std::memory_order_relaxed); }

private:
    struct Region {
        Owned<fid_mr> pinned;
        RegionInfo info;
        Clock::time_point since;
        bool is_brief;
        bool recalled = false;
        std::uint64_t holders = 0;
    };

    [[nodiscard]] bool has_atomic(std::uint32_t op, std::uint32_t type) const;

    Library library_;
    Device device_;
    int mr_mode_;
    bool endpoint_mode_forced_;
    bool refuses_stale_keys_ = false;
    std::size_t forced_context_size_;
    Owned<fid_fabric> fabric_;
    Owned<fid_domain> domain_;
    std::atomic<std::uint64_t> next_key_;
    std::atomic<std::uint64_t> recalls_{0};
    std::mutex mutex_;
    std::unordered_map<std::uint64_t, Region> regions_;  // by stamp
};

}  // namespace ferry::ofi
