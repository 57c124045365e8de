#pragma once

#include <functional>

#include "device.hpp"

namespace ferry::verbs {

/// What two modules say to each other outside any connection.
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

    std::uint64_t token;   // the id of the receiving module, which a stray letter lacks
    std::uint64_t serial;  // an answer repeats it
    Identity from;
    Path path;  // as the sender sees it
    Kind kind;
    std::uint32_t qp;  // the number of the caller's queue pair, or of the one that answers it; 0 for a refusal
    std::uint32_t from_worker;
    std::uint32_t to_worker;
    std::uint32_t next_psn = 0;  // of a broken queue pair: all packets before this one were carried out
    std::uint32_t padding = 0;
};

/// An unreliable datagram queue pair, for letters.
class Datagrams {
public:
    explicit Datagrams(const Device& device);

    [[nodiscard]] std::uint32_t number() const { return qp_->qp_num; }
    [[nodiscard]] int descriptor() const { return completions_.descriptor(); }
    [[nodiscard]] bool has_room() const { return !free_.empty(); }
    /// It may be lost, as when too many are on their way.
    void send(const CmMessage& message, ibv_ah& route, std::uint32_t peer_qp);
    /// Afterwards the descriptor tells of more.
    void receive(const std::function<void(const CmMessage&)>& handle);

private:
    void post_receive(std::uint64_t index) const;

    CompletionQueue completions_;
    Buffers buffers_;  // the first half for receives
    std::vector<std::uint64_t> free_;
    Owned<ibv_qp> qp_;
};

}  // namespace ferry::verbs
