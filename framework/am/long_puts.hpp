#pragma once

#include "am/frame.hpp"
#include "tag/peer.hpp"

namespace ferry::protocol {

/// Longs that go by RDMA: a put, and once that has landed, the frame.
class LongPuts {
public:
    explicit LongPuts(Channels& channels) : worker_{channels.worker}, channels_{channels} {}

    /// Requests are bounded by credits, and replies by the peer's. This bounds the rest.
    [[nodiscard]] bool has_room(base::Endpoint& endpoint, std::uint32_t kind) const {
        return kind != FERRY_ONE_WAY || channels_.of(endpoint).longs < channels_.commons.settings.credits;
    }

    /// For a message that was admitted. `supplied` holds the payload if that is ferry's, and is taken if it is needed.
    ferry_status send(base::Endpoint& endpoint, const ferry_am& am, support::Block* supplied,
                      ferry_completion* completion);

    void for_each_completion(const std::function<void(ferry_completion*&)>& visit);

private:
    struct Put : base::Continuation {
        [[nodiscard]] Bytes frame() const { return std::span{frame_bytes}.first(frame_size); }

        void count() const {
            base::LongCounters& sent = channel->endpoint.lane.counters->longs_sent;
            device_path == base::DevicePath::none ? sent.rdma.add(size) : sent.device.add(device_path, size);
        }

        LongPuts* owner = nullptr;
        Channel* channel = nullptr;
        base::Header tag{0};
        alignas(8) std::array<std::byte, base::largest_frame> frame_bytes{};
        std::size_t frame_size = 0;
        std::uint64_t size = 0;
        base::DevicePath device_path = base::DevicePath::none;
        ferry_completion* completion = nullptr;  // unless a credit holds it
        ferry_completion* loan = nullptr;
        support::Block supplied;
        support::ListHook<Put> hook;
    };

    ferry_status send_copy(base::Endpoint& endpoint, ferry_am am);
    ferry_status start_transfer(Put& put, const ferry_am& am);
    static void landed(base::Continuation& self, ferry_status status) noexcept;

    base::Worker& worker_;
    Channels& channels_;
    support::Pool<Put> puts_;
};

}  // namespace ferry::protocol
