#include "tag/peer.hpp"

namespace ferry::tag {

Peers::Peers(core::Worker& worker)
    : resources_{worker.resources},
      share_{share_of_each_rank(resources_.settings.unexpected_limit, resources_.job.size)},
      reserve_{reserve_of(resources_.settings.unexpected_limit, resources_.job.size)} {
    worker.add_layer(*this);
    set_control_handler<Service::credit_request, &Peers::serve_credit_request>(worker, *this);
    set_control_handler<Service::credit_grant, &Peers::serve_credit_grant>(worker, *this);
}

// A rank's workers split its share. A process of another job has none, and must request credits first. Both sides must
// judge that alike, so it goes by the address, and not by the rank that the process has been given here.
void Peers::add_endpoint(Endpoint& endpoint) {
    const bootstrap::Job& job = resources_.job;
    const wireup::Route* const route = endpoint.route;
    const bool in_job = route == nullptr || endpoint.peer.rank == job.rank ||
                        (job.size > 1 && route->address.job == job.id && route->address.job_size == job.size);
    auto peer =
        std::make_unique<Peer>(endpoint, (in_job ? share_ : 0) / (route != nullptr ? route->address.workers : 1));
    if (route != nullptr) {
        const base::Capabilities& limits = route->main.config->capabilities;
        peer->credits.left = in_job ? route->address.unexpected_share / resources_.workers : 0;
        if (resources_.settings.protocol.value_or(Protocol::eager) == Protocol::eager) {
            // Longer ones gain by fragments, of which the receiver copies one while the sender writes the next.
            const std::uint64_t fragment = std::min(route->main.module->tuning.fragment_size, limits.max_send_size);
            peer->one_packet_below =
                std::min({limits.eager_limit, limits.max_send_size - Label::longest_prefix, fragment + fragment / 2}) +
                1;
        }
        peer->in_order_128 =
            route->main.module->tuning.in_order_128 || route->address.modules.at(route->main.peer_module).in_order_128;
    }
    endpoint.states[Peer::slot] = std::move(peer);
}

void Peers::request_credits(Peer& peer, std::uint64_t shortfall) {
    if (!std::exchange(peer.credits.requested, true)) {
        peer.endpoint.send_control({Service::credit_request, Header::control}, bytes_of(shortfall));
    }
}

void Peers::serve_credit_request(Endpoint& endpoint, Header, Bytes data) {
    const auto shortfall = take<std::uint64_t>(data);
    if (!endpoint.has_failed()) {
        endpoint.send_control({Service::credit_grant, Header::control},
                              bytes_of(peer_of(endpoint).window.answer(shortfall, reserve_)));
    }
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): a handler is a member
void Peers::serve_credit_grant(Endpoint& endpoint, Header, Bytes data) {
    peer_of(endpoint).credits.take(take<CreditGrant>(data));
}

void Peers::repay(Peer& peer) noexcept {
    if (const CreditGrant grant{peer.window.repay(reserve_)}; grant.bytes != 0) {
        peer.endpoint.send_control({Service::credit_grant, Header::control}, bytes_of(grant));
    }
}

}  // namespace ferry::tag
