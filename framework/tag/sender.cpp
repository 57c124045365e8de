#include "tag/sender.hpp"

#include "tag/runt.hpp"

namespace ferry::protocol {
namespace {

// A read that needs the sender's progress saves only half a round trip, and software tends to stage it.
constexpr std::uint64_t software_writes_from = std::uint64_t{512} << 10U;

bool can_write(const Send& send) {
    return send.channel->endpoint.lane.config().put.memory != 0 && send.message.size != 0;
}

std::uint64_t runt_of(const Send& send, std::uint64_t alignment) {
    const Channel& channel = *send.channel;
    if (channel.endpoint.lane.config().capabilities.max_send_size < alignment || send.may_use_ipc()) {
        return 0;
    }
    const std::uint64_t affordable = channel.allowance.left - std::min(channel.allowance.left, cost_of_record);
    return runt_size(std::min(channel.endpoint.lane.tuning().runt_size, channel.runts_in_flight + affordable),
                     channel.runts_in_flight, send.message.size, alignment);
}

}  // namespace

Sender::Sender(Channels& channels) : worker_{channels.worker}, channels_{channels} {
    worker_.inbox.provide<&Sender::serve_invite>(Service::invite, *this, base::Header::reply);
    worker_.inbox.provide<&Sender::serve_received>(Service::received, *this, base::Header::reply);
}

std::uint64_t Sender::alignment_of(const Send& send) {
    return runt_alignment(send.buffer.device() != nullptr ? FERRY_MEMORY_DEVICE : FERRY_MEMORY_HOST,
                          send.channel->in_order_128);
}

ferry_status Sender::send(ferry_peer peer, std::uint64_t tag, Segments segments, std::uint32_t flags,
                          ferry_completion* completion) {
    if ((flags & ~std::uint32_t{FERRY_SEND_SYNCHRONOUS}) != 0) {
        throw support::error(FERRY_ERR_ARGUMENT, "{:#x} is not a set of send flags", flags);
    }
    if (peer.rank == FERRY_ANY_RANK) {
        throw support::error(FERRY_ERR_ARGUMENT, "a send needs a rank; only a receive may take any");
    }
    Channel& channel = channels_.of(base::Messenger::sendable(worker_.endpoints.get(peer)));
    Send& send = take_numbered(sends_);
    send.resume = transfer_finished;
    send.owner = this;
    send.channel = &channel;
    send.status = FERRY_DONE;
    send.device_path = base::DevicePath::none;
    ferry_status status = support::guard([&] {
        send.buffer.set(segments, worker_.finder);
        send.message = {tag, send.buffer.size(), 0, send.id, 0, Protocol::eager, 0};
        return start(send, flags != 0);
    });
    if (status != FERRY_POSTED) {
        discard(send);
        return status;
    }
    ++channel.exchanges;
    send.stage = Send::Stage::head;
    send.next = 0;
    send.end = send.staged_bytes = send.message.head;
    if (send.end != 0 && (!channel.heads_out.empty() || !push(send))) {
        enqueue(send);
    }
    if (status = step(send); status == FERRY_POSTED) {
        base::CompletionDispatcher::begin(send.completion = completion);
    }
    return status;
}

// FERRY_POSTED if it has been announced.
ferry_status Sender::start(Send& send, bool synchronous) {
    const Channel& channel = *send.channel;
    Rts& message = send.message;
    const std::optional<Protocol> protocol =
        channel.endpoint.clear() || worker_.outbox.may_hold(channel.endpoint, 0) ? choose(send) : std::nullopt;
    if (!protocol) {
        return FERRY_RETRY;
    }
    if (protocol == Protocol::eager && !synchronous && message.size < channel.one_packet_below &&
        send.buffer.device() == nullptr) {
        return send_in_one_packet(send);
    }
    send.order = ++last_order_;
    message.protocol = *protocol;
    message.head = protocol == Protocol::eager          ? message.size
                   : protocol == Protocol::runting_read ? runt_of(send, alignment_of(send))
                                                        : 0;
    if (protocol == Protocol::runting_read && message.head == 0) {
        message.protocol = Protocol::read;
    }
    const auto set = [&](Rts::Flag flag, bool holds) {
        message.flags = static_cast<std::uint16_t>(message.flags | (holds ? flag : 0));
    };
    set(Rts::wants_answer, synchronous || protocol != Protocol::eager);
    set(Rts::may_write, protocol != Protocol::streamed && can_write(send));
    set(Rts::forced, protocol == channels_.commons.settings.protocol);
    return announce(send);
}

// Nothing while the receiver is asked for more allowance.
std::optional<Protocol> Sender::choose(Send& send) {
    Channel& channel = *send.channel;
    const std::uint64_t size = send.message.size;
    const std::optional<Protocol> forced = channels_.commons.settings.protocol;
    const bool forced_read = forced == Protocol::read || forced == Protocol::runting_read;
    if (forced == Protocol::streamed || (forced == Protocol::write && can_write(send)) || (forced_read && lend(send))) {
        return forced;
    }
    const bool by_ipc = send.may_use_ipc();
    const bool is_short = size <= (by_ipc ? channel.endpoint.lane.tuning().device_eager_limit
                                          : channel.endpoint.lane.config().capabilities.eager_limit);
    if (is_short || forced == Protocol::eager) {
        if (cost_of(size) <= channel.allowance.left) {
            return Protocol::eager;
        }
        if (!channel.allowance.denied) {
            channels_.ask(channel, cost_of(size) - channel.allowance.left);
            return std::nullopt;
        }
    }
    if (is_short || (!by_ipc && send.buffer.mean_stretch() < channel.smallest_direct())) {
        return Protocol::streamed;
    }
    const bool prefers_write = channel.endpoint.lane.config().capabilities.needs_target != 0 &&
                               size >= software_writes_from && can_write(send);
    if (!forced_read && !prefers_write && lend(send)) {
        return Protocol::runting_read;
    }
    return can_write(send) ? Protocol::write : Protocol::streamed;
}

bool Sender::lend(Send& send) const {
    return send.buffer.contiguous() && send.loan.open(channels_.commons, send.channel->endpoint, send.buffer.whole(),
                                                      send.buffer.device(), FERRY_ACCESS_READ);
}

ferry_status Sender::send_in_one_packet(const Send& send) {
    const Bytes tag = bytes_of(send.message.tag);
    packet_.resize(std::max(packet_.size(), tag.size() + send.message.size));
    const std::span packet{packet_.data(), tag.size() + send.message.size};
    std::ranges::copy(tag, packet.begin());
    send.buffer.read(0, packet.subspan(tag.size()));
    const ferry_status status = worker_.outbox.post(send.channel->endpoint, eager_tag, packet);
    if (status == FERRY_DONE) {
        count_eager(*send.channel, send.message.size);
    }
    return status;
}

ferry_status Sender::announce(Send& send) {
    Channel& channel = *send.channel;
    const Rts& message = send.message;
    const auto post = [&](const auto& word) {
        return worker_.outbox.post(channel.endpoint, base::Header::signal(Service::announce), bytes_of(word));
    };
    const ferry_status status = message.reads() ? post(WithOffer<Rts>{message, send.offer()}) : post(message);
    if (status != FERRY_DONE) {
        return status;
    }
    channel.allowance.left -= message.cost();
    channel.runts_in_flight += message.reads() ? message.head : 0;
    return FERRY_POSTED;
}

}  // namespace ferry::protocol
