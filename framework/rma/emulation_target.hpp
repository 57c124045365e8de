#pragma once

#include "core/worker.hpp"
#include "rma/wire.hpp"

namespace ferry::emulation {

/// Serves peers' emulated operations. Each access is checked against the live region, whatever the key said.
class Target {
public:
    Target(base::Worker& worker, const memory::Regions& regions, std::uint32_t own_rank);
    Target(const Target&) = delete;
    Target& operator=(const Target&) = delete;

private:
    /// A request whose answer waits for a transfer or a copy of this worker's.
    struct DeferredAnswer : base::Continuation {
        Target* target = nullptr;
        base::Endpoint* endpoint = nullptr;
        base::Header request{0};
        ferry_atomic_value fetched{};
        base::DeviceCopier::Pinned downloaded;
        std::size_t answer_size = 0;
        support::ListHook<DeferredAnswer> hook;
    };

    void serve_put(base::Endpoint& endpoint, base::Header tag, kit::Bytes data);
    void serve_get(base::Endpoint& endpoint, base::Header tag, kit::Bytes data);
    void serve_atomic(base::Endpoint& endpoint, base::Header tag, kit::Bytes data);
    void serve_assist(base::Endpoint& endpoint, base::Header tag, kit::Bytes data);
    void serve_forward(base::Endpoint& endpoint, base::Header tag, kit::Bytes data);

    [[gnu::cold]] void serve_on_device(base::Endpoint& endpoint, base::Header tag, const RemoteAddress& place,
                                       kit::Bytes data);

    ferry_status resolve(const RemoteAddress& place, std::uint64_t size, std::uint32_t right, void*& memory) const {
        return regions_.resolve(place.slot, place.stamp, place.offset, size, right, memory);
    }
    ferry_device* resolve_on_device(const RemoteAddress& place, std::uint64_t size, std::uint32_t right,
                                    void*& memory) const {
        return regions_.resolve_on_device(place.slot, place.stamp, place.offset, size, right, memory);
    }
    DeferredAnswer& errand_for(base::Endpoint& endpoint, base::Header tag);
    void run(DeferredAnswer& errand, base::Transfer& transfer);

    base::Worker& worker_;
    const memory::Regions& regions_;
    memory::Hazards& hazards_;
    std::uint32_t own_rank_;
    support::Pool<DeferredAnswer> errands_;
};

}  // namespace ferry::emulation
