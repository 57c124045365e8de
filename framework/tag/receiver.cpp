#include "tag/receiver.hpp"

namespace ferry::protocol {
namespace {

using base::Endpoint;
using base::Header;
using support::error;

// A larger one does not stay with its record, or a flood would leave its memory behind.
constexpr std::size_t largest_kept_stash = 256;

void lose_head(Receive& receive, ferry_status status) {
    receive.fail(
        support::fail(status, "the sender could not copy it from its device: {}", support::status_name(status)));
}

}  // namespace

Receiver::Receiver(Channels& channels) : worker_{channels.worker}, channels_{channels}, intake_{channels} {
    worker_.inbox.provide<&Receiver::serve_eager>(Service::eager, *this, Header::one_way);
    worker_.inbox.provide<&Receiver::serve_announce>(Service::announce, *this, Header::reply);
    worker_.inbox.provide<&Receiver::serve_head>(Service::head, *this, Header::reply);
}

// ---- The user's side ----

void Receiver::check_source_slowly(const ferry_filter& filter) {
    if (closed_) {
        throw Error{FERRY_ERR_CANCELLED, "the worker is being destroyed"};
    }
    Endpoint* endpoint = worker_.endpoints.find(filter.source);
    endpoint = endpoint != nullptr ? endpoint : &worker_.endpoints.listen_to(filter.source);
    if (endpoint->failure && channels_.of(*endpoint).aborted) {
        support::check(endpoint->refuse());
    }
}

std::optional<ferry_status> Receiver::receive_waiting(const ferry_filter& filter, Segments segments,
                                                      ferry_envelope* envelope, ferry_completion* completion) {
    UnexpectedMessage* const arrival = unexpected_.find(filter);
    if (arrival == nullptr) {
        return std::nullopt;
    }
    Receive& receive = intake_.create(segments, envelope);
    unexpected_.remove(*arrival);
    return take_waiting(receive, *arrival, completion);
}

ferry_status Receiver::probe(const ferry_filter& filter, ferry_envelope* envelope, std::uint64_t* ticket) {
    UnexpectedMessage* const arrival = unexpected_.find(filter);
    if (arrival == nullptr) {
        check_source(filter);
        return FERRY_RETRY;
    }
    if (envelope != nullptr) {
        *envelope = arrival->envelope;
    }
    if (ticket != nullptr) {
        unexpected_.remove(*arrival);
        last_ticket_ = last_ticket_ % UINT32_MAX + 1;
        arrival->ticket = last_ticket_;
        *ticket = std::uint64_t{arrival->ticket} << 32U | arrival->id;
    }
    return FERRY_DONE;
}

ferry_status Receiver::redeem(std::uint64_t ticket, Segments segments, ferry_completion* completion) {
    const auto id = static_cast<std::uint32_t>(ticket);
    if (id == ticket || id >= arrivals_.all().size() || arrivals_.all()[id].ticket != ticket >> 32U) {
        throw error(FERRY_ERR_MISUSE,
                    "the ticket {:#x} is not from a probe of this worker, or has been redeemed already", ticket);
    }
    return take_waiting(intake_.create(segments, nullptr), arrivals_.all()[id], completion);
}

// What goes wrong once the message is taken goes to the completion, as it would had the message come later.
ferry_status Receiver::take_waiting(Receive& receive, UnexpectedMessage& arrival,
                                    ferry_completion* completion) noexcept {
    const ferry_peer source = arrival.envelope.source;
    const ferry_status status = unpack(receive, arrival);
    if (status == FERRY_DONE) {
        return status;
    }
    base::CompletionDispatcher::begin(completion);
    if (status == FERRY_POSTED) {
        receive.completion = completion;
    } else {
        worker_.completions.finish_later(completion, source, status);
    }
    return FERRY_POSTED;
}

ferry_status Receiver::unpack(Receive& receive, UnexpectedMessage& arrival) noexcept {
    Channel& channel = *arrival.channel;
    const Rts message = arrival.message;
    const Bytes stash{arrival.stash.bytes.get(), arrival.offer_size() + arrival.head_arrived};
    channel.window.release(message.cost());
    arrival.ticket = 0;
    if (arrival.has_head() && !message.has(Rts::wants_answer) && !receive.declines && arrival.head_status >= 0) {
        const ferry_status status = intake_.deliver(receive, channel, message.tag, stash);
        drop_stash(arrival);
        arrivals_.give_back(arrival);
        return status;
    }
    RemoteBuffer offer{};
    std::ranges::copy(stash.first(arrival.offer_size()), reinterpret_cast<std::byte*>(&offer));
    intake_.begin(receive, channel, message, message.reads() ? &offer : nullptr);
    if (arrival.head_status >= 0) {
        intake_.write(receive, 0, stash.subspan(arrival.offer_size()));
    } else {
        lose_head(receive, arrival.head_status);
    }
    drop_stash(arrival);
    return join(receive, arrival);
}

// The arrival lives on while there is more of its head to come.
ferry_status Receiver::join(Receive& receive, UnexpectedMessage& arrival) noexcept {
    receive.awaits_head = !arrival.has_head();
    arrival.receive = &receive;
    if (arrival.has_head() || arrival.channel->aborted) {
        arrivals_.give_back(arrival);
    }
    return intake_.step(receive);
}

// Takes up to `most` chosen receives from the queue, and calls end(completion, source) for each. It works inwards from
// both ends, where a lone one mostly is.
template <class Chosen, class End>
std::size_t Receiver::unpost(std::size_t most, Chosen chosen, End end) {
    std::size_t count = 0;
    Receive* front = posted_.all().first();
    Receive* back = posted_.all().last();
    for (bool at_front = true; front != nullptr && count < most; at_front = !at_front) {
        Receive& receive = at_front ? *front : *back;
        if (front == back) {
            front = nullptr;
        } else if (at_front) {
            front = front->hook.next;
        } else {
            back = back->hook.previous;
        }
        if (chosen(receive)) {
            posted_.remove(receive);
            end(receive.completion, receive.filter.source);
            intake_.discard(receive);
            ++count;
        }
    }
    return count;
}

std::size_t Receiver::cancel(ferry_completion& completion) {
    return unpost(
        completion.pending, [&](const Receive& receive) { return receive.completion == &completion; },
        [&](ferry_completion* its, ferry_peer source) {
            worker_.completions.finish_later(its, source,
                                             support::fail(FERRY_ERR_CANCELLED, "the receive was cancelled"));
        });
}

void Receiver::withdraw(ferry_completion& completion) {
    unpost(
        completion.pending, [&](const Receive& receive) { return receive.completion == &completion; },
        [&](ferry_completion*, ferry_peer) { base::CompletionDispatcher::withdraw(completion); });
}

void Receiver::close() {
    closed_ = true;
    unpost(
        SIZE_MAX, [](const Receive&) { return true; },
        [&](ferry_completion* completion, ferry_peer source) {
            worker_.completions.finish_later(
                completion, source,
                support::fail(FERRY_ERR_CANCELLED, "the worker was destroyed before a message matched"));
        });
    while (UnexpectedMessage* const arrival = unexpected_.oldest()) {
        Receive& receive = decliner(arrival->message);
        unexpected_.remove(*arrival);
        take_waiting(receive, *arrival, nullptr);
    }
    for (UnexpectedMessage& arrival : arrivals_.all()) {
        if (arrival.ticket != 0) {
            take_waiting(decliner(arrival.message), arrival, nullptr);
        }
    }
}

void Receiver::reopen() {
    closed_ = false;
    if (const std::uint64_t count = std::exchange(dropped_, 0); count != 0) {
        channels_.commons.log.warn(fmt::format(
            "a worker ends with {} tagged messages that it never received; receive all before destroying it", count));
    }
}

Receive& Receiver::decliner(const Rts& message) {
    Receive& receive = intake_.create({}, nullptr);
    receive.declines = true;
    dropped_ += message.has(Rts::wants_answer) ? 0U : 1U;
    return receive;
}

void Receiver::abort(Channel& channel) {
    while (Slot<UnexpectedMessage>* const slot = channel.heads_in.first()) {
        channel.heads_in.remove(*slot);
        if (slot->item->receive != nullptr) {
            arrivals_.give_back(*slot->item);
        }
    }
    const ferry_peer peer = channel.endpoint.peer;
    unpost(
        SIZE_MAX, [&](const Receive& receive) { return same_peer(receive.filter.source, peer); },
        [&](ferry_completion* completion, ferry_peer) {
            worker_.completions.finish_later(completion, peer, channel.endpoint.refuse());
        });
    intake_.abort(channel);
}

// ---- The wire's side ----

[[gnu::always_inline]] inline Receive* Receiver::match(ferry_peer source, std::uint64_t tag) {
    Receive* const receive = posted_.find(source, tag);
    if (receive != nullptr) {
        posted_.remove(*receive);
    }
    return receive;
}

// The inbox comes here by a short cut, which catches nothing.
[[gnu::always_inline]] inline void Receiver::serve_eager(Endpoint& endpoint, Header, Bytes data) noexcept {
    const ferry_status status = support::guard([&]() __attribute__((always_inline)) {
        const auto tag = take<std::uint64_t>(data);
        Channel& channel = channels_.of(endpoint);
        if (Receive* const receive = match(endpoint.peer, tag)) {
            ferry_completion* const completion = receive->completion;
            if (const ferry_status end = intake_.deliver(*receive, channel, tag, data); end != FERRY_POSTED)
                [[likely]] {
                worker_.completions.finish(completion, endpoint.peer, end);
            }
        } else {
            keep_eager(channel, tag, data);
        }
    });
    if (status < 0) [[unlikely]] {
        worker_.endpoints.set_failed(endpoint, status);
    }
}

[[gnu::noinline]] void Receiver::keep_eager(Channel& channel, std::uint64_t tag, Bytes payload) {
    keep(channel, {tag, payload.size(), payload.size(), 0, 0, Protocol::eager, 0}, {}, payload);
}

void Receiver::serve_announce(Endpoint& endpoint, Header, Bytes data) {
    const auto message = take<Rts>(data);
    const Bytes offer_bytes = data;
    const auto offer = message.reads() ? take<RemoteBuffer>(data) : RemoteBuffer{};
    require(message.is_sound() && data.empty() &&
            (!message.reads() || offer.is_for(endpoint, message.size, FERRY_ACCESS_READ)));
    Channel& channel = channels_.of(endpoint);
    UnexpectedMessage& arrival = create_arrival(channel, message);
    Receive* const receive = match(endpoint.peer, message.tag);
    if (receive == nullptr) {
        arrivals_.give_back(arrival);
        keep(channel, message, offer_bytes, {});
        return;
    }
    if (!arrival.has_head() && !channel.aborted) {
        channel.heads_in.push_back(arrival.among_heads);
    }
    ferry_completion* const completion = receive->completion;
    intake_.begin(*receive, channel, message, message.reads() ? &offer : nullptr);
    if (const ferry_status status = join(*receive, arrival); status != FERRY_POSTED) {
        worker_.completions.finish(completion, endpoint.peer, status);
    }
}

void Receiver::serve_head(Endpoint& endpoint, Header tag, Bytes data) {
    Channel& channel = channels_.of(endpoint);
    if (channel.aborted) {
        return;
    }
    require(!channel.heads_in.empty());
    UnexpectedMessage& arrival = *channel.heads_in.first()->item;
    require(data.size() <= arrival.message.head - arrival.head_arrived);
    if (arrival.receive != nullptr) {
        intake_.write(*arrival.receive, arrival.head_arrived, data);
    } else {
        support::copy(arrival.stash.bytes.get() + arrival.offer_size() + arrival.head_arrived, data.data(),
                      data.size());
    }
    arrival.head_status = tag.status();
    arrival.head_arrived = arrival.head_status < 0 ? arrival.message.head : arrival.head_arrived + data.size();
    if (!arrival.has_head()) {
        return;
    }
    channel.heads_in.remove(arrival.among_heads);
    if (Receive* const receive = arrival.receive) {
        if (arrival.head_status < 0) {
            lose_head(*receive, arrival.head_status);
        }
        arrivals_.give_back(arrival);
        receive->awaits_head = false;
        intake_.proceed(*receive);
    }
}

UnexpectedMessage& Receiver::create_arrival(Channel& channel, const Rts& message) {
    UnexpectedMessage& arrival = take_numbered(arrivals_);
    arrival.envelope = {channel.endpoint.peer, message.tag, message.size};
    arrival.message = message;
    arrival.channel = &channel;
    arrival.receive = nullptr;
    arrival.head_arrived = 0;
    arrival.head_status = FERRY_DONE;
    arrival.among_heads.item = &arrival;
    return arrival;
}

// `head` is all of it or none.
void Receiver::keep(Channel& channel, const Rts& message, Bytes offer, Bytes head) {
    require(channel.window.hold(message.cost()));
    UnexpectedMessage& arrival = create_arrival(channel, message);
    if (const std::size_t size = offer.size() + message.head; size > arrival.stash.size) {
        arrival.stash = worker_.outbox.blocks.take(size);
    }
    support::copy(arrival.stash.bytes.get(), offer.data(), offer.size());
    support::copy(arrival.stash.bytes.get(), head.data(), head.size());
    arrival.head_arrived = head.size();
    if (!arrival.has_head() && !channel.aborted) {
        channel.heads_in.push_back(arrival.among_heads);
    }
    if (closed_) [[unlikely]] {
        take_waiting(decliner(message), arrival, nullptr);
    } else {
        unexpected_.add(arrival);
    }
}

void Receiver::drop_stash(UnexpectedMessage& arrival) {
    if (arrival.stash.size > largest_kept_stash) {
        worker_.outbox.blocks.give_back(std::exchange(arrival.stash, {}));
    }
}

}  // namespace ferry::protocol
