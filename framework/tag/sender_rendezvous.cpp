// What becomes of a send once it has been announced.
#include "tag/runt.hpp"
#include "tag/sender.hpp"

namespace ferry::protocol {

using base::Endpoint;
using base::Header;
using Stage = Send::Stage;

// Null if the endpoint has failed, so that the send may have ended.
Send* Sender::addressed(Endpoint& endpoint, std::uint32_t id) {
    if (endpoint.failure && channels_.of(endpoint).aborted) {
        return nullptr;
    }
    require(id < sends_.all().size());
    Send& send = sends_.all()[id];
    require(send.stage == Stage::awaiting && &send.channel->endpoint == &endpoint);
    send.channel->runts_in_flight -= send.message.reads() ? send.message.head : 0;
    return &send;
}

void Sender::serve_received(Endpoint& endpoint, Header tag, Bytes data) {
    const auto received = take<Received>(data);
    Send* const send = addressed(endpoint, received.send);
    if (send == nullptr) {
        return;
    }
    send->learn(received.device_path);
    if (const ferry_status status = tag.status(); status == FERRY_ERR_CANCELLED) {
        send->fail(support::fail(status, "that worker was destroyed, and never received it"));
    } else if (status < 0) {
        send->fail(support::fail(status, "the receiver could not read it: {}", support::status_name(status)));
    }
    send->stage = Stage::body;
    proceed(*send);
}

void Sender::serve_invite(Endpoint& endpoint, Header, Bytes data) {
    const auto invitation = take<Cts>(data);
    Send* const send = addressed(endpoint, invitation.send);
    if (send == nullptr) {
        return;
    }
    require(invitation.from < invitation.to && invitation.to <= send->message.size);
    send->loan.close();
    send->receive = invitation.receive;
    send->next = invitation.from;
    send->end = invitation.to;
    if (data.empty() || endpoint.failure) {
        send->stage = Stage::body;
    } else {
        const auto offer = take<RemoteBuffer>(data);
        require(offer.is_for(endpoint, send->end, FERRY_ACCESS_WRITE));
        send->stage = Stage::writing;
        send->message.protocol = Protocol::write;
        channels_.move_directly(*send, base::Transfer::Kind::put, offer);
    }
    proceed(*send);
}

void Sender::transfer_finished(base::Continuation& self, ferry_status status) noexcept {
    auto& send = static_cast<Send&>(self);
    send.end_transfer(status);
    send.owner->proceed(send);
}

// FERRY_POSTED while it goes on.
ferry_status Sender::step(Send& send) noexcept {
    if (send.queued || send.transfers != 0) {
        return FERRY_POSTED;
    }
    if (send.stage == Stage::writing) {
        const Written written{send.receive, static_cast<std::uint32_t>(send.device_path), send.next};
        channels_.signal(*send.channel, Service::written, bytes_of(written), send.status);
        send.stage = Stage::body;
    }
    if ((send.status >= 0 || !send.channel->aborted) && send.stage == Stage::head &&
        send.message.has(Rts::wants_answer)) {
        send.stage = Stage::awaiting;
        return FERRY_POSTED;
    }
    if (send.status >= 0 && send.next < send.end) {
        send.message.protocol = Protocol::streamed;
        send.staged_bytes += send.end - send.next;
        enqueue(send);
        return FERRY_POSTED;
    }
    return conclude(send);
}

void Sender::proceed(Send& send) noexcept {
    ferry_completion* const completion = send.completion;
    const ferry_peer peer = send.channel->endpoint.peer;
    if (const ferry_status status = step(send); status != FERRY_POSTED) {
        worker_.completions.finish(completion, peer, status);
    }
}

ferry_status Sender::conclude(Send& send) noexcept {
    Channel& channel = *send.channel;
    const Rts& message = send.message;
    const ferry_status status = send.status;
    if (status >= 0) {
        send.count(channel.endpoint.lane.counters->tagged_sent);
    } else {
        send.loan.recall(channels_.commons.cache);
        support::guard([&] {
            support::fail(status, "the send of {} bytes with tag {:#x} to {} failed: {}", message.size, message.tag,
                          base::describe(channel.endpoint.peer), send.reason);
        });
    }
    --channel.exchanges;
    discard(send);
    return status;
}

void Sender::discard(Send& send) noexcept {
    send.stage = Stage::free;
    send.completion = nullptr;
    send.loan.close();
    send.downloads.clear();
    sends_.give_back(send);
}

support::List<Send>& Sender::queue_of(const Send& send) {
    return send.stage == Stage::head ? send.channel->heads_out : send.channel->bodies_out;
}

void Sender::enqueue(Send& send) noexcept {
    Channel& channel = *send.channel;
    queue_of(send).push_back(send);
    send.queued = true;
    worker_.layer_needs_room = worker_.scheduler.due = true;
    if (!channel.streaming) {
        const ferry_status status = support::guard([&] { streaming_.push_back(&channel); });
        channel.streaming = status == FERRY_DONE;
        if (status < 0) {
            worker_.endpoints.set_failed(channel.endpoint, status);
        }
    }
}

// True once all has gone.
bool Sender::push(Send& send) noexcept {
    Endpoint& endpoint = send.channel->endpoint;
    const base::Lane& lane = endpoint.lane;
    const BodyHeader header = send.receive;
    const std::size_t header_size = send.stage == Stage::body ? sizeof header : 0;
    const Header tag = Header::signal(send.stage == Stage::body ? Service::body : Service::head);
    const std::uint64_t capacity = lane.config().capabilities.max_send_size - header_size;
    const std::uint64_t alignment = capacity >= alignment_of(send) ? alignment_of(send) : 1;
    const bool on_device = send.buffer.device() != nullptr;
    while (send.next < send.end && endpoint.clear()) {
        const Bytes from_device = on_device ? downloaded(send) : Bytes{};
        if (on_device && from_device.empty()) {
            // The receiver may answer a break at once, and a send takes no answer while it has downloads running.
            if (send.status < 0 && send.transfers == 0) {
                break_off(send);
            }
            break;
        }
        const std::uint64_t size =
            next_packet(on_device ? from_device.size() : send.end - send.next, capacity, alignment);
        void* room = nullptr;
        if (const ferry_status status = endpoint.reserve(header_size + size, room); status != FERRY_DONE) {
            if (status < 0) {
                worker_.endpoints.set_failed(endpoint, status);
            }
            break;
        }
        std::memcpy(room, &header, header_size);
        std::byte* const payload = static_cast<std::byte*>(room) + header_size;
        if (on_device) {
            support::copy(payload, from_device.data(), size);
        } else {
            send.buffer.read(send.next, {payload, size});
        }
        endpoint.commit(tag, header_size + size);
        send.next += size;
        ++channels_.words_sent;
    }
    return send.next == send.end;
}

int Sender::stream() noexcept {
    const std::uint64_t before = channels_.words_sent;
    // Heads first, since a body can be very long.
    const auto first_of = [](const Channel& channel) {
        return channel.heads_out.empty() ? channel.bodies_out.first() : channel.heads_out.first();
    };
    // By index, because a callback may add to it.
    for (std::size_t index = 0; index < streaming_.size(); ++index) {
        const Channel& channel = *streaming_[index];
        for (Send* send = first_of(channel); send != nullptr && push(*send); send = first_of(channel)) {
            queue_of(*send).remove(*send);
            send->queued = false;
            proceed(*send);
        }
    }
    std::erase_if(streaming_, [&](Channel* channel) { return !(channel->streaming = first_of(*channel) != nullptr); });
    worker_.layer_needs_room = !streaming_.empty();
    return channels_.words_sent != before ? 1 : 0;
}

void Sender::abort(Channel& channel) {
    // By index, because a callback may add to it.
    for (std::size_t index = 0; index < sends_.all().size() && channel.exchanges != 0; ++index) {
        if (Send& send = sends_.all()[index]; send.stage != Stage::free && send.channel == &channel) {
            if (std::exchange(send.queued, false)) {
                queue_of(send).remove(send);
            }
            send.fail(channel.endpoint.refuse());
            proceed(send);
        }
    }
}

}  // namespace ferry::protocol
