#include "tag/peer.hpp"

namespace ferry::protocol {

using base::Endpoint;
using base::Header;
using base::Transfer;

void Rendezvous::fail(ferry_status error) noexcept {
    if (status >= 0) {
        status = error;
        support::guard([&] { reason = support::last_error(); });
    }
}

Channels::Channels(base::Worker& its_worker, const base::Worker::ContextResources& shared, const bootstrap::Job& job)
    : worker{its_worker},
      commons{shared},
      job_{job},
      share_{share_of_each_rank(shared.settings.unexpected_limit, job.size)},
      reserve_{shared.settings.unexpected_limit - share_ * job.size} {
    worker.inbox.provide<&Channels::serve_ask>(Service::ask, *this, Header::reply);
    worker.inbox.provide<&Channels::serve_allow>(Service::allow, *this, Header::reply);
}

Channel& Channels::add(Endpoint& endpoint) {
    // A rank's workers split its share. One from another job has none, and begins by asking.
    const bool in_job = endpoint.peer.rank < job_.size;
    EagerCredits allowance;
    std::uint64_t window = in_job ? share_ : 0;
    std::uint64_t one_packet_below = 0;
    bool in_order_128 = false;
    if (endpoint.route != nullptr) {
        const base::Address& peer = endpoint.route->address;
        const base::Attachment& contact = *endpoint.lane.contact;
        const base::Capabilities& limits = contact.config->capabilities;
        allowance.left = in_job ? peer.unexpected_share / commons.directory.address_of(job_.rank).workers : 0;
        window /= peer.workers;
        if (commons.settings.protocol.value_or(Protocol::eager) == Protocol::eager) {
            one_packet_below = std::min(limits.eager_limit, limits.max_send_size - sizeof(Rts::tag)) + 1;
        }
        in_order_128 = contact.module->tuning.in_order_128 || peer.modules.at(contact.peer_module).in_order_128;
    }
    endpoint.channel =
        &channels_.emplace_back(Channel{endpoint, one_packet_below, allowance, EagerWindow{window}, in_order_128});
    return channels_.back();
}

void Channels::ask(Channel& channel, std::uint64_t shortfall) {
    if (!std::exchange(channel.allowance.asking, true)) {
        worker.outbox.send_control(channel.endpoint, Header::signal(Service::ask), bytes_of(shortfall));
    }
}

void Channels::serve_ask(Endpoint& endpoint, Header, Bytes data) {
    const auto shortfall = take<std::uint64_t>(data);
    if (!endpoint.failure) {
        worker.outbox.send_control(endpoint, Header::signal(Service::allow),
                                   bytes_of(of(endpoint).window.answer(shortfall, reserve_)));
    }
}

void Channels::serve_allow(Endpoint& endpoint, Header, Bytes data) {
    of(endpoint).allowance.take(take<CreditGrant>(data));
}

void Channels::repay(Channel& channel) noexcept {
    if (const CreditGrant grant{channel.window.repay(reserve_)}; grant.bytes != 0) {
        worker.outbox.send_control(channel.endpoint, Header::signal(Service::allow), bytes_of(grant));
    }
}

void Channels::abort(Channel& channel) {
    channel.aborted = true;
    channel.window.close(reserve_);
}

void Channels::move_directly(Rendezvous& exchange, Transfer::Kind kind, const RemoteBuffer& offer) const noexcept {
    Endpoint& endpoint = exchange.channel->endpoint;
    const auto move = [&](std::span<std::byte> stretch) {
        ferry_device* const device = exchange.buffer.device() != nullptr ? worker.finder.device_of(stretch) : nullptr;
        Transfer& transfer =
            worker.transfers.create(kind, &endpoint, {offer.offset + exchange.next, stretch.data(), stretch.size()});
        transfer.key = offer.key;
        transfer.now.device = device;
        if (!worker.transfers.can_register(transfer)) {
            worker.transfers.discard(transfer);
            return false;
        }
        transfer.now.device_report = &exchange.device_path;
        transfer.now.parent = &exchange;
        transfer.now.counters = endpoint.lane.counters;
        // The word that follows must not overtake the data.
        transfer.now.remote = kind == Transfer::Kind::put && !endpoint.lane.config().messages_follow_puts();
        const ferry_status status = worker.transfers.start(transfer);
        support::check(status);
        exchange.transfers += status == FERRY_POSTED ? 1 : 0;
        exchange.next += stretch.size();
        return true;
    };
    if (const ferry_status status =
            support::guard([&] { exchange.buffer.for_each(exchange.next, exchange.end, move); });
        status < 0) {
        exchange.fail(status);
    }
}

}  // namespace ferry::protocol
