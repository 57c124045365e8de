#pragma once

#include "rma/transfers.hpp"
#include "rma/wire.hpp"

namespace ferry::rma {

/// Serves the peers' emulated operations. Each access is checked against the live region, whatever the key said.
class EmulationTarget {
public:
    EmulationTarget(core::Worker& worker, Transfers& transfers, device::Staging& staging);
    EmulationTarget(const EmulationTarget&) = delete;
    EmulationTarget& operator=(const EmulationTarget&) = delete;
    ~EmulationTarget() = default;

private:
    using Header = core::Header;

    /// A request whose answer waits for a transfer or a device copy of this worker's.
    struct DeferredAnswer : core::Continuation {
        EmulationTarget* target = nullptr;
        Endpoint* endpoint = nullptr;
        Header request{0};
        Bytes data;  // in one of the next two
        ferry_atomic_value fetched{};
        device::Chunk downloaded;
        support::ListHook<DeferredAnswer> hook;
    };

    void serve_echo(Endpoint& endpoint, Header header, Bytes data);
    void serve_put(Endpoint& endpoint, Header header, Bytes data);
    void serve_get(Endpoint& endpoint, Header header, Bytes data);
    void serve_blocks(Endpoint& endpoint, Header header, Bytes data);
    void serve_atomic(Endpoint& endpoint, Header header, Bytes data);
    void serve_accumulate(Endpoint& endpoint, Header header, Bytes data);
    void serve_assist(Endpoint& endpoint, Header header, Bytes data);
    void serve_forward(Endpoint& endpoint, Header header, Bytes data);
    /// For `size` bytes in those blocks.
    [[gnu::cold]] void serve_on_device(Endpoint& endpoint, Header header, const RemoteAddress& address,
                                       kit::Blocks blocks, std::size_t size, Bytes data);
    [[gnu::cold]] ferry_status accumulate_on_device(const RemoteAddress& address, std::uint32_t rights,
                                                    const ferry_accumulate_args& accumulate) noexcept;

    /// Replaces a region's name by its slot and stamp, for an access of that size.
    [[gnu::always_inline]] void look_up(RemoteAddress& address, std::uint64_t size, std::uint32_t right) {
        if (address.slot == memory::by_name) {
            address = look_up_name(address, size, right);
        }
    }
    RemoteAddress look_up_name(RemoteAddress address, std::uint64_t size, std::uint32_t right);

    ferry_status resolve(const RemoteAddress& address, std::uint64_t size, std::uint32_t right, void*& memory) const {
        return regions_.resolve(address.slot, address.stamp, address.offset, size, right, memory);
    }

    ferry_device* resolve_on_device(const RemoteAddress& address, std::uint64_t size, std::uint32_t right,
                                    void*& memory) const {
        return regions_.resolve_on_device(address.slot, address.stamp, address.offset, size, right, memory);
    }

    template <class Start>
    void answer_after(Endpoint& endpoint, Header request, Start start);

    core::Worker& worker_;
    Transfers& transfers_;
    device::Staging& staging_;
    const memory::Regions& regions_;
    memory::Hazards& hazards_;
    support::Pool<DeferredAnswer> answers_;
    std::vector<std::byte> packed_;  // the data of an answer
    memory::NamedRegion last_named_;
};

}  // namespace ferry::rma
