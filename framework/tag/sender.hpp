// Tagged sends. sender.cpp chooses a protocol and sends the first word; sender_steps.cpp does all that follows,
// and sender_device.cpp fetches what it needs from a device.
#pragma once

#include "tag/peer.hpp"

namespace ferry::protocol {

class Sender;

/// A stretch of a send's device memory, on the host.
struct Download : base::Continuation {
    Send* send = nullptr;
    std::uint64_t from = 0;
    std::uint64_t to = 0;
    std::uint32_t copies = 0;  // under way
    base::DeviceCopier::Pinned pinned;
};

struct Send : Rendezvous {
    enum class Stage : std::uint8_t { free, head, awaiting, writing, body };

    Stage stage = Stage::free;
    bool queued = false;  // in one of its channel's lists
    std::uint32_t receive = 0;
    std::uint64_t order = 0;
    Sender* owner = nullptr;
    support::ListHook<Send> hook;
    std::list<Download> downloads;
};

class Sender {
public:
    explicit Sender(Channels& channels);
    Sender(const Sender&) = delete;
    Sender& operator=(const Sender&) = delete;

    [[gnu::always_inline]] ferry_status send(ferry_peer peer, std::uint64_t tag, const void* data, std::size_t size,
                                             std::uint32_t flags, ferry_completion* completion) {
        base::Endpoint* const endpoint = worker_.endpoints.find(peer);
        Channel* const channel = endpoint != nullptr ? Channels::find(*endpoint) : nullptr;
        if (channel == nullptr || size >= channel->one_packet_below || cost_of(size) > channel->allowance.left ||
            !endpoint->clear() || flags != 0 || data == nullptr || worker_.finder.finds(data, size)) [[unlikely]] {
            const ferry_segment whole{const_cast<void*>(data), size};
            return send(peer, tag, {&whole, 1}, flags, completion);
        }
        void* room = nullptr;
        const ferry_status status = endpoint->reserve(sizeof tag + size, room);
        if (status == FERRY_DONE) [[likely]] {
            support::copy(static_cast<std::byte*>(room) + sizeof tag, data, size);
            std::memcpy(room, &tag, sizeof tag);
            endpoint->commit(eager_tag, sizeof tag + size);
            count_eager(*channel, size);
        }
        return status;
    }

    [[gnu::noinline]] ferry_status send(ferry_peer peer, std::uint64_t tag, Segments segments, std::uint32_t flags,
                                        ferry_completion* completion);

    /// Sends the heads and bodies that there is room for.
    int stream() noexcept;
    void abort(Channel& channel);
    [[nodiscard]] std::deque<Send>& records() { return sends_.all(); }

private:
    static constexpr base::Header eager_tag{static_cast<std::uint32_t>(Service::eager)};

    static void count_eager(Channel& channel, std::uint64_t size) {
        channel.allowance.left -= cost_of(size);
        channel.endpoint.lane.counters->tagged_sent.add(Protocol::eager, size, size);
    }

    ferry_status start(Send& send, bool synchronous);
    std::optional<Protocol> choose(Send& send);
    bool lend(Send& send) const;
    ferry_status send_in_one_packet(const Send& send);
    ferry_status announce(Send& send);

    static std::uint64_t alignment_of(const Send& send);
    static void transfer_finished(base::Continuation& self, ferry_status status) noexcept;
    Send* addressed(base::Endpoint& endpoint, std::uint32_t id);
    void serve_invite(base::Endpoint& endpoint, base::Header tag, Bytes data);
    void serve_received(base::Endpoint& endpoint, base::Header tag, Bytes data);
    static support::List<Send>& queue_of(const Send& send);
    void enqueue(Send& send) noexcept;
    bool push(Send& send) noexcept;
    Bytes downloaded(Send& send) noexcept;
    void download(Send& send, std::uint64_t from);
    void break_off(Send& send) noexcept;
    ferry_status step(Send& send) noexcept;
    void proceed(Send& send) noexcept;
    ferry_status conclude(Send& send) noexcept;
    void discard(Send& send) noexcept;

    base::Worker& worker_;
    Channels& channels_;
    support::Pool<Send> sends_;
    std::uint64_t last_order_ = 0;
    std::vector<Channel*> streaming_;
    std::vector<std::byte> packet_;
};

}  // namespace ferry::protocol
