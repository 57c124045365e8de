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
        broken
    };

    std::uint64_t token;   // the id of the receiving module; messages with another are dropped
    std::uint64_t serial;  // a reply repeats its request's
    // The ids under which the sender and the receiver know each other. A peer that has failed gets a new one.
    std::uint64_t from_session;
    std::uint64_t to_session;  // 0 if the sender has not heard it yet
    Identity from;
    Path path;  // as the sender sees it
    Kind kind;
    std::uint32_t qp;  // the requester's queue pair number; in a reply the acceptor's, or 0 to reject
    std::uint32_t from_worker;
    std::uint32_t to_worker;
    ferry_btl_connection connection{};  // of the two workers, as the sender sees it
    std::uint32_t next_psn = 0;         // for `broken`: all packets before this PSN were executed
    std::uint32_t padding = 0;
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
