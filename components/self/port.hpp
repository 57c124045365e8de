#pragma once

#include "endpoint.hpp"

namespace ferry::self {

/// The one process in reach needs no description.
struct Remote {};

class Port {
public:
    Port(kit::Scope scope, std::span<Door> doors, std::uint32_t worker, std::size_t ring_size,
         const ferry_btl_upcalls& upcalls)
        : door_{doors[worker]},
          upcalls_{upcalls},
          scope_{scope},
          doors_{doors},
          worker_{worker},
          ring_size_{ring_size} {}

    Endpoint& connect(Remote&, std::uint32_t worker, void* link) {
        return endpoints_.emplace_back(scope_, doors_, worker_, worker, ring_size_, refused_, inlets_, link);
    }

    [[nodiscard]] const kit::ActivityWord& activity() const { return door_.activity; }

    int progress() noexcept {
        while (channels_seen_ != door_.channel_count.load(std::memory_order_relaxed)) [[unlikely]] {
            kit::guard([&] { return accept_channel(); });
        }
        int events = refused_.empty() ? 0 : refused_.poll();
        for (Inlet& inlet : inlets_) {
            events += read(inlet);
        }
        return events;
    }

    int check() noexcept {
        door_.bell.silence();
        int events = progress();
        for (Inlet& inlet : inlets_) {
            if (inlet.channel->given_up.exchange(false)) {
                do {
                    inlet.reader.pause(false);
                } while (read(inlet) != 0);
                upcalls_.failed(inlet.link, 0, "it has given up the connection; its own errors say why");
                ++events;
            }
        }
        return events;
    }

    [[nodiscard]] int descriptor() const { return door_.bell.descriptor(); }

    bool arm() noexcept {
        door_.sleeps = true;
        std::atomic_thread_fence(std::memory_order_seq_cst);
        return door_.channel_count == channels_seen_ && refused_.prepare_to_sleep() &&
               std::ranges::none_of(inlets_, [](const Inlet& inlet) { return inlet.reader.ready(); });
    }

private:
    static constexpr int most_per_poll = 64;

    int read(Inlet& inlet) const {
        const auto deliver = [&](std::uint32_t tag, const void* data, std::size_t size) {
            kit::deliver(upcalls_, inlet.link, tag, data, size);
        };
        return inlet.reader.drain(most_per_poll, deliver, [&] { doors_[inlet.channel->sender].bell.ring(); });
    }

    ferry_status accept_channel() {
        std::unique_lock lock{door_.mutex};
        Channel& channel = door_.channels[channels_seen_++];
        lock.unlock();
        const kit::Bytes address = scope_.context_address();
        void* link = nullptr;
        const ferry_status status =
            upcalls_.accept(upcalls_.port, address.data(), address.size(), channel.sender, &link);
        if (link != nullptr) {
            inlets_.push_back({{channel.control, channel.span()}, &channel, link});
        }
        return status;
    }

    Door& door_;
    kit::RefusedWriters refused_;
    std::size_t channels_seen_ = 0;
    std::vector<Inlet> inlets_;
    const ferry_btl_upcalls& upcalls_;
    kit::Scope scope_;
    std::span<Door> doors_;
    std::uint32_t worker_;
    std::size_t ring_size_;

    std::deque<Endpoint> endpoints_;
};

}  // namespace ferry::self
