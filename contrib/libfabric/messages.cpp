// Tagged and untagged messages.
#include "endpoint.hpp"

namespace ferry::fi {
namespace {

static_assert(sizeof(iovec) == sizeof(ferry_segment) && offsetof(iovec, iov_len) == offsetof(ferry_segment, size));

const ferry_segment* segments_of(Buffers buffers) { return reinterpret_cast<const ferry_segment*>(buffers.data()); }

constexpr std::uint64_t send_flags = transmit_flags | FI_REMOTE_CQ_DATA | FI_MORE;
constexpr std::uint64_t needs_flush = FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE;

}  // namespace

// ---- Sending ----

[[gnu::always_inline]] inline ferry_status Endpoint::post(const Send& send, ferry_peer peer,
                                                          ferry_completion* completion) {
    const std::uint64_t given = send.report.flags;
    const std::uint32_t flags = ((given & FI_INJECT) != 0 ? unsigned{FERRY_SEND_COPY} : 0U) |
                                ((given & FI_MSG) != 0 ? unsigned{FERRY_SEND_UNTAGGED} : 0U) |
                                ((given & FI_MATCH_COMPLETE) != 0 ? unsigned{FERRY_SEND_SYNCHRONOUS} : 0U);
    const Buffers buffers = send.buffers;
    if ((given & FI_REMOTE_CQ_DATA) != 0) {
        return ferry_tag_send_immediate(worker(), peer, send.tag, send.data, segments_of(buffers), buffers.size(),
                                        flags, completion);
    }
    return buffers.size() == 1
               ? ferry_tag_send(worker(), peer, send.tag, buffers[0].iov_base, buffers[0].iov_len, flags, completion)
               : ferry_tag_sendv(worker(), peer, send.tag, segments_of(buffers), buffers.size(), flags, completion);
}

[[gnu::always_inline]] inline Operation& Endpoint::begin_send(const Send& send, ferry_peer peer) {
    Operation& operation = begin(send.report, (send.report.flags & needs_flush) != 0 ? sent_locally : transmitted);
    operation.peer = peer;
    return operation;
}

[[gnu::always_inline]] inline ssize_t Endpoint::send(const Send& send) {
    const Turn turn{*this};
    const std::uint64_t flags = send.report.flags;
    check_permitted(flags);
    require((flags & FI_INJECT) == 0 || size_of(send.buffers) <= inject_size, FI_EMSGSIZE,
            "the message is longer than inject_size");
    Peers::Peer& destination = peers_->at(send.destination);
    const ferry_peer peer = destination.id();
    // It connects first, or an inject would wait for this side's progress, which an MPI may not make for long.
    if (!destination.is_connected || !backlogs_.empty()) [[unlikely]] {
        if (backlogs_.contains(peer.rank) || ferry_connect(worker(), peer) == FERRY_RETRY) {
            return hold_back(send, peer);
        }
        destination.is_connected = true;  // or the send reports why not
    }
    if ((flags & ~(entry_flags | FI_REMOTE_CQ_DATA)) != FI_INJECT || send.report.context != nullptr) {
        Operation& operation = begin_send(send, peer);
        const ferry_status status = post(send, peer, &operation);
        if (status == FERRY_RETRY) [[unlikely]] {
            end(operation);
            return hold_back(send, peer);
        }
        return conclude(operation, status);
    }
    Injected& shared = injected_[(flags & FI_TAGGED) != 0 ? 1 : 0];
    const ferry_status status = post(send, peer, &shared);
    if (status == FERRY_DONE) [[likely]] {
        count_success(FI_SEND);
        return 0;
    }
    const ssize_t result = refusal(status);
    if (status < 0 && result == 0) {
        injected(&shared, status);
    }
    return result;
}

// Only an inject is refused while the queue has room. Open MPI's ob1 crashes if a buffered send is refused.
ssize_t Endpoint::hold_back(const Send& send, ferry_peer peer) {
    const auto known = backlogs_.find(peer.rank);
    if ((send.report.flags & FI_INJECT) != 0 ||
        (known != backlogs_.end() ? known->second.size() : 0) >= longest_backlog_) {
        return refusal(FERRY_RETRY);
    }
    if (room_watch_.pending == 0) {
        check(ferry_watch_room(worker(), &room_watch_));
    }
    backlogs_[peer.rank].push_back({send, {send.buffers.begin(), send.buffers.end()}});
    return 0;
}

void Endpoint::drain_backlog(ferry_peer peer, std::deque<HeldSend>& backlog) {
    for (; !backlog.empty(); backlog.pop_front()) {
        Send& send = backlog.front().send;
        send.buffers = backlog.front().buffers;
        Operation& operation = begin_send(send, peer);
        const ferry_status status = post(send, peer, &operation);
        if (status == FERRY_RETRY) {
            end(operation);
            return;
        }
        if (status != FERRY_POSTED) {
            operation.callback(&operation, status);
        }
    }
}

void Endpoint::room_returned(ferry_completion* completion, ferry_status) noexcept {
    Endpoint& self = *static_cast<RoomWatch*>(completion)->endpoint;
    for (auto& [rank, backlog] : self.backlogs_) {
        try {
            self.drain_backlog({rank, 0}, backlog);
        } catch (const std::bad_alloc&) {
            break;  // until the next call
        }
    }
    std::erase_if(self.backlogs_, [](const auto& each) { return each.second.empty(); });
    if (!self.backlogs_.empty()) {
        ferry_watch_room(self.worker(), completion);
    }
}

// The message may still need this side's progress, until a flush says that it does not.
void Endpoint::sent_locally(ferry_completion* completion, ferry_status status) noexcept {
    auto& operation = static_cast<Operation&>(*completion);
    operation.callback = transmitted;
    if (status >= 0 && !operation.endpoint->is_closing_) {
        status = ferry_flush(operation.endpoint->worker(), operation.peer.rank, &operation);
    }
    if (status != FERRY_POSTED) {
        transmitted(&operation, status);
    }
}

void Endpoint::injected(ferry_completion* completion, ferry_status status) noexcept {
    if (const auto& shared = static_cast<Injected&>(*completion); !shared.endpoint->is_closing_) {
        shared.endpoint->complete({nullptr, shared.kind}, status);
    }
}

// ---- Receiving ----

[[gnu::always_inline]] inline ferry_peer Endpoint::source_at(fi_addr_t source) {
    return source == FI_ADDR_UNSPEC || (permitted_ & FI_DIRECTED_RECV) == 0 ? ferry_peer{FERRY_ANY_RANK, 0}
                                                                            : peers_->at(source).id();
}

[[gnu::always_inline]] inline Operation& Endpoint::begin_receive(Buffers buffers, Report report) {
    Operation& operation = begin(report, received);
    operation.arrival.data = buffers.empty() ? nullptr : buffers[0].iov_base;
    operation.arrival.size = size_of(buffers);
    return operation;
}

[[gnu::always_inline]] inline ssize_t Endpoint::receive(Buffers buffers, fi_addr_t source, std::uint64_t tag,
                                                        std::uint64_t ignore, Report report) {
    const Turn turn{*this};
    check_permitted(report.flags);
    const ferry_filter filter{source_at(source), tag, ~ignore};
    const bool takes_many = (report.flags & FI_MULTI_RECV) != 0;
    require(!takes_many || buffers.size() == 1, FI_EINVAL, "FI_MULTI_RECV takes one buffer");
    Operation& operation = begin_receive(buffers, report);
    ferry_arrival& arrival = operation.arrival;
    ferry_status status = FERRY_POSTED;
    if ((report.flags & FI_TAGGED) != 0) {
        status = buffers.size() == 1
                     ? ferry_tag_receive(worker(), &filter, arrival.data, arrival.size, &arrival.envelope, &operation)
                     : ferry_tag_receivev(worker(), &filter, segments_of(buffers), buffers.size(), &arrival.envelope,
                                          &operation);
    } else if (takes_many) {
        status = ferry_untagged_receive_many(worker(), filter.source, arrival.data, arrival.size, min_multi_receive_,
                                             &arrival, &operation);
    } else {
        status = ferry_untagged_receive(worker(), filter.source, segments_of(buffers), buffers.size(),
                                        &arrival.envelope, &operation);
    }
    return conclude(operation, status);
}

[[gnu::always_inline]] inline Completion Endpoint::describe(const ferry_arrival& arrival, Report report,
                                                            std::uint64_t released) noexcept {
    const ferry_envelope& envelope = arrival.envelope;
    const std::size_t size = std::min<std::size_t>(envelope.size, arrival.size);
    return {.entry = {report.context,
                      (report.flags & entry_flags) | released | (envelope.has_immediate != 0 ? FI_REMOTE_CQ_DATA : 0),
                      size, arrival.data, envelope.immediate, envelope.tag},
            .source = source_of(envelope.source),
            .overflow = envelope.size - size};
}

void Endpoint::received(ferry_completion* completion, ferry_status status) noexcept {
    auto& operation = static_cast<Operation&>(*completion);
    Endpoint& self = *operation.endpoint;
    if (self.is_closing_) [[unlikely]] {
        return;
    }
    const Report report = operation.report;
    const bool is_last = operation.pending == 0;
    const std::uint64_t released = is_last ? report.flags & FI_MULTI_RECV : 0;
    if (status >= 0 || (status == FERRY_ERR_TRUNCATED && (report.flags & FI_DISCARD) != 0)) [[likely]] {
        if (((report.flags & FI_COMPLETION) | released) != 0) [[likely]] {
            self.receive_.queue->write(self.describe(operation.arrival, report, released));
        }
        self.count_success(FI_RECV);
    } else {
        self.fail(status == FERRY_ERR_TRUNCATED
                      ? self.describe(operation.arrival, report, released)
                      : Completion{{report.context, (report.flags & entry_flags) | released, 0, nullptr, 0, 0}},
                  status);
    }
    if (is_last) [[likely]] {
        self.end(operation);
    }
}

ssize_t Endpoint::peek(fi_addr_t source, std::uint64_t tag, std::uint64_t ignore, Report report) {
    const Turn turn{*this};
    check_permitted(report.flags);
    const ferry_filter filter{source_at(source), tag, ~ignore};
    const bool claims = (report.flags & FI_CLAIM) != 0;
    const bool discards = (report.flags & FI_DISCARD) != 0;
    require(!claims || (!discards && report.context != nullptr && !claims_.contains(report.context)), FI_EINVAL,
            "a peek with FI_CLAIM needs a context that holds no other claim, and no FI_DISCARD");
    Claim found;
    const ferry_status status =
        ferry_tag_probe(worker(), &filter, &found.envelope, claims || discards ? &found.ticket : nullptr);
    const Completion without_message{
        {report.context, FI_TAGGED | FI_RECV, 0, nullptr, 0, tag}, FI_ADDR_NOTAVAIL, FI_ENOMSG};
    if (status == FERRY_RETRY) {
        receive_.queue->write(without_message);
    } else if (const ssize_t result = refusal(status); result < 0) {
        return result;
    } else if (status < 0) {
        fail(without_message, status);
    } else if (discards) {
        return redeem(found, {}, report);
    } else {
        if (claims) {
            claims_.emplace(report.context, found);
        }
        receive_.queue->write(describe({found.envelope, nullptr, found.envelope.size}, report, 0));
    }
    return 0;
}

ssize_t Endpoint::receive_claimed(Buffers buffers, Report report) {
    const Turn turn{*this};
    const auto claim = claims_.find(report.context);
    require(claim != claims_.end(), FI_EINVAL, "no peek has claimed a message with this context");
    const ssize_t result = redeem(claim->second, (report.flags & FI_DISCARD) != 0 ? Buffers{} : buffers, report);
    if (result == 0) {
        claims_.erase(claim);
    }
    return result;
}

ssize_t Endpoint::redeem(const Claim& claim, Buffers buffers, Report report) {
    Operation& operation = begin_receive(buffers, report);
    operation.arrival.envelope = claim.envelope;
    if ((report.flags & FI_DISCARD) != 0) {
        operation.arrival.size = claim.envelope.size;
    }
    return conclude(operation,
                    ferry_tag_redeem(worker(), claim.ticket, segments_of(buffers), buffers.size(), &operation));
}

// It looks from both ends, since programs cancel their oldest or their newest receives.
void Endpoint::cancel(void* context) {
    const Turn turn{*this};
    const auto cancels = [&](Operation& operation) {
        std::size_t count = 0;
        if (operation.report.context == context && (operation.report.flags & FI_RECV) != 0) {
            check(ferry_tag_cancel(worker(), &operation, &count));
        }
        return count != 0;
    };
    for (Operation *oldest = active_.newer, *newest = active_.older; oldest != &active_;
         oldest = oldest->newer, newest = newest->older) {
        if (cancels(*oldest) || oldest == newest || cancels(*newest) || oldest->newer == newest) {
            return;
        }
    }
}

// ---- libfabric's forms of those ----

namespace {

// Kind is FI_MSG or FI_TAGGED. Only the tagged forms have a tag, and a receive's bits to ignore.
template <std::uint64_t Kind, class... Tag>
struct Forms {
    static constexpr std::uint64_t sends = Kind | FI_SEND;

    static std::uint64_t tag_or_zero(Tag... tag) { return (tag + ... + 0); }

    static ssize_t send_vector(Endpoint& endpoint, const iovec* buffers, void**, std::size_t count, fi_addr_t to,
                               Tag... tag, void* context) {
        return endpoint.send(
            {checked_list(buffers, count), to, tag_or_zero(tag...), 0, {context, endpoint.usual_flags(sends)}});
    }

    static ssize_t send(Endpoint& endpoint, const void* buffer, std::size_t size, void*, fi_addr_t to, Tag... tag,
                        void* context) {
        const iovec whole{const_cast<void*>(buffer), size};
        return endpoint.send({{&whole, 1}, to, tag_or_zero(tag...), 0, {context, endpoint.usual_flags(sends)}});
    }

    static ssize_t send_data(Endpoint& endpoint, const void* buffer, std::size_t size, void*, std::uint64_t data,
                             fi_addr_t to, Tag... tag, void* context) {
        const iovec whole{const_cast<void*>(buffer), size};
        return endpoint.send(
            {{&whole, 1}, to, tag_or_zero(tag...), data, {context, endpoint.usual_flags(sends) | FI_REMOTE_CQ_DATA}});
    }

    static ssize_t inject(Endpoint& endpoint, const void* buffer, std::size_t size, fi_addr_t to, Tag... tag) {
        const iovec whole{const_cast<void*>(buffer), size};
        return endpoint.send({{&whole, 1}, to, tag_or_zero(tag...), 0, {nullptr, sends | FI_INJECT}});
    }

    static ssize_t inject_data(Endpoint& endpoint, const void* buffer, std::size_t size, std::uint64_t data,
                               fi_addr_t to, Tag... tag) {
        const iovec whole{const_cast<void*>(buffer), size};
        return endpoint.send(
            {{&whole, 1}, to, tag_or_zero(tag...), data, {nullptr, sends | FI_INJECT | FI_REMOTE_CQ_DATA}});
    }

    static std::uint64_t usual_receive_flags(const Endpoint& endpoint) {
        return endpoint.usual_flags(Kind | FI_RECV) & ~(Kind == FI_TAGGED ? FI_MULTI_RECV : 0);
    }

    static ssize_t receive_vector(Endpoint& endpoint, const iovec* buffers, void**, std::size_t count, fi_addr_t from,
                                  Tag... tag, Tag... ignore, void* context) {
        return endpoint.receive(checked_list(buffers, count), from, tag_or_zero(tag...), tag_or_zero(ignore...),
                                {context, usual_receive_flags(endpoint)});
    }

    static ssize_t receive(Endpoint& endpoint, void* buffer, std::size_t size, void*, fi_addr_t from, Tag... tag,
                           Tag... ignore, void* context) {
        const iovec whole{buffer, size};
        return endpoint.receive({&whole, 1}, from, tag_or_zero(tag...), tag_or_zero(ignore...),
                                {context, usual_receive_flags(endpoint)});
    }
};

using Untagged = Forms<FI_MSG>;
using Tagged = Forms<FI_TAGGED, std::uint64_t>;

template <std::uint64_t Kind, class Message>
ssize_t send_message(Endpoint& endpoint, const Message* message, std::uint64_t flags) {
    allow_flags(flags, send_flags | Kind | FI_SEND);
    std::uint64_t tag = 0;
    if constexpr (Kind == FI_TAGGED) {
        tag = message->tag;
    }
    return endpoint.send({checked_list(message->msg_iov, message->iov_count),
                          message->addr,
                          tag,
                          message->data,
                          {message->context, endpoint.given_flags(Kind | FI_SEND, flags)}});
}

ssize_t receive_message(Endpoint& endpoint, const fi_msg* message, std::uint64_t flags) {
    allow_flags(flags, receive_flags | FI_MORE | FI_MSG | FI_RECV);
    return endpoint.receive(checked_list(message->msg_iov, message->iov_count), message->addr, 0, 0,
                            {message->context, endpoint.given_flags(FI_MSG | FI_RECV, flags)});
}

ssize_t receive_tagged_message(Endpoint& endpoint, const fi_msg_tagged* message, std::uint64_t flags) {
    // MPICH passes FI_REMOTE_CQ_DATA, which asks for nothing here.
    allow_flags(flags,
                FI_COMPLETION | FI_MORE | FI_PEEK | FI_CLAIM | FI_DISCARD | FI_REMOTE_CQ_DATA | FI_TAGGED | FI_RECV);
    const Report report{message->context, endpoint.given_flags(FI_TAGGED | FI_RECV, flags)};
    if ((flags & FI_PEEK) != 0) {
        return endpoint.peek(message->addr, message->tag, message->ignore, report);
    }
    const Buffers buffers = checked_list(message->msg_iov, message->iov_count);
    if ((flags & FI_CLAIM) != 0) {
        return endpoint.receive_claimed(buffers, report);
    }
    require((flags & FI_DISCARD) == 0, FI_EBADFLAGS, "FI_DISCARD needs FI_PEEK or FI_CLAIM");
    return endpoint.receive(buffers, message->addr, message->tag, message->ignore, report);
}

}  // namespace

constinit fi_ops_msg message_table{.size = sizeof(fi_ops_msg),
                                   .recv = entry<Endpoint, Untagged::receive>,
                                   .recvv = entry<Endpoint, Untagged::receive_vector>,
                                   .recvmsg = entry<Endpoint, receive_message>,
                                   .send = entry<Endpoint, Untagged::send>,
                                   .sendv = entry<Endpoint, Untagged::send_vector>,
                                   .sendmsg = entry<Endpoint, send_message<FI_MSG, fi_msg>>,
                                   .inject = entry<Endpoint, Untagged::inject>,
                                   .senddata = entry<Endpoint, Untagged::send_data>,
                                   .injectdata = entry<Endpoint, Untagged::inject_data>};

constinit fi_ops_tagged tagged_table{.size = sizeof(fi_ops_tagged),
                                     .recv = entry<Endpoint, Tagged::receive>,
                                     .recvv = entry<Endpoint, Tagged::receive_vector>,
                                     .recvmsg = entry<Endpoint, receive_tagged_message>,
                                     .send = entry<Endpoint, Tagged::send>,
                                     .sendv = entry<Endpoint, Tagged::send_vector>,
                                     .sendmsg = entry<Endpoint, send_message<FI_TAGGED, fi_msg_tagged>>,
                                     .inject = entry<Endpoint, Tagged::inject>,
                                     .senddata = entry<Endpoint, Tagged::send_data>,
                                     .injectdata = entry<Endpoint, Tagged::inject_data>};

}  // namespace ferry::fi
