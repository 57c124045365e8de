#include "tag/rendezvous_receiver.hpp"

namespace ferry::protocol {

using base::Endpoint;
using base::Header;
using Stage = Receive::Stage;

RendezvousReceiver::RendezvousReceiver(Channels& channels) : channels_{channels}, finder_{channels.worker.finder} {
    channels.worker.inbox.provide<&RendezvousReceiver::serve_body>(Service::body, *this, Header::reply);
    channels.worker.inbox.provide<&RendezvousReceiver::serve_written>(Service::written, *this, Header::reply);
}

ferry_status RendezvousReceiver::truncated(const Channel& channel, std::uint64_t tag, std::uint64_t size,
                                           std::uint64_t room) noexcept {
    support::guard([&] {
        support::fail(FERRY_ERR_TRUNCATED,
                      "a message of {} bytes with tag {:#x} from {} was cut to the {} bytes of its buffer", size, tag,
                      base::describe(channel.endpoint.peer), room);
    });
    return FERRY_ERR_TRUNCATED;
}

void RendezvousReceiver::begin(Receive& receive, Channel& channel, const Rts& message,
                               const RemoteBuffer* offer) noexcept {
    const Endpoint& endpoint = channel.endpoint;
    if (receive.envelope != nullptr) {
        *receive.envelope = {endpoint.peer, message.tag, message.size};
    }
    receive.resume = transfer_finished;
    receive.owner = this;
    receive.stage = Stage::matched;
    receive.channel = &channel;
    receive.message = message;
    receive.status = FERRY_DONE;
    receive.device_path = base::DevicePath::none;
    receive.end = std::min(message.size, receive.buffer.size());
    receive.next = receive.staged_bytes = std::min(message.head, receive.end);
    ++channel.exchanges;
    channels_.settle(channel, message.cost());

    if (offer != nullptr && should_read(receive, *offer)) {
        channels_.move_directly(receive, base::Transfer::Kind::get, *offer);
        // What could not be registered for a get cannot be for a put.
        receive.message.flags &= static_cast<std::uint16_t>(~Rts::may_write);
    }
}

bool RendezvousReceiver::should_read(const Receive& receive, const RemoteBuffer& offer) {
    const Channel& channel = *receive.channel;
    const base::EndpointConfig& config = channel.endpoint.lane.config();
    const bool from_device = offer.key.memory_kind == FERRY_MEMORY_DEVICE;
    return !channel.endpoint.failure &&
           (from_device || (config.get.reaches(offer.key.memory_kind) && config.can_use(offer.key))) &&
           (receive.buffer.contiguous() || receive.message.has(Rts::forced) ||
            receive.buffer.mean_stretch() >= channel.smallest_direct() || (from_device && receive.may_use_ipc()));
}

ferry_status RendezvousReceiver::deliver_to_device(Receive& receive, Channel& channel, std::uint64_t tag,
                                                   Bytes payload) noexcept {
    begin(receive, channel, {tag, payload.size(), payload.size(), 0, 0, Protocol::eager, 0}, nullptr);
    receive.awaits_head = false;
    upload(receive, 0, payload);
    return step(receive);
}

void RendezvousReceiver::upload(Receive& receive, std::uint64_t from, Bytes data) noexcept {
    base::DeviceCopier& copier = channels_.worker.copier;
    const auto fill = [&](std::span<std::byte> stretch) {
        ferry_device* const device = finder_.device_of(stretch);
        while (!stretch.empty()) {
            const Bytes part = data.first(std::min(stretch.size(), base::DeviceCopier::largest_pinned));
            if (device != nullptr) {
                copier.upload(device, stretch.data(), part, receive);
                ++receive.transfers;
                receive.device_path = base::DevicePath::staged;
            } else {
                support::copy(stretch.data(), part.data(), part.size());
            }
            stretch = stretch.subspan(part.size());
            data = data.subspan(part.size());
        }
        return true;
    };
    const std::uint64_t to = std::min(from + data.size(), receive.buffer.size());
    if (const ferry_status status = support::guard([&] { receive.buffer.for_each(from, to, fill); }); status < 0) {
        receive.fail(status);
    }
}

void RendezvousReceiver::transfer_finished(base::Continuation& self, ferry_status status) noexcept {
    auto& receive = static_cast<Receive&>(self);
    receive.end_transfer(status);
    receive.owner->proceed(receive);
}

ferry_status RendezvousReceiver::step(Receive& receive) noexcept {
    Channel& channel = *receive.channel;
    if (channel.aborted && (std::exchange(receive.awaits_head, false) || receive.next < receive.end)) {
        receive.fail(channel.endpoint.refuse());
    }
    if (receive.awaits_head || receive.transfers != 0) {
        return FERRY_POSTED;
    }
    // A body keeps coming after a failure here.
    if (receive.next < receive.end && (receive.status >= 0 || (receive.stage == Stage::invited && !channel.aborted))) {
        if (receive.stage == Stage::matched) {
            invite(receive);
        }
        return FERRY_POSTED;
    }
    if (receive.stage == Stage::matched && receive.message.has(Rts::wants_answer)) {
        const Received received{receive.message.send, static_cast<std::uint32_t>(receive.device_path)};
        channels_.signal(channel, Service::received, bytes_of(received),
                         receive.declines ? FERRY_ERR_CANCELLED : receive.status);
    }
    return conclude(receive);
}

void RendezvousReceiver::proceed(Receive& receive) noexcept {
    ferry_completion* const completion = receive.completion;
    const ferry_peer peer = receive.channel->endpoint.peer;
    if (const ferry_status status = step(receive); status != FERRY_POSTED) {
        channels_.worker.completions.finish(completion, peer, status);
    }
}

void RendezvousReceiver::invite(Receive& receive) noexcept {
    Channel& channel = *receive.channel;
    const Cts invitation{receive.message.send, receive.id, receive.next, receive.end};
    receive.stage = Stage::invited;
    if (receive.message.has(Rts::may_write) && receive.buffer.contiguous() && !channel.endpoint.failure &&
        receive.loan.open(channels_.commons, channel.endpoint, receive.buffer.whole().first(receive.end),
                          receive.buffer.device(), FERRY_ACCESS_WRITE)) {
        receive.message.protocol = Protocol::write;
        channels_.signal(channel, Service::invite, bytes_of(WithOffer<Cts>{invitation, receive.offer()}));
    } else {
        channels_.signal(channel, Service::invite, bytes_of(invitation));
    }
}

// Null if the endpoint has failed, so that the receive may have ended.
Receive* RendezvousReceiver::addressed(Endpoint& endpoint, std::uint64_t id) {
    if (endpoint.failure && channels_.of(endpoint).aborted) {
        return nullptr;
    }
    require(id < receives_.all().size());
    Receive& receive = receives_.all()[id];
    require(receive.stage == Stage::invited && &receive.channel->endpoint == &endpoint);
    return &receive;
}

void RendezvousReceiver::serve_body(Endpoint& endpoint, Header, Bytes data) {
    if (Receive* const receive = addressed(endpoint, take<BodyHeader>(data))) {
        require(data.size() <= receive->end - receive->next);
        write(*receive, receive->next, data);
        receive->next += data.size();
        receive->staged_bytes += data.size();
        receive->message.protocol = Protocol::streamed;
        proceed(*receive);
    }
}

void RendezvousReceiver::serve_written(Endpoint& endpoint, Header tag, Bytes data) {
    const auto written = take<Written>(data);
    if (Receive* const receive = addressed(endpoint, written.receive)) {
        require(receive->next <= written.to && written.to <= receive->end);
        receive->next = written.to;
        receive->learn(written.device_path);
        if (const ferry_status status = tag.status(); status < 0) {
            receive->fail(support::fail(status, "the sender could not write it: {}", support::status_name(status)));
            receive->end = receive->next;
        }
        proceed(*receive);
    }
}

ferry_status RendezvousReceiver::conclude(Receive& receive) noexcept {
    Channel& channel = *receive.channel;
    const Rts& message = receive.message;
    ferry_status status = receive.status;
    if (std::exchange(receive.declines, false)) {
        status = FERRY_DONE;
    } else if (status < 0) {
        support::guard([&] {
            support::fail(status, "the receive of {} bytes with tag {:#x} from {} failed: {}", message.size,
                          message.tag, base::describe(channel.endpoint.peer), receive.reason);
        });
    } else {
        receive.count(channel.endpoint.lane.counters->tagged_received);
        if (message.size > receive.end) {
            status = truncated(channel, message.tag, message.size, receive.end);
        }
    }
    --channel.exchanges;
    receive.loan.close();
    discard(receive);
    return status;
}

void RendezvousReceiver::abort(Channel& channel) {
    // By index, because a callback may add to it.
    for (std::size_t index = 0; index < receives_.all().size() && channel.exchanges != 0; ++index) {
        if (Receive& receive = receives_.all()[index]; receive.stage >= Stage::matched && receive.channel == &channel) {
            proceed(receive);
        }
    }
}

}  // namespace ferry::protocol
