#pragma once

#include "endpoint.hpp"

namespace ferry::self {

/// Empty, since the only reachable process is this one.
struct Remote {};

class Port {
public:
    Port(kit::Scope scope, std::span<ControlBlock> controls, std::uint32_t worker, std::size_t ring_size,
         const ferry_btl_upcalls& upcalls)
        : control_{controls[worker]},
          upcalls_{upcalls},
          scope_{scope},
          controls_{controls},
          worker_{worker},
          ring_size_{ring_size} {}

    Endpoint& connect(Remote&, std::uint32_t worker, void* link) {
        return endpoints_.emplace_back(scope_, controls_, worker_, worker, ring_size_, refused_, inbound_rings_, link);
    }

    [[nodiscard]] const kit::ActivityWord& activity() const { return control_.activity; }

    int progress() noexcept {
        while (rings_seen_ != control_.ring_count.load(std::memory_order_relaxed)) [[unlikely]] {
            kit::guard([&] { return accept_ring(); });
        }
        int events = refused_.empty() ? 0 : refused_.poll();
        for (InboundRing& inbound : inbound_rings_) {
            events += read(inbound);
        }
        return events;
    }

    int check() noexcept {
        control_.doorbell.silence();
        int events = progress();
        for (InboundRing& inbound : inbound_rings_) {
            if (inbound.ring->disconnected.exchange(false)) {
                do {
                    inbound.reader.pause(false);
                } while (read(inbound) != 0);
                upcalls_.failed(inbound.link, 0, "it has closed the connection; its own errors give the reason");
                ++events;
            }
        }
        return events;
    }

    [[nodiscard]] int descriptor() const { return control_.doorbell.descriptor(); }

    bool arm() noexcept {
        control_.sleeps = true;
        std::atomic_thread_fence(std::memory_order_seq_cst);
        return control_.ring_count == rings_seen_ && refused_.prepare_to_sleep() &&
               std::ranges::none_of(inbound_rings_, [](const InboundRing& inbound) { return inbound.reader.ready(); });
    }

private:
    static constexpr int max_per_poll = 64;

    int read(InboundRing& inbound) const {
        const auto deliver = [&](std::uint32_t tag, const void* data, std::size_t size) {
            kit::deliver(upcalls_, inbound.link, tag, data, size);
        };
        return inbound.reader.drain(max_per_poll, deliver, [&] { controls_[inbound.ring->sender].doorbell.ring(); });
    }

    ferry_status accept_ring() {
        std::unique_lock lock{control_.mutex};
        Ring& ring = control_.rings[rings_seen_++];
        lock.unlock();
        const kit::Bytes address = scope_.context_address();
        void* link = nullptr;
        const ferry_status status = upcalls_.accept(upcalls_.port, address.data(), address.size(), ring.sender, &link);
        if (link != nullptr) {
            inbound_rings_.push_back({{ring.control, ring.span()}, &ring, link});
        }
        return status;
    }

    ControlBlock& control_;
    kit::RefusedWriters refused_;
    std::size_t rings_seen_ = 0;
    std::vector<InboundRing> inbound_rings_;
    const ferry_btl_upcalls& upcalls_;
    kit::Scope scope_;
    std::span<ControlBlock> controls_;
    std::uint32_t worker_;
    std::size_t ring_size_;

    std::deque<Endpoint> endpoints_;
};

}  // namespace ferry::self
