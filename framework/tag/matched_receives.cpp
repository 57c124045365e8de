#include "tag/matched_receives.hpp"

namespace ferry::tag {
namespace {

using Stage = Receive::Stage;

bool should_read(const Receive& receive, const RemoteBuffer& remote) {
    const Peer& peer = *receive.peer;
    const wireup::EndpointConfig& config = peer.endpoint.lane.config();
    const bool from_device = remote.key.memory_kind == FERRY_MEMORY_DEVICE;
    return (from_device || (config.get.reaches(remote.key.memory_kind) && config.can_use(remote.key))) &&
           (receive.buffer.contiguous() || receive.message.has(Rts::forced) ||
            receive.buffer.mean_segment() >= peer.smallest_direct() || (from_device && receive.may_use_ipc()));
}

// Offers the buffer for the sender's puts where that is possible; otherwise the sender streams.
void send_cts(Receive& receive) noexcept {
    const Peer& peer = *receive.peer;
    const Cts cts{receive.message.send_id, receive.id, receive.next, receive.end};
    receive.stage = Stage::cts_sent;
    if (receive.message.has(Rts::may_write) && receive.buffer.contiguous() && !peer.endpoint.has_failed() &&
        receive.exposed.open(peer.endpoint, receive.buffer.whole().first(receive.end), receive.buffer.device(),
                             FERRY_ACCESS_WRITE)) {
        receive.message.protocol = Protocol::write;
        peer.send(Service::cts, bytes_of(WithBuffer<Cts>{cts, receive.remote_buffer()}));
    } else {
        peer.send(Service::cts, bytes_of(cts));
    }
}

}  // namespace

MatchedReceives::MatchedReceives(const WorkerParts& parts) : parts_{parts} {
    set_control_handler<Service::body, &MatchedReceives::serve_body>(parts.worker, *this);
    set_control_handler<Service::sender_fin, &MatchedReceives::serve_sender_fin>(parts.worker, *this);
}

ferry_status MatchedReceives::truncated(const Peer& peer, std::uint64_t tag, std::uint64_t size,
                                        std::uint64_t room) noexcept {
    support::guard([&] {
        support::fail(FERRY_ERR_TRUNCATED,
                      "a message of {} bytes with tag {:#x} from {} was truncated to the {} bytes of its buffer", size,
                      tag, core::describe(peer.endpoint.peer), room);
    });
    return FERRY_ERR_TRUNCATED;
}

void MatchedReceives::begin(Receive& receive, Peer& peer, const Rts& rts, const RemoteBuffer* remote) noexcept {
    if (receive.envelope != nullptr) {
        *receive.envelope = rts.label().envelope(peer.endpoint.peer, rts.size);
    }
    receive.resume = [](core::Continuation& self, ferry_status status) noexcept {
        auto& resumed = static_cast<Receive&>(self);
        resumed.end_step(status);
        resumed.owner->resume(resumed);
    };
    receive.owner = this;
    receive.stage = Stage::matched;
    receive.peer = &peer;
    receive.message = rts;
    receive.status = FERRY_DONE;
    receive.data_path = {};
    receive.end = std::min(rts.size, receive.buffer.size());
    receive.next = receive.staged_bytes = std::min(rts.head, receive.end);
    ++peer.rendezvous;
    parts_.peers.return_credits(peer, rts.cost());
    if (remote != nullptr && !peer.endpoint.has_failed() && should_read(receive, *remote)) {
        receive.move_by_rma(parts_.transfers, rma::Transfer::Kind::get, *remote);
        // What could not be registered for a get cannot be for a put either.
        receive.message.flags &= static_cast<std::uint16_t>(~Rts::may_write);
    }
}

ferry_status MatchedReceives::deliver_to_device(Receive& receive, Peer& peer, Label label, Bytes payload) noexcept {
    begin(receive, peer, Rts::eager(label, payload.size()), nullptr);
    receive.awaits_head = false;
    write(receive, 0, payload);
    return step(receive);
}

void MatchedReceives::write(Receive& receive, std::uint64_t offset, Bytes data) const noexcept {
    const device::Buffer& buffer = receive.buffer;
    if (buffer.device() == nullptr) [[likely]] {
        buffer.write(offset, data);
        return;
    }
    const Bytes fitting = data.first(std::min(data.size(), buffer.size() - std::min(offset, buffer.size())));
    const ferry_status status =
        support::guard([&] { return parts_.staging.upload_packet(buffer, offset, fitting, receive); });
    receive.add_step(status);
    if (status == FERRY_POSTED) {
        receive.data_path.device_path = DevicePath::staged;
    } else if (status < 0) {
        receive.fail(status);
    }
}

ferry_status MatchedReceives::step(Receive& receive) noexcept {
    const Peer& peer = *receive.peer;
    const bool purged = peer.endpoint.is_purged();
    if (purged && (std::exchange(receive.awaits_head, false) || receive.next < receive.end)) {
        receive.fail(peer.endpoint.status());
    }
    if (receive.awaits_head || receive.steps != 0) {
        return FERRY_POSTED;
    }
    // After a CTS the body keeps coming, even if this side has failed to store it.
    if (receive.next < receive.end && (receive.status >= 0 || (receive.stage == Stage::cts_sent && !purged))) {
        if (receive.stage == Stage::matched) {
            send_cts(receive);
        }
        return FERRY_POSTED;
    }
    if (receive.stage == Stage::matched && receive.message.has(Rts::wants_answer)) {
        const ReceiverFin fin{receive.message.send_id, static_cast<std::uint16_t>(receive.data_path.device_path),
                              receive.data_path.prefers_single_copy, receive.data_path.streamed_bytes};
        peer.send(Service::receiver_fin, bytes_of(fin), receive.discards ? FERRY_ERR_CANCELLED : receive.status);
    }
    return conclude(receive);
}

void MatchedReceives::resume(Receive& receive) noexcept {
    ferry_completion* const completion = receive.completion;
    const Endpoint& endpoint = receive.peer->endpoint;
    if (const ferry_status status = step(receive); status != FERRY_POSTED) {
        endpoint.complete(completion, status);
    }
}

void MatchedReceives::serve_body(Endpoint& endpoint, Header, Bytes data) {
    if (Receive* const receive = find_record(receives_, endpoint, take<BodyPrefix>(data), Stage::cts_sent)) {
        require(data.size() <= receive->end - receive->next);
        write(*receive, receive->next, data);
        receive->next += data.size();
        receive->staged_bytes += data.size();
        receive->message.protocol = Protocol::streamed;
        resume(*receive);
    }
}

void MatchedReceives::serve_sender_fin(Endpoint& endpoint, Header header, Bytes data) {
    const auto fin = take<SenderFin>(data);
    if (Receive* const receive = find_record(receives_, endpoint, fin.receive_id, Stage::cts_sent)) {
        require(receive->next <= fin.to && fin.to <= receive->end);
        receive->next = fin.to;
        receive->add_device_path(fin.device_path);
        if (fin.device_path != 0 && endpoint.lane.config().has_gpudirect()) {
            parts_.worker.resources.accelerators.flush_writes(receive->buffer.device());
        }
        if (const ferry_status status = header.status(); status < 0) {
            receive->fail(support::fail(status, "the sender could not write it: {}", support::status_name(status)));
            receive->end = receive->next;
        }
        resume(*receive);
    }
}

ferry_status MatchedReceives::conclude(Receive& receive) noexcept {
    Peer& peer = *receive.peer;
    const Rts& message = receive.message;
    ferry_status status = receive.status;
    if (std::exchange(receive.discards, false)) {
        status = FERRY_DONE;
    } else if (status < 0) {
        support::guard([&] {
            support::fail(status, "the receive of {} bytes with tag {:#x} from {} failed: {}", message.size,
                          message.tag, core::describe(peer.endpoint.peer), receive.reason);
        });
    } else {
        receive.count(peer.endpoint.lane.counters->tagged_received);
        if (message.size > receive.end) {
            status = truncated(peer, message.tag, message.size, receive.end);
        }
    }
    --peer.rendezvous;
    receive.exposed.close();
    discard(receive);
    return status;
}

void MatchedReceives::purge(const Peer& peer) {
    // By index, since a callback may add a record.
    for (std::size_t index = 0; index < receives_.all().size() && peer.rendezvous != 0; ++index) {
        if (Receive& receive = receives_.all()[index]; receive.stage >= Stage::matched && receive.peer == &peer) {
            resume(receive);
        }
    }
}

}  // namespace ferry::tag
