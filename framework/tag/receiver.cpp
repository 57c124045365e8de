// The user's side of matching.
#include "tag/receiver.hpp"

namespace ferry::tag {
namespace {

// A larger block does not stay with its record, or a flood would leave its memory behind.
constexpr std::size_t largest_kept_data = 256;

// Whether nobody would learn that it has been dropped.
bool is_lost_unseen(const UnexpectedMessage& message) {
    return !message.rts.has(Rts::wants_answer) && !message.rts.label().has(Label::collective);
}

}  // namespace

Receiver::Receiver(const WorkerParts& parts) : worker_{parts.worker}, matched_{parts} {
    worker_.add_layer(*this);
    install_handlers();
}

void Receiver::check_source_slowly(const ferry_filter& filter) {
    if (closed_) {
        throw Error{FERRY_ERR_CANCELLED, "the worker is being destroyed"};
    }
    if (const Endpoint& endpoint = worker_.listen_to(filter.source); endpoint.is_purged() && ends_receives(endpoint)) {
        support::check(endpoint.status());
    }
}

// A peer that was gone before it was reached may have finished in good order too.
bool Receiver::ends_receives(const Endpoint& endpoint) const {
    return !keeps_receives_ || (endpoint.route != nullptr && !endpoint.is_connecting() && !endpoint.peer_finished());
}

// ---- Taking an unexpected message ----

// Nothing tells a worker that the program has added a failed peer again, so that is noticed here.
UnexpectedMessage* Receiver::find_unexpected(Queues& queues, const ferry_filter& filter) {
    UnexpectedMessage* message = queues.unexpected.find(filter);
    for (; message != nullptr && message->peer->endpoint.is_discarded(); message = queues.unexpected.find(filter))
        [[unlikely]] {
        discard(message->peer->endpoint);
    }
    return message;
}

std::optional<ferry_status> Receiver::receive_unexpected(Queues& queues, const ferry_filter& filter,
                                                         device::Segments segments, ferry_envelope* envelope,
                                                         ferry_completion* completion) {
    UnexpectedMessage* const message = find_unexpected(queues, filter);
    if (message == nullptr) {
        return std::nullopt;
    }
    Receive& receive = matched_.create(segments, envelope);
    queues.unexpected.remove(*message);
    return take_unexpected(receive, *message, completion);
}

ferry_status Receiver::probe(const ferry_filter& filter, ferry_envelope* envelope, std::uint64_t* ticket) {
    UnexpectedMessage* const message = find_unexpected(tagged_, filter);
    if (message == nullptr) {
        check_source(filter);
        return FERRY_RETRY;
    }
    if (envelope != nullptr) {
        *envelope = message->envelope;
    }
    if (ticket != nullptr) {
        tagged_.unexpected.remove(*message);
        last_ticket_ = last_ticket_ % UINT32_MAX + 1;
        message->ticket = last_ticket_;
        *ticket = std::uint64_t{message->ticket} << 32U | message->id;
    }
    return FERRY_DONE;
}

ferry_status Receiver::redeem(std::uint64_t ticket, device::Segments segments, ferry_completion* completion) {
    const auto id = static_cast<std::uint32_t>(ticket);
    if (id == ticket || id >= messages_.all().size() || messages_.all()[id].ticket != ticket >> 32U) {
        throw support::error(
            FERRY_ERR_MISUSE,
            "the ticket {:#x} is not from a probe of this worker, or its message has been received already", ticket);
    }
    return take_unexpected(matched_.create(segments, nullptr), messages_.all()[id], completion);
}

// From here on an error goes to the completion, as it would if the message had come after the receive.
ferry_status Receiver::take_unexpected(Receive& receive, UnexpectedMessage& message,
                                       ferry_completion* completion) noexcept {
    const ferry_peer source = message.envelope.source;
    const ferry_status status = unpack(receive, message);
    if (status == FERRY_DONE) {
        return status;
    }
    core::add_pending(completion);
    if (status == FERRY_POSTED) {
        receive.completion = completion;
    } else {
        worker_.complete_later(completion, source, status);
    }
    return FERRY_POSTED;
}

ferry_status Receiver::unpack(Receive& receive, UnexpectedMessage& message) noexcept {
    Peer& peer = *message.peer;
    const Rts rts = message.rts;
    const Bytes data{message.data.bytes.get(), message.remote_size() + message.head_arrived};
    peer.window.release(rts.cost());
    --peer.endpoint.holds;
    message.ticket = 0;
    ferry_status status = FERRY_DONE;
    if (message.has_head() && !rts.has(Rts::wants_answer) && !receive.discards && message.head_status >= 0) {
        status = matched_.deliver(receive, peer, rts.label(), data);
        messages_.give_back(message);
    } else {
        RemoteBuffer remote{};
        std::ranges::copy(data.first(message.remote_size()), reinterpret_cast<std::byte*>(&remote));
        matched_.begin(receive, peer, rts, rts.reads() ? &remote : nullptr);
        if (message.head_status >= 0) {
            matched_.write(receive, 0, data.subspan(message.remote_size()));
        } else {
            fail_head(receive, message.head_status);
        }
        status = await_head(receive, message);
    }
    if (message.data.size > largest_kept_data) {
        worker_.blocks.give_back(std::exchange(message.data, {}));
    }
    return status;
}

// Directs the rest of the message's head, if there is any, to the receive.
ferry_status Receiver::await_head(Receive& receive, UnexpectedMessage& message) noexcept {
    receive.awaits_head = !message.has_head();
    message.receive = &receive;
    if (message.has_head() || message.peer->endpoint.is_purged()) {
        messages_.give_back(message);
    }
    return matched_.step(receive);
}

void Receiver::fail_head(Receive& receive, ferry_status status) {
    receive.fail(
        support::fail(status, "the sender could not copy it from its device: {}", support::status_name(status)));
}

// ---- Ending posted receives ----

void Receiver::unpost(Queues& queues, Receive& receive) {
    queues.posted.remove(receive);
    receive.arrival = nullptr;
    matched_.discard(receive);
}

// status() sets the thread's last error for each.
template <class Chosen, class Status>
void Receiver::fail_posted(Chosen chosen, Status status) {
    for (Queues* queues : all_queues()) {
        for (Receive* next = queues->posted.all().first(); next != nullptr;) {
            if (Receive& receive = *std::exchange(next, next->hook.next); chosen(receive)) {
                worker_.complete_later(receive.completion, receive.filter.source, status());
                unpost(*queues, receive);
            }
        }
    }
}

// Calls end(receive) for each posted receive of the completion, and returns their number.
template <class End>
std::size_t Receiver::end_posted(ferry_completion& completion, End end) {
    std::size_t count = 0;
    for (Queues* queues : all_queues()) {
        for (; Receive* const receive = completion.pending != 0 ? queues->posted.find(&completion) : nullptr; ++count) {
            end(*receive);
            unpost(*queues, *receive);
        }
    }
    return count;
}

std::size_t Receiver::cancel(ferry_completion& completion) {
    return end_posted(completion, [&](const Receive& receive) {
        worker_.complete_later(&completion, receive.filter.source,
                               support::fail(FERRY_ERR_CANCELLED, "the receive was cancelled"));
    });
}

void Receiver::withdraw(ferry_completion& completion) {
    end_posted(completion, [&](const Receive&) { core::remove_pending(completion); });
}

void Receiver::purge(Endpoint& endpoint) {
    Peer& peer = peer_of(endpoint);
    while (Slot<UnexpectedMessage>* const slot = peer.awaiting_head.first()) {
        peer.awaiting_head.remove(*slot);
        if (slot->item->receive != nullptr) {
            messages_.give_back(*slot->item);
        }
    }
    if (!endpoint.is_retired()) {
        fail_posted(endpoint);
    }
    matched_.purge(peer);
}

void Receiver::fail_posted(const Endpoint& endpoint) noexcept {
    if (ends_receives(endpoint) || endpoint.is_removed()) {
        fail_posted([&](const Receive& receive) { return same_peer(receive.filter.source, endpoint.peer); },
                    [&] { return endpoint.status(); });
    }
}

// ---- Dropping unexpected messages ----

Receive& Receiver::create_discarding_receive() {
    Receive& receive = matched_.create({}, nullptr);
    receive.discards = true;
    return receive;
}

template <class Chosen>
void Receiver::discard_unexpected(Queues& queues, Chosen chosen) {
    for (UnexpectedMessage* next = queues.unexpected.oldest(); next != nullptr;) {
        if (UnexpectedMessage& message = *std::exchange(next, next->hook.next); chosen(message)) {
            Receive& receive = create_discarding_receive();
            queues.unexpected.remove(message);
            take_unexpected(receive, message, nullptr);
        }
    }
}

void Receiver::discard(Endpoint& endpoint) {
    for (Queues* queues : all_queues()) {
        if (endpoint.holds != 0) {
            discard_unexpected(*queues,
                               [&](const UnexpectedMessage& message) { return &message.peer->endpoint == &endpoint; });
        }
    }
}

void Receiver::discard_collective(const std::function<bool(const ferry_envelope&)>& chosen) {
    discard_unexpected(collective_, [&](const UnexpectedMessage& message) { return chosen(message.envelope); });
}

void Receiver::drop_at_close(UnexpectedMessage& message) {
    dropped_ += is_lost_unseen(message) ? 1U : 0U;
    take_unexpected(create_discarding_receive(), message, nullptr);
}

void Receiver::close() {
    closed_ = true;
    fail_posted([](const Receive&) { return true; },
                [] { return support::fail(FERRY_ERR_CANCELLED, "the worker was destroyed before a message matched"); });
    for (Queues* queues : all_queues()) {
        discard_unexpected(*queues, [this](const UnexpectedMessage& message) {
            dropped_ += is_lost_unseen(message) ? 1U : 0U;
            return true;
        });
    }
    for (UnexpectedMessage& message : messages_.all()) {
        if (message.ticket != 0) {
            drop_at_close(message);
        }
    }
}

void Receiver::reset() {
    closed_ = false;
    if (const std::uint64_t count = std::exchange(dropped_, 0); count != 0) {
        worker_.resources.log.warn(
            fmt::format("a worker is being destroyed with unreceived tagged messages ({}); receive them first", count));
    }
}

// ---- For the worker ----

namespace {

std::string describe_tag(const ferry_filter& filter) {
    return filter.mask == UINT64_MAX ? fmt::format("tag {:#x}", filter.tag)
           : filter.mask == 0        ? "any tag"
                                     : fmt::format("tag {:#x} under mask {:#x}", filter.tag & filter.mask, filter.mask);
}

}  // namespace

void Receiver::report(const Endpoint* endpoint, core::PendingReport& pending) {
    std::vector<const Receive*> found;
    for (const Receive& receive : matched_.records()) {
        if (receive.stage >= Receive::Stage::matched && &receive.peer->endpoint == endpoint) {
            found.push_back(&receive);
        }
    }
    if (!found.empty()) {
        pending.add(
            fmt::format("waits for the rest of {} bytes with tag {:#x}", found[0]->message.size, found[0]->message.tag),
            found.size());
    }
    for (const Queues* queues : {&tagged_, &untagged_}) {
        found.clear();
        for (const Receive* receive = queues->posted.all().first(); receive != nullptr; receive = receive->hook.next) {
            const ferry_peer source = receive->filter.source;
            if (endpoint != nullptr ? same_peer(source, endpoint->peer) : source.rank == FERRY_ANY_RANK) {
                found.push_back(receive);
            }
        }
        if (!found.empty()) {
            pending.add(queues == &tagged_ ? "waits for a message with " + describe_tag(found[0]->filter)
                                           : "waits for an untagged message",
                        found.size());
        }
    }
    // A wrong tag shows here, since an eager send has completed and its sender reports nothing.
    std::vector<std::uint64_t> tags;
    for (const UnexpectedMessage* each = tagged_.unexpected.oldest(); each != nullptr; each = each->hook.next) {
        if (&each->peer->endpoint == endpoint) {
            tags.push_back(each->envelope.tag);
        }
    }
    if (!tags.empty()) {
        pending.add(fmt::format("holds an unexpected message with tag {:#x}", tags[0]), tags.size());
    }
}

void Receiver::for_each_completion(const core::CompletionVisitor& visit) {
    for (Receive& receive : matched_.records()) {
        visit(receive.completion);
    }
    for (Slice& record : slices_.all()) {
        visit(record.users_completion);
    }
}

}  // namespace ferry::tag
