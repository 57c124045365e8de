#include "base/outbox.hpp"

#include <algorithm>
#include <bit>

#include "support/copy.hpp"

namespace ferry::base {
namespace {

// Below this a reply is copied rather than borrowed.
constexpr std::size_t reply_record = 256;

Parcel wrap(const Link& link, Tag tag, Bytes data) {
    const Capabilities& limits = link.lane.plan().capabilities;
    const bool whole = data.size() <= (tag.is_service() ? limits.max_send_size : limits.eager_limit);
    return whole ? Parcel{tag, data} : Parcel{tag.as_piece(), data, data.size()};
}

ferry_status send_parts(Link& link, Tag tag, Bytes head, Bytes body) {
    void* room = nullptr;
    const ferry_status status = link.reserve(head.size() + body.size(), room);
    if (status == FERRY_DONE) {
        support::copy(room, head.data(), head.size());
        support::copy(static_cast<std::byte*>(room) + head.size(), body.data(), body.size());
        link.commit(tag, head.size() + body.size());
    }
    return status;
}

// Sends as much as there is room for; FERRY_DONE if that was all.
ferry_status push(Link& link, Parcel& parcel) {
    if (parcel.marker != nullptr) {
        return FERRY_DONE;
    }
    if (!parcel.tag.is_piece()) {
        return link.send(parcel.tag, parcel.rest);
    }
    while (!parcel.rest.empty()) {
        const Bytes head = std::as_bytes(std::span{&parcel.size_to_announce, parcel.size_to_announce != 0 ? 1U : 0U});
        const Bytes piece =
            parcel.rest.first(std::min(parcel.rest.size(), link.lane.plan().capabilities.max_send_size - head.size()));
        if (const ferry_status status = send_parts(link, parcel.tag, head, piece); status != FERRY_DONE) {
            return status;
        }
        parcel.size_to_announce = 0;
        parcel.rest = parcel.rest.subspan(piece.size());
    }
    return FERRY_DONE;
}

// All allocation comes before the first piece leaves, because half a message cannot be taken back.
std::list<Parcel> prepare(Parcel parcel, support::BlockCache* copies) {
    if (copies != nullptr) {
        parcel.copy = copies->take(parcel.rest.size());
    }
    std::list<Parcel> one;
    one.push_back(std::move(parcel));
    return one;
}

}  // namespace

void Outbox::add_credit(Link& link) {
    link.free_credits.reserve(std::bit_ceil(link.claims.size() + 1));  // so that close_claim() cannot fail
    link.claims.push_back({.open = false});
    link.free_credits.push_back(static_cast<std::uint16_t>(link.claims.size() - 1));
}

ferry_status Outbox::post_slowly(Link& link, Tag tag, Bytes data) {
    if (may_hold(link, data.size())) {
        return enqueue(link, tag, data, nullptr);
    }
    if (!link.clear()) {
        return link.not_clear();
    }
    Parcel parcel = wrap(link, tag, data);
    if (!parcel.tag.is_piece()) {
        return push(link, parcel);
    }
    backlogged_.reserve(backlogged_.size() + 1);
    std::list<Parcel> one = prepare(std::move(parcel), &blocks);
    const ferry_status status = push(link, one.front());
    if (status == FERRY_DONE || one.front().size_to_announce != 0) {
        blocks.give_back(std::move(one.front().copy));
        return status;
    }
    if (status < 0) {
        links_.condemn(link, status);
        return link.refuse();
    }
    keep(link, one);
    return FERRY_DONE;
}

ferry_status Outbox::enqueue(Link& link, Tag tag, Bytes data, ferry_completion* lender) {
    if (link.failure) {
        return link.refuse();
    }
    const bool borrowed = lender != nullptr && data.size() > reply_record;
    backlogged_.reserve(backlogged_.size() + 1);
    std::list<Parcel> one = prepare(wrap(link, tag, data), borrowed ? nullptr : &blocks);
    if (const ferry_status status = link.clear() ? push(link, one.front()) : FERRY_RETRY; status != FERRY_RETRY) {
        if (status < 0) {
            links_.condemn(link, status);
        }
        blocks.give_back(std::move(one.front().copy));
        return status;
    }
    if (borrowed) {
        Reporter::begin(one.front().lender = lender);
    }
    keep(link, one);
    return borrowed ? FERRY_POSTED : FERRY_DONE;
}

void Outbox::tell_slowly(Link& link, Tag tag, Bytes data) noexcept {
    const ferry_status status = support::guard([&] { return enqueue(link, tag, data, nullptr); });
    if (status < 0 && !link.failure) {
        links_.condemn(link, status);
    }
}

void Outbox::keep(Link& link, std::list<Parcel>& parcel) {
    if (Parcel& kept = parcel.front(); kept.copy.bytes) {
        support::copy(kept.copy.bytes.get(), kept.rest.data(), kept.rest.size());
        kept.rest = {kept.copy.bytes.get(), kept.rest.size()};
    }
    if (link.backlog.empty() && std::ranges::count(backlogged_, &link) == 0) {
        backlogged_.push_back(&link);
        chores_.due = true;
    }
    link.backlog.splice(link.backlog.end(), parcel);
    link.update_clearance();
}

ferry_status Outbox::after_backlog(Link& link, Continuation& next) {
    if (link.backlog.empty()) {
        return FERRY_DONE;
    }
    link.backlog.push_back({.tag = Tag{0}, .rest = {}, .marker = &next});
    return FERRY_POSTED;
}

int Outbox::drain_backlogs() {
    int events = 0;
    // By index, because a callback may add to it.
    for (std::size_t index = 0; index < backlogged_.size(); ++index) {
        events += drain(*backlogged_[index]);
    }
    std::erase_if(backlogged_, [](const Link* link) { return link->backlog.empty(); });
    return events;
}

int Outbox::drain(Link& link) {
    int events = 0;
    while (!link.backlog.empty() && !link.failure && !link.connecting && !link.reserved) {
        Parcel& parcel = link.backlog.front();
        const std::size_t before = parcel.rest.size();
        const ferry_status status = push(link, parcel);
        if (status == FERRY_RETRY) {
            return events + (parcel.rest.size() != before ? 1 : 0);
        }
        if (status < 0) {
            links_.condemn(link, status);
        } else {
            retire(link, FERRY_DONE);
        }
        ++events;
    }
    return events;
}

void Outbox::retire(Link& link, ferry_status status) {
    Parcel parcel = std::move(link.backlog.front());
    blocks.give_back(std::move(parcel.copy));
    link.backlog.pop_front();
    link.update_clearance();
    if (parcel.marker != nullptr) {
        parcel.marker->resume(*parcel.marker, status);
    } else if (parcel.lender != nullptr) {
        reporter_.finish(parcel.lender, link.peer, status);
    }
}

void Outbox::abort(Link& link) {
    const auto lost = std::ranges::count_if(link.backlog, [](const Parcel& parcel) {
        return parcel.marker == nullptr && parcel.tag.kind() == Tag::one_way && parcel.tag.status() == FERRY_DONE;
    });
    while (!link.backlog.empty()) {
        retire(link, link.refuse());
    }
    for (std::uint32_t credit = 0; credit < link.claims.size(); ++credit) {
        if (link.claims[credit].open && !link.claims[credit].replied) {
            close_claim(link, credit, link.refuse());
        }
    }
    if (lost != 0 && !link.failure_raised) {
        const ferry_status status = link.refuse();
        reporter_.raise(link.peer, support::error(status, "{} of the messages to {} could not be delivered: {}", lost,
                                                  describe(link.peer), support::last_error()));
    }
}

void Outbox::cancel_requests(Link& link) {
    // By index, because a callback may add to it.
    for (std::size_t credit = 0; credit < link.claims.size(); ++credit) {
        if (const Claim claim = link.claims[credit]; claim.open && claim.continuation == nullptr) {
            link.claims[credit] = {.continuation = &nobody};
            reporter_.finish(claim.completion, link.peer,
                             support::fail(FERRY_ERR_CANCELLED, "the worker was destroyed before {} had answered",
                                           describe(link.peer)));
        }
    }
}

}  // namespace ferry::base
