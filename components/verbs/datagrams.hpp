#pragma once

#include <functional>

#include "device.hpp"

namespace ferry::verbs {

/// A message between two connection managers. All kinds but reply and abort are retransmitted until the reply arrives.
struct CmMessage {
    enum class Kind : std::uint32_t {
        reply,
        connect_request,
        ping,
        disconnect,
        shutdown,
        pause,
        resume,
        abort,
        broken,   // the receiving queue pair is in the error state
        close,    // the sender has destroyed its queue pair
        reclaim,  // asks the sender for that
        credit    // for a sender that has had none, and whose queue pair may not be ready for them
    };
    /// As `qp` in a reply: the request waits for a queue pair, and must be repeated.
    static constexpr std::uint32_t queued = UINT32_MAX;

    std::uint64_t token = 0;   // the id of the receiving module; messages with another are dropped
    std::uint64_t serial = 0;  // a reply repeats its request's
    // The ids under which the sender and the receiver know each other. A peer that has failed gets a new one.
    std::uint64_t from_session = 0;
    std::uint64_t to_session = 0;  // 0 if the sender has not heard it yet
    Identity from{};
    Path path{};  // as the sender sees it
    Kind kind = Kind::reply;
    std::uint32_t qp = 0;  // the requester's queue pair number; in a reply the acceptor's, or 0 to reject
    std::uint32_t from_worker = 0;
    std::uint32_t to_worker = 0;
    ferry_btl_connection connection{};  // of the two workers, as the sender sees it
    std::uint64_t request = 0;          // names a pair of queue pairs, by the serial of its connect request
    std::uint32_t credits = 0;          // how many messages may be sent on them in all
    std::uint32_t next_psn = 0;         // for `broken`: all packets before this PSN were executed
};

/// The unreliable datagram (UD) queue pair that carries CM messages.
class Datagrams {
public:
    explicit Datagrams(const Device& device);

    [[nodiscard]] std::uint32_t number() const { return qp_->qp_num; }
    [[nodiscard]] int descriptor() const { return completions_.descriptor(); }
    [[nodiscard]] bool has_room() const { return !free_.empty(); }
    /// The message may be lost, and is dropped if the send queue is full.
    void send(const CmMessage& message, ibv_ah& route, std::uint32_t peer_qp);
    /// Handles all received messages, and arms the descriptor for the next.
    void receive(const std::function<void(const CmMessage&)>& handle);

private:
    void post_receive(std::uint64_t index) const;

    CompletionQueue completions_;
    Buffers buffers_;  // the first half for receives
    std::vector<std::uint64_t> free_;
    Owned<ibv_qp> qp_;
};

}  // namespace ferry::verbs
