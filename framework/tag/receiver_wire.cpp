// The arriving side of matching.
#include "tag/receiver.hpp"

namespace ferry::tag {
namespace {

void expect_head(UnexpectedMessage& message) {
    if (!message.has_head() && !message.peer->endpoint.is_purged()) {
        message.peer->awaiting_head.push_back(message.head_slot);
    }
}

}  // namespace

[[gnu::noinline]] Receive* Receiver::match_collective(ferry_peer source, std::uint64_t tag) {
    Receive* const receive = collective_.posted.find(source, tag);
    if (receive != nullptr) {
        collective_.posted.remove(*receive);
    }
    return receive;
}

[[gnu::always_inline]] inline Receive* Receiver::match(ferry_peer source, const Label& label, std::uint64_t size) {
    if ((label.flags & Label::other_queues) != 0) [[unlikely]] {
        return label.has(Label::untagged) ? match_untagged(source, size) : match_collective(source, label.tag);
    }
    Receive* const receive = tagged_.posted.find(source, label.tag);
    if (receive != nullptr) {
        tagged_.posted.remove(*receive);
    }
    return receive;
}

[[gnu::always_inline]] inline void Receiver::serve_eager(Endpoint& endpoint, Header header, Bytes data) {
    Label label{take<std::uint64_t>(data), 0, static_cast<std::uint16_t>(header.slot() & Label::all_flags)};
    if (label.has(Label::has_immediate)) {
        label.immediate = take<std::uint64_t>(data);
    }
    Receive* const receive = match(endpoint.peer, label, data.size());
    if (receive == nullptr) {
        keep_eager(peer_of(endpoint), label, data);
        return;
    }
    ferry_completion* const completion = receive->completion;
    if (const ferry_status status = matched_.deliver(*receive, peer_of(endpoint), label, data); status != FERRY_POSTED)
        [[likely]] {
        endpoint.complete(completion, status);
    }
}

void Receiver::serve_rts(Endpoint& endpoint, Header, Bytes data) {
    const auto rts = take<Rts>(data);
    const Bytes remote_bytes = data;
    const auto remote = rts.reads() ? take<RemoteBuffer>(data) : RemoteBuffer{};
    require(rts.is_valid() && data.empty() && (!rts.reads() || remote.is_for(endpoint, rts.size, FERRY_ACCESS_READ)));
    Peer& peer = peer_of(endpoint);
    // Allocated before the match, which cannot be undone.
    UnexpectedMessage& message = create_message(peer, rts);
    Receive* const receive = match(endpoint.peer, rts.label(), rts.size);
    if (receive == nullptr) {
        messages_.give_back(message);
        keep(peer, rts, remote_bytes, {});
        return;
    }
    expect_head(message);
    ferry_completion* const completion = receive->completion;
    matched_.begin(*receive, peer, rts, rts.reads() ? &remote : nullptr);
    if (const ferry_status status = await_head(*receive, message); status != FERRY_POSTED) {
        endpoint.complete(completion, status);
    }
}

void Receiver::serve_head(Endpoint& endpoint, Header header, Bytes data) {
    Peer& peer = peer_of(endpoint);
    if (endpoint.is_purged()) {
        return;
    }
    require(!peer.awaiting_head.empty());
    UnexpectedMessage& message = *peer.awaiting_head.first()->item;
    require(data.size() <= message.rts.head - message.head_arrived);
    if (message.receive != nullptr) {
        matched_.write(*message.receive, message.head_arrived, data);
    } else {
        support::copy(message.data.bytes.get() + message.remote_size() + message.head_arrived, data.data(),
                      data.size());
    }
    message.head_status = header.status();
    message.head_arrived = message.head_status < 0 ? message.rts.head : message.head_arrived + data.size();
    if (!message.has_head()) {
        return;
    }
    peer.awaiting_head.remove(message.head_slot);
    if (Receive* const receive = message.receive) {
        if (message.head_status < 0) {
            fail_head(*receive, message.head_status);
        }
        messages_.give_back(message);
        receive->awaits_head = false;
        matched_.resume(*receive);
    }
}

UnexpectedMessage& Receiver::create_message(Peer& peer, const Rts& rts) {
    UnexpectedMessage& message = take_numbered(messages_);
    message.envelope = rts.label().envelope(peer.endpoint.peer, rts.size);
    message.rts = rts;
    message.peer = &peer;
    message.receive = nullptr;
    message.head_arrived = 0;
    message.head_status = FERRY_DONE;
    message.head_slot.item = &message;
    return message;
}

[[gnu::noinline]] void Receiver::keep_eager(Peer& peer, Label label, Bytes payload) {
    keep(peer, Rts::eager(label, payload.size()), {}, payload);
}

// Adds to the unexpected queue. One of `remote` and `head` is empty, and `head` is otherwise whole.
void Receiver::keep(Peer& peer, const Rts& rts, Bytes remote, Bytes head) {
    require(peer.window.hold(rts.cost()));
    UnexpectedMessage& message = create_message(peer, rts);
    if (const std::size_t size = remote.size() + rts.head; size > message.data.size) {
        message.data = worker_.blocks.take(size);
    }
    support::copy(message.data.bytes.get(), remote.data(), remote.size());
    support::copy(message.data.bytes.get(), head.data(), head.size());
    message.head_arrived = head.size();
    expect_head(message);
    ++peer.endpoint.holds;  // until unpack()
    if (closed_) [[unlikely]] {
        drop_at_close(message);
    } else {
        queues_of(rts.label()).unexpected.add(message);
    }
}

void Receiver::install_handlers() {
    worker_.set_handler<Service::eager, &Receiver::serve_eager, Header::one_way>(*this, "a tagged message");
    set_control_handler<Service::rts, &Receiver::serve_rts>(worker_, *this);
    set_control_handler<Service::head, &Receiver::serve_head>(worker_, *this);
}

}  // namespace ferry::tag
