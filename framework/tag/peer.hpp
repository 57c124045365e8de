#pragma once

#include "tag/hash_queue.hpp"
#include "tag/wire.hpp"

namespace ferry::tag {

struct UnexpectedMessage;

/// What tag keeps for one endpoint.
struct Peer : core::LayerState {
    static constexpr std::size_t slot = 2;

    Peer(Endpoint& its_endpoint, std::uint64_t share) : endpoint{its_endpoint}, window{share} {}

    /// A shorter segment is not worth a get or put of its own.
    [[nodiscard]] std::uint64_t smallest_direct() const {
        return std::max(endpoint.lane.module().tuning.rdma_from, endpoint.lane.capabilities().eager_limit);
    }

    /// Sends a control message of a protocol.
    void send(Service::Id service, Bytes data, ferry_status status = FERRY_DONE) const noexcept {
        ++endpoint.worker.send_epoch;
        endpoint.send_control({service, Header::control, 0, status}, data);
    }

    Endpoint& endpoint;
    std::uint64_t one_packet_below = 0;  // for an eager payload; 0 if another protocol is forced
    EagerCredits credits;                // for our messages
    EagerWindow window;                  // for the peer's
    bool in_order_128 = false;
    bool prefers_single_copy = false;  // as the receiver has last measured, for messages that could be buffered
    std::uint32_t bufferable_sends = 0;
    std::uint32_t rendezvous = 0;  // sends and matched receives under way
    std::uint64_t runts_in_flight = 0;
    support::List<Slot<UnexpectedMessage>> awaiting_head{};  // in the order of their RTSs
};

inline Peer& peer_of(const Endpoint& endpoint) { return endpoint.state<Peer>(); }

/// Gives each endpoint its Peer, and runs the exchange of eager credits.
class Peers final : public core::Layer {
public:
    explicit Peers(core::Worker& worker);

    /// Asks for so many more eager credits, unless a request is on its way.
    static void request_credits(Peer& peer, std::uint64_t shortfall);

    /// Owes the peer the credits of a message whose payload no longer needs room here.
    void return_credits(Peer& peer, std::uint64_t cost) noexcept {
        if (peer.window.owe(cost)) [[unlikely]] {
            repay(peer);
        }
    }

    void add_endpoint(Endpoint& endpoint) override;
    void purge(Endpoint& endpoint) override { peer_of(endpoint).window.close(reserve_); }
    [[nodiscard]] bool is_busy_with(const Endpoint& endpoint) const override {
        return peer_of(endpoint).rendezvous != 0;
    }

private:
    void repay(Peer& peer) noexcept;
    void serve_credit_request(Endpoint& endpoint, Header header, Bytes data);
    void serve_credit_grant(Endpoint& endpoint, Header header, Bytes data);

    const core::ContextResources& resources_;
    std::uint64_t share_;
    std::uint64_t reserve_;
};

/// Makes `Member` the handler of one of tag's control messages.
template <Service::Id Id, auto Member, class Owner>
void set_control_handler(core::Worker& worker, Owner& owner) {
    worker.set_handler<Id, Member, Header::control>(owner, "a tagged message");
}

}  // namespace ferry::tag
