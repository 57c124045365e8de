// What becomes of a receive once it has matched an announcement.
#pragma once

#include "tag/peer.hpp"

namespace ferry::protocol {

class RendezvousReceiver;

struct Receive : Rendezvous {
    enum class Stage : std::uint8_t { free, posted, matched, invited };

    Stage stage = Stage::free;
    bool awaits_head = false;
    bool declines = false;  // it is ferry's own, for a message that nobody will receive
    RendezvousReceiver* owner = nullptr;
    support::ListHook<Receive> hook;

    // While it is posted.
    ferry_filter filter{};
    ferry_envelope* envelope = nullptr;
    Slot<Receive> slot;
    std::uint64_t order = 0;
};

class RendezvousReceiver {
public:
    explicit RendezvousReceiver(Channels& channels);
    RendezvousReceiver(const RendezvousReceiver&) = delete;
    RendezvousReceiver& operator=(const RendezvousReceiver&) = delete;

    /// Throws if the segments cannot be memory.
    [[gnu::always_inline]] Receive& create(Segments segments, ferry_envelope* envelope) {
        Receive& receive = take_numbered(receives_);
        try {
            receive.buffer.set(segments, finder_);
        } catch (const std::exception&) {
            discard(receive);
            throw;
        }
        receive.envelope = envelope;
        return receive;
    }

    void discard(Receive& receive) {
        receive.stage = Receive::Stage::free;
        receive.completion = nullptr;
        receives_.give_back(receive);
    }

    /// Ends a receive with a message that is all here and needs no answer. FERRY_POSTED if it goes on to a device.
    [[gnu::always_inline]] ferry_status deliver(Receive& receive, Channel& channel, std::uint64_t tag,
                                                Bytes payload) noexcept {
        if (receive.buffer.device() != nullptr) [[unlikely]] {
            return deliver_to_device(receive, channel, tag, payload);
        }
        if (receive.envelope != nullptr) {
            *receive.envelope = {channel.endpoint.peer, tag, payload.size()};
        }
        receive.buffer.write(0, payload);
        channel.endpoint.lane.counters->tagged_received.add(Protocol::eager, payload.size(), payload.size());
        channels_.settle(channel, cost_of(payload.size()));
        discard(receive);
        return payload.size() <= receive.buffer.size() ? FERRY_DONE
                                                       : truncated(channel, tag, payload.size(), receive.buffer.size());
    }

    /// Starts the read, if there is to be one. The caller sees to the head, and then calls step().
    void begin(Receive& receive, Channel& channel, const Rts& message, const RemoteBuffer* offer) noexcept;
    /// For one that has begun. What lies beyond its buffer is dropped.
    void write(Receive& receive, std::uint64_t from, Bytes data) noexcept {
        if (receive.buffer.device() == nullptr) [[likely]] {
            receive.buffer.write(from, data);
        } else {
            upload(receive, from, data);
        }
    }
    /// FERRY_POSTED while it goes on; otherwise how it has ended.
    ferry_status step(Receive& receive) noexcept;
    /// The same for one whose caller has been told FERRY_POSTED.
    void proceed(Receive& receive) noexcept;

    void abort(Channel& channel);
    [[nodiscard]] std::deque<Receive>& records() { return receives_.all(); }

private:
    [[gnu::cold]] static ferry_status truncated(const Channel& channel, std::uint64_t tag, std::uint64_t size,
                                                std::uint64_t room) noexcept;
    static void transfer_finished(base::Continuation& self, ferry_status status) noexcept;
    ferry_status deliver_to_device(Receive& receive, Channel& channel, std::uint64_t tag, Bytes payload) noexcept;
    void upload(Receive& receive, std::uint64_t from, Bytes data) noexcept;
    [[nodiscard]] static bool should_read(const Receive& receive, const RemoteBuffer& offer);
    void invite(Receive& receive) noexcept;
    Receive* addressed(base::Endpoint& endpoint, std::uint64_t id);
    void serve_body(base::Endpoint& endpoint, base::Header tag, Bytes data);
    void serve_written(base::Endpoint& endpoint, base::Header tag, Bytes data);
    ferry_status conclude(Receive& receive) noexcept;

    Channels& channels_;
    memory::DeviceFinder& finder_;
    support::Pool<Receive> receives_;
};

}  // namespace ferry::protocol
