#pragma once

#include "tag/operation.hpp"

namespace ferry::tag {

class MatchedReceives;

struct Receive : Operation {
    enum class Stage : std::uint8_t { free, posted, matched, cts_sent };

    Stage stage = Stage::free;
    bool awaits_head = false;
    bool discards = false;  // it is ferry's own, for a message that nobody will receive
    MatchedReceives* owner = nullptr;
    support::ListHook<Receive> hook;

    // While it is posted.
    ferry_filter filter{};
    ferry_arrival* arrival = nullptr;  // null unless it takes many messages
    std::uint64_t least = 0;           // the room that such a one needs to stay posted
    ferry_envelope* envelope = nullptr;
    std::uint64_t order = 0;
    Slot<Receive> slot;
    Slot<Receive> completion_slot;
};

/// Owns the records of receives, and finishes each once it has matched a message.
class MatchedReceives {
public:
    explicit MatchedReceives(const WorkerParts& parts);
    MatchedReceives(const MatchedReceives&) = delete;
    MatchedReceives& operator=(const MatchedReceives&) = delete;
    ~MatchedReceives() = default;

    /// Throws if the segments cannot be memory.
    [[gnu::always_inline]] Receive& create(device::Segments segments, ferry_envelope* envelope) {
        Receive& receive = take_numbered(receives_);
        try {
            receive.buffer.set(segments, parts_.finder);
        } catch (const std::exception&) {
            discard(receive);
            throw;
        }
        receive.envelope = envelope;
        return receive;
    }

    /// The same for host memory, if that takes no allocation and cannot throw; otherwise null.
    [[gnu::always_inline]] Receive* create_at_once(ferry_segment memory, ferry_envelope* envelope) noexcept {
        Receive* const receive = receives_.spare();
        if (receive == nullptr || !receive->buffer.set_on_host(memory)) [[unlikely]] {
            return nullptr;
        }
        receives_.take();
        receive->envelope = envelope;
        return receive;
    }

    void discard(Receive& receive) {
        receive.stage = Receive::Stage::free;
        receive.completion = nullptr;
        receives_.give_back(receive);
    }

    /// Ends a receive with a message that is all here and needs no answer. FERRY_POSTED while a device copies it.
    [[gnu::always_inline]] ferry_status deliver(Receive& receive, Peer& peer, const Label& label,
                                                Bytes payload) noexcept {
        if (receive.buffer.device() != nullptr) [[unlikely]] {
            return deliver_to_device(receive, peer, label, payload);
        }
        if (receive.envelope != nullptr) {
            *receive.envelope = label.envelope(peer.endpoint.peer, payload.size());
        }
        receive.buffer.write(0, payload);
        peer.endpoint.lane.counters->tagged_received.of(Protocol::eager).add(payload.size());
        parts_.peers.return_credits(peer, cost_of(payload.size()));
        discard(receive);
        return payload.size() <= receive.buffer.size()
                   ? FERRY_DONE
                   : truncated(peer, label.tag, payload.size(), receive.buffer.size());
    }

    /// Begins a rendezvous, and starts its gets if the sender's buffer is worth reading. The caller sees to the head,
    /// and then calls step().
    void begin(Receive& receive, Peer& peer, const Rts& rts, const RemoteBuffer* remote) noexcept;
    /// Stores a fragment. What lies beyond the receive's buffer is dropped.
    void write(Receive& receive, std::uint64_t offset, Bytes data) const noexcept;
    /// FERRY_POSTED while it goes on; otherwise how it has ended.
    ferry_status step(Receive& receive) noexcept;
    /// The same for a receive that has been given FERRY_POSTED, and so is completed if it ends.
    void resume(Receive& receive) noexcept;

    void purge(const Peer& peer);
    [[nodiscard]] std::deque<Receive>& records() { return receives_.all(); }

private:
    [[gnu::cold]] static ferry_status truncated(const Peer& peer, std::uint64_t tag, std::uint64_t size,
                                                std::uint64_t room) noexcept;
    ferry_status deliver_to_device(Receive& receive, Peer& peer, Label label, Bytes payload) noexcept;
    void serve_body(Endpoint& endpoint, Header header, Bytes data);
    void serve_sender_fin(Endpoint& endpoint, Header header, Bytes data);
    ferry_status conclude(Receive& receive) noexcept;

    WorkerParts parts_;
    support::Pool<Receive> receives_;
};

}  // namespace ferry::tag
