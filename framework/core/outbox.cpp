#include "core/outbox.hpp"

#include <algorithm>
#include <bit>

#include "support/copy.hpp"

namespace ferry::base {
namespace {

// Below this a reply is copied rather than borrowed.
constexpr std::size_t reply_record = 256;

PendingSend wrap(const Endpoint& endpoint, Header tag, Bytes data) {
    const Capabilities& limits = endpoint.lane.config().capabilities;
    const bool whole = data.size() <= (tag.is_service() ? limits.max_send_size : limits.eager_limit);
    return whole ? PendingSend{tag, data} : PendingSend{tag.as_piece(), data, data.size()};
}

ferry_status send_parts(Endpoint& endpoint, Header tag, Bytes head, Bytes body) {
    void* room = nullptr;
    const ferry_status status = endpoint.reserve(head.size() + body.size(), room);
    if (status == FERRY_DONE) {
        support::copy(room, head.data(), head.size());
        support::copy(static_cast<std::byte*>(room) + head.size(), body.data(), body.size());
        endpoint.commit(tag, head.size() + body.size());
    }
    return status;
}

// Sends as much as there is room for; FERRY_DONE if that was all.
ferry_status push(Endpoint& endpoint, PendingSend& parcel) {
    if (parcel.marker != nullptr) {
        return FERRY_DONE;
    }
    if (!parcel.tag.is_piece()) {
        return endpoint.send(parcel.tag, parcel.rest);
    }
    while (!parcel.rest.empty()) {
        const Bytes head = std::as_bytes(std::span{&parcel.size_to_announce, parcel.size_to_announce != 0 ? 1U : 0U});
        const Bytes piece = parcel.rest.first(
            std::min(parcel.rest.size(), endpoint.lane.config().capabilities.max_send_size - head.size()));
        if (const ferry_status status = send_parts(endpoint, parcel.tag, head, piece); status != FERRY_DONE) {
            return status;
        }
        parcel.size_to_announce = 0;
        parcel.rest = parcel.rest.subspan(piece.size());
    }
    return FERRY_DONE;
}

// All allocation comes before the first piece leaves, because half a message cannot be taken back.
std::list<PendingSend> prepare(PendingSend parcel, support::BlockCache* copies) {
    if (copies != nullptr) {
        parcel.copy = copies->take(parcel.rest.size());
    }
    std::list<PendingSend> one;
    one.push_back(std::move(parcel));
    return one;
}

}  // namespace

void Outbox::add_credit(Endpoint& endpoint) {
    endpoint.free_credits.reserve(std::bit_ceil(endpoint.slots.size() + 1));  // so that close_request() cannot fail
    endpoint.slots.push_back({.open = false});
    endpoint.free_credits.push_back(static_cast<std::uint16_t>(endpoint.slots.size() - 1));
}

ferry_status Outbox::post_slowly(Endpoint& endpoint, Header tag, Bytes data) {
    if (may_hold(endpoint, data.size())) {
        return enqueue(endpoint, tag, data, nullptr);
    }
    if (!endpoint.clear()) {
        return endpoint.not_clear();
    }
    PendingSend parcel = wrap(endpoint, tag, data);
    if (!parcel.tag.is_piece()) {
        return push(endpoint, parcel);
    }
    backlogged_.reserve(backlogged_.size() + 1);
    std::list<PendingSend> one = prepare(std::move(parcel), &blocks);
    const ferry_status status = push(endpoint, one.front());
    if (status == FERRY_DONE || one.front().size_to_announce != 0) {
        blocks.give_back(std::move(one.front().copy));
        return status;
    }
    if (status < 0) {
        endpoints_.set_failed(endpoint, status);
        return endpoint.refuse();
    }
    keep(endpoint, one);
    return FERRY_DONE;
}

ferry_status Outbox::enqueue(Endpoint& endpoint, Header tag, Bytes data, ferry_completion* lender) {
    if (endpoint.failure) {
        return endpoint.refuse();
    }
    const bool borrowed = lender != nullptr && data.size() > reply_record;
    backlogged_.reserve(backlogged_.size() + 1);
    std::list<PendingSend> one = prepare(wrap(endpoint, tag, data), borrowed ? nullptr : &blocks);
    if (const ferry_status status = endpoint.clear() ? push(endpoint, one.front()) : FERRY_RETRY;
        status != FERRY_RETRY) {
        if (status < 0) {
            endpoints_.set_failed(endpoint, status);
        }
        blocks.give_back(std::move(one.front().copy));
        return status;
    }
    if (borrowed) {
        CompletionDispatcher::begin(one.front().lender = lender);
    }
    keep(endpoint, one);
    return borrowed ? FERRY_POSTED : FERRY_DONE;
}

void Outbox::tell_slowly(Endpoint& endpoint, Header tag, Bytes data) noexcept {
    const ferry_status status = support::guard([&] { return enqueue(endpoint, tag, data, nullptr); });
    if (status < 0 && !endpoint.failure) {
        endpoints_.set_failed(endpoint, status);
    }
}

void Outbox::keep(Endpoint& endpoint, std::list<PendingSend>& parcel) {
    if (PendingSend& kept = parcel.front(); kept.copy.bytes) {
        support::copy(kept.copy.bytes.get(), kept.rest.data(), kept.rest.size());
        kept.rest = {kept.copy.bytes.get(), kept.rest.size()};
    }
    if (endpoint.backlog.empty() && std::ranges::count(backlogged_, &endpoint) == 0) {
        backlogged_.push_back(&endpoint);
        scheduler_.due = true;
    }
    endpoint.backlog.splice(endpoint.backlog.end(), parcel);
    endpoint.update_clearance();
}

ferry_status Outbox::after_backlog(Endpoint& endpoint, Continuation& next) {
    if (endpoint.backlog.empty()) {
        return FERRY_DONE;
    }
    endpoint.backlog.push_back({.tag = Header{0}, .rest = {}, .marker = &next});
    return FERRY_POSTED;
}

int Outbox::drain_backlogs() {
    int events = 0;
    // By index, because a callback may add to it.
    for (std::size_t index = 0; index < backlogged_.size(); ++index) {
        events += drain(*backlogged_[index]);
    }
    std::erase_if(backlogged_, [](const Endpoint* endpoint) { return endpoint->backlog.empty(); });
    return events;
}

int Outbox::drain(Endpoint& endpoint) {
    int events = 0;
    while (!endpoint.backlog.empty() && !endpoint.failure && !endpoint.connecting && !endpoint.reserved) {
        PendingSend& parcel = endpoint.backlog.front();
        const std::size_t before = parcel.rest.size();
        const ferry_status status = push(endpoint, parcel);
        if (status == FERRY_RETRY) {
            return events + (parcel.rest.size() != before ? 1 : 0);
        }
        if (status < 0) {
            endpoints_.set_failed(endpoint, status);
        } else {
            retire(endpoint, FERRY_DONE);
        }
        ++events;
    }
    return events;
}

void Outbox::retire(Endpoint& endpoint, ferry_status status) {
    PendingSend parcel = std::move(endpoint.backlog.front());
    blocks.give_back(std::move(parcel.copy));
    endpoint.backlog.pop_front();
    endpoint.update_clearance();
    if (parcel.marker != nullptr) {
        parcel.marker->resume(*parcel.marker, status);
    } else if (parcel.lender != nullptr) {
        completions_.finish(parcel.lender, endpoint.peer, status);
    }
}

void Outbox::abort(Endpoint& endpoint) {
    const auto lost = std::ranges::count_if(endpoint.backlog, [](const PendingSend& parcel) {
        return parcel.marker == nullptr && parcel.tag.kind() == Header::one_way && parcel.tag.status() == FERRY_DONE;
    });
    while (!endpoint.backlog.empty()) {
        retire(endpoint, endpoint.refuse());
    }
    for (std::uint32_t credit = 0; credit < endpoint.slots.size(); ++credit) {
        if (endpoint.slots[credit].open && !endpoint.slots[credit].replied) {
            close_request(endpoint, credit, endpoint.refuse());
        }
    }
    if (lost != 0 && !endpoint.failure_raised) {
        const ferry_status status = endpoint.refuse();
        completions_.raise(endpoint.peer, support::error(status, "{} of the messages to {} could not be delivered: {}",
                                                         lost, describe(endpoint.peer), support::last_error()));
    }
}

void Outbox::cancel_requests(Endpoint& endpoint) {
    // By index, because a callback may add to it.
    for (std::size_t credit = 0; credit < endpoint.slots.size(); ++credit) {
        if (const RequestSlot claim = endpoint.slots[credit]; claim.open && claim.continuation == nullptr) {
            endpoint.slots[credit] = {.continuation = &nobody};
            completions_.finish(claim.completion, endpoint.peer,
                                support::fail(FERRY_ERR_CANCELLED, "the worker was destroyed before {} had answered",
                                              describe(endpoint.peer)));
        }
    }
}

}  // namespace ferry::base
