#pragma once

#include "base/worker.hpp"
#include "emulation/requests.hpp"

namespace ferry::emulation {

/// Serves peers' emulated operations. Each access is checked against the live region, whatever the key said.
class Target {
public:
    Target(base::Worker& worker, const memory::Regions& regions, std::uint32_t own_rank);
    Target(const Target&) = delete;
    Target& operator=(const Target&) = delete;

private:
    /// A request whose answer waits for a transfer or a copy of this worker's.
    struct Errand : base::Continuation {
        Target* target = nullptr;
        base::Link* link = nullptr;
        base::Tag request{0};
        ferry_atomic_value fetched{};
        base::DeviceCopier::Pinned downloaded;
        std::size_t answer_size = 0;
        support::ListHook<Errand> hook;
    };

    void serve_put(base::Link& link, base::Tag tag, kit::Bytes data);
    void serve_get(base::Link& link, base::Tag tag, kit::Bytes data);
    void serve_atomic(base::Link& link, base::Tag tag, kit::Bytes data);
    void serve_assist(base::Link& link, base::Tag tag, kit::Bytes data);
    void serve_forward(base::Link& link, base::Tag tag, kit::Bytes data);

    [[gnu::cold]] void serve_on_device(base::Link& link, base::Tag tag, const Place& place, kit::Bytes data);

    ferry_status resolve(const Place& place, std::uint64_t size, std::uint32_t right, void*& memory) const {
        return regions_.resolve(place.slot, place.stamp, place.offset, size, right, memory);
    }
    ferry_device* resolve_on_device(const Place& place, std::uint64_t size, std::uint32_t right, void*& memory) const {
        return regions_.resolve_on_device(place.slot, place.stamp, place.offset, size, right, memory);
    }
    Errand& errand_for(base::Link& link, base::Tag tag);
    void run(Errand& errand, base::Transfer& transfer);

    base::Worker& worker_;
    const memory::Regions& regions_;
    memory::Hazards& hazards_;
    std::uint32_t own_rank_;
    support::Pool<Errand> errands_;
};

}  // namespace ferry::emulation
