// A worker's copies between a device and the host, and the pinned memory that they pass through.
#pragma once

#include <deque>

#include "core/endpoint.hpp"
#include "memory/accelerators.hpp"
#include "memory/heap.hpp"

namespace ferry::base {

class DeviceCopier {
    struct GiveBack {
        std::vector<std::byte*>* spare;
        void operator()(std::byte* block) const { spare->push_back(block); }  // there is room for all
    };

public:
    /// Pinned and page-aligned. It lies on the heap, so that every module can move it natively.
    using Pinned = std::unique_ptr<std::byte, GiveBack>;
    static constexpr std::size_t largest_pinned = FERRY_MAX_MESSAGE;

    DeviceCopier(memory::Accelerators& accelerators, memory::Heap& heap, support::Log& log, Scheduler& scheduler)
        : scheduler_{scheduler}, accelerators_{accelerators}, heap_{heap}, log_{log} {}
    DeviceCopier(const DeviceCopier&) = delete;
    DeviceCopier& operator=(const DeviceCopier&) = delete;
    ~DeviceCopier();

    /// With no device, it is only on the heap.
    Pinned take(ferry_device* device, std::size_t size);
    [[nodiscard]] const ferry_accelerator_operations& accelerator() const {
        return *accelerators_.require().operations;
    }

    /// `next` resumes from poll(), unless this throws.
    void start(ferry_device* device, ferry_copy_direction direction, void* destination, const void* source,
               std::size_t size, Continuation& next);
    /// The same for data that is only lent.
    void upload(ferry_device* device, std::byte* destination, Bytes data, Continuation& next);
    /// For a caller who has no way to wait.
    void download_now(ferry_device* device, std::byte* destination, Bytes source);

    [[nodiscard]] bool busy() const { return busy_; }
    int poll() noexcept;
    void finish_all() noexcept;

    /// Says once why an endpoint stages device memory, unless its module knows better.
    void explain_staging(Endpoint& endpoint) const;

private:
    struct Copy {
        kit::DeviceCopy running;
        Continuation* next;
        Pinned source{};
        std::size_t source_size = 0;
        std::string reason{};
    };

    struct Slab {
        ferry_device* device;
        std::byte* memory;
    };

    static constexpr std::size_t smallest_pinned = 4096;
    static constexpr std::size_t size_classes = 9;
    static_assert(smallest_pinned << (size_classes - 1) == largest_pinned);

    void add_slab(ferry_device* device, std::size_t block_size, std::vector<std::byte*>& spare);
    void pin_again(ferry_device* device);
    bool settle_oldest(bool waits) noexcept;

    bool busy_ = false;
    Scheduler& scheduler_;
    memory::Accelerators& accelerators_;
    memory::Heap& heap_;
    support::Log& log_;
    std::vector<Slab> pinned_slabs_;
    std::vector<ferry_device*> devices_seen_;
    std::array<std::vector<std::byte*>, size_classes> spare_;
    std::array<std::vector<std::byte*>, size_classes> spare_unpinned_;
    std::deque<Copy> copies_;  // the oldest first
    std::size_t settled_ = 0;  // so many have ended, and wait for poll()
    std::size_t bytes_uploading_ = 0;
};

}  // namespace ferry::base
