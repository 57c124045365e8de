#include "protocol/channel.hpp"

namespace ferry::protocol {

using base::Link;
using base::Tag;
using base::Transfer;

void Exchange::fail(ferry_status error) noexcept {
    if (status >= 0) {
        status = error;
        support::guard([&] { reason = support::last_error(); });
    }
}

Channels::Channels(base::Worker& its_worker, const base::Worker::Commons& shared, const bootstrap::Job& job)
    : worker{its_worker},
      commons{shared},
      job_{job},
      share_{share_of_each_rank(shared.settings.unexpected_limit, job.size)},
      reserve_{shared.settings.unexpected_limit - share_ * job.size} {
    worker.inbox.provide<&Channels::serve_ask>(Service::ask, *this, Tag::reply);
    worker.inbox.provide<&Channels::serve_allow>(Service::allow, *this, Tag::reply);
}

Channel& Channels::add(Link& link) {
    // A rank's workers split its share. One from another job has none, and begins by asking.
    const bool in_job = link.peer.rank < job_.size;
    Allowance allowance;
    std::uint64_t window = in_job ? share_ : 0;
    std::uint64_t one_packet_below = 0;
    bool in_order_128 = false;
    if (link.route != nullptr) {
        const base::Address& peer = link.route->address;
        const base::Contact& contact = *link.lane.contact;
        const base::Capabilities& limits = contact.plan->capabilities;
        allowance.left = in_job ? peer.unexpected_share / commons.directory.address_of(job_.rank).workers : 0;
        window /= peer.workers;
        if (commons.settings.protocol.value_or(Protocol::eager) == Protocol::eager) {
            one_packet_below = std::min(limits.eager_limit, limits.max_send_size - sizeof(Announcement::tag)) + 1;
        }
        in_order_128 = contact.module->tuning.in_order_128 || peer.modules.at(contact.peer_module).in_order_128;
    }
    link.channel = &channels_.emplace_back(Channel{link, one_packet_below, allowance, Window{window}, in_order_128});
    return channels_.back();
}

void Channels::ask(Channel& channel, std::uint64_t shortfall) {
    if (!std::exchange(channel.allowance.asking, true)) {
        worker.outbox.tell(channel.link, Tag::signal(Service::ask), bytes_of(shortfall));
    }
}

void Channels::serve_ask(Link& link, Tag, Bytes data) {
    const auto shortfall = take<std::uint64_t>(data);
    if (!link.failure) {
        worker.outbox.tell(link, Tag::signal(Service::allow), bytes_of(of(link).window.answer(shortfall, reserve_)));
    }
}

void Channels::serve_allow(Link& link, Tag, Bytes data) { of(link).allowance.take(take<Grant>(data)); }

void Channels::repay(Channel& channel) noexcept {
    if (const Grant grant{channel.window.repay(reserve_)}; grant.bytes != 0) {
        worker.outbox.tell(channel.link, Tag::signal(Service::allow), bytes_of(grant));
    }
}

void Channels::abort(Channel& channel) {
    channel.aborted = true;
    channel.window.close(reserve_);
}

void Channels::move_directly(Exchange& exchange, Transfer::Kind kind, const Offer& offer) const noexcept {
    Link& link = exchange.channel->link;
    const auto move = [&](std::span<std::byte> stretch) {
        ferry_device* const device = exchange.buffer.device() != nullptr ? worker.finder.device_of(stretch) : nullptr;
        Transfer& transfer =
            worker.transfers.create(kind, &link, {offer.offset + exchange.next, stretch.data(), stretch.size()});
        transfer.key = offer.key;
        transfer.now.device = device;
        if (!worker.transfers.can_register(transfer)) {
            worker.transfers.discard(transfer);
            return false;
        }
        transfer.now.device_report = &exchange.device_path;
        transfer.now.parent = &exchange;
        transfer.now.tallies = link.lane.tallies;
        // The word that follows must not overtake the data.
        transfer.now.remote = kind == Transfer::Kind::put && !link.lane.plan().messages_follow_puts();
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
