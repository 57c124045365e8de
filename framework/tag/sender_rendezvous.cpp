// A tagged send from its RTS to its completion.
#include "tag/sender.hpp"

namespace ferry::tag {

using Stage = Send::Stage;

void Sender::install_handlers() {
    set_control_handler<Service::cts, &Sender::serve_cts>(parts_.worker, *this);
    set_control_handler<Service::receiver_fin, &Sender::serve_receiver_fin>(parts_.worker, *this);
}

// The send that a CTS or a FIN answers. Its runt has arrived by then.
Send* Sender::answered(const Endpoint& endpoint, std::uint32_t id) {
    Send* const send = find_record(sends_, endpoint, id, Stage::awaiting_answer);
    if (send != nullptr && send->message.reads()) {
        send->peer->runts_in_flight -= send->message.head;
    }
    return send;
}

void Sender::serve_receiver_fin(Endpoint& endpoint, Header header, Bytes data) {
    const auto fin = take<ReceiverFin>(data);
    Send* const send = answered(endpoint, fin.send_id);
    if (send == nullptr) {
        return;
    }
    send->add_device_path(fin.device_path);
    if (send->message.reads() && send->message.size <= endpoint.lane.module().tuning.buffered_limit) {
        send->peer->prefers_single_copy = fin.prefers_single_copy != 0;
    }
    send->data_path.streamed_bytes = std::min(fin.streamed_bytes, send->message.size);
    if (const ferry_status status = header.status(); status == FERRY_ERR_CANCELLED) {
        send->fail(support::fail(status, "that worker was destroyed, and never received it"));
    } else if (status < 0) {
        send->fail(support::fail(status, "the receiver could not read it: {}", support::status_name(status)));
    }
    send->stage = Stage::body;  // an empty one
    resume(*send);
}

void Sender::serve_cts(Endpoint& endpoint, Header, Bytes data) {
    const auto cts = take<Cts>(data);
    Send* const send = answered(endpoint, cts.send_id);
    if (send == nullptr) {
        return;
    }
    require(cts.from < cts.to && cts.to <= send->message.size);
    send->exposed.close();
    send->receive_id = cts.receive_id;
    send->next = cts.from;
    send->end = cts.to;
    if (data.empty() || endpoint.has_failed()) {
        send->stage = Stage::body;
    } else {
        const auto remote = take<RemoteBuffer>(data);
        require(remote.is_for(endpoint, send->end, FERRY_ACCESS_WRITE));
        send->stage = Stage::writing;
        send->message.protocol = Protocol::write;
        send->move_by_rma(parts_.transfers, rma::Transfer::Kind::put, remote);
    }
    resume(*send);
}

void Sender::step_finished(core::Continuation& self, ferry_status status) noexcept {
    auto& send = static_cast<Send&>(self);
    send.end_step(status);
    send.owner->resume(send);
}

// FERRY_POSTED while it goes on; otherwise how it has ended.
ferry_status Sender::step(Send& send) noexcept {
    if (send.pending || send.steps != 0) {
        return FERRY_POSTED;
    }
    if (send.stage == Stage::writing) {
        send.peer->send(
            Service::sender_fin,
            bytes_of(SenderFin{send.receive_id, static_cast<std::uint32_t>(send.data_path.device_path), send.next}),
            send.status);
        send.stage = Stage::body;
    }
    if (send.stage == Stage::head && send.message.has(Rts::wants_answer) &&
        (send.status >= 0 || !send.peer->endpoint.is_purged())) {
        send.stage = Stage::awaiting_answer;
        return FERRY_POSTED;
    }
    if (send.status >= 0 && send.next < send.end) {
        send.message.protocol = Protocol::streamed;
        send.staged_bytes += send.end - send.next;
        queue(send);
        send.peer->endpoint.wake(send.room());  // it has not been refused yet
        return FERRY_POSTED;
    }
    return conclude(send);
}

void Sender::resume(Send& send) noexcept {
    ferry_completion* const completion = send.completion;
    const Endpoint& endpoint = send.peer->endpoint;
    if (const ferry_status status = step(send); status != FERRY_POSTED) {
        endpoint.complete(completion, status);
    }
}

ferry_status Sender::conclude(Send& send) noexcept {
    const Endpoint& endpoint = send.peer->endpoint;
    const ferry_status status = send.status;
    if (status >= 0) {
        send.count(endpoint.lane.counters->tagged_sent);
    } else {
        send.exposed.revoke();
        support::guard([&] {
            support::fail(status, "the send of {} bytes with tag {:#x} to {} failed: {}", send.message.size,
                          send.message.tag, core::describe(endpoint.peer), send.reason);
        });
    }
    --send.peer->rendezvous;
    recycle(send);
    return status;
}

void Sender::recycle(Send& send) noexcept {
    send.stage = Stage::free;
    send.completion = nullptr;
    send.exposed.close();
    send.downloads.clear();
    parts_.worker.blocks.give_back(std::move(send.copy));
    sends_.give_back(send);
}

void Sender::purge(Endpoint& endpoint) {
    const Peer& peer = peer_of(endpoint);
    // By index, since a callback may add a record.
    for (std::size_t index = 0; index < sends_.all().size() && peer.rendezvous != 0; ++index) {
        if (Send& send = sends_.all()[index]; send.stage != Stage::free && send.peer == &peer) {
            send.fail(endpoint.status());
            resume(send);
        }
    }
}

void Sender::report(const Endpoint* endpoint, core::PendingReport& pending) {
    std::vector<const Send*> sends;
    for (const Send& send : sends_.all()) {
        if (send.stage != Stage::free && &send.peer->endpoint == endpoint) {
            sends.push_back(&send);
        }
    }
    if (!sends.empty()) {
        const Rts& oldest = std::ranges::min(sends, {}, &Send::order)->message;
        pending.add(fmt::format("waits for the peer to receive {} bytes with tag {:#x}", oldest.size, oldest.tag),
                    sends.size());
    }
}

void Sender::for_each_completion(const core::CompletionVisitor& visit) {
    for (Send& send : sends_.all()) {
        visit(send.completion);
    }
}

}  // namespace ferry::tag
