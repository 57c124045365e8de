#include "base/messenger.hpp"

namespace ferry::base {
namespace {

using support::error;

Bytes bytes(const void* data, std::size_t size) { return {static_cast<const std::byte*>(data), size}; }

[[noreturn, gnu::cold]] void throw_unusable(const Link& link) {
    if (link.failure) {
        throw Error{*link.failure};
    }
    throw error(FERRY_ERR_MISUSE, "a message to {} is reserved; commit or abandon it before sending another",
                describe(link.peer));
}

}  // namespace

void Messenger::throw_bad_message(std::uint32_t handler, std::size_t size) {
    if (handler >= FERRY_HANDLERS) {
        throw error(FERRY_ERR_ARGUMENT, "there is no handler {}: ids run from 0 to {}", handler, FERRY_HANDLERS - 1);
    }
    if (size > FERRY_MAX_MESSAGE) {
        throw error(FERRY_ERR_ARGUMENT, "a message of {} bytes exceeds the limit of {}; use a put for more", size,
                    int{FERRY_MAX_MESSAGE});
    }
    throw error(FERRY_ERR_ARGUMENT, "the data of a message of {} bytes is NULL", size);
}

[[gnu::always_inline]] inline Link& Messenger::sendable_link(ferry_peer peer) {
    Link& link = links_.get(peer);
    if (!link.clear() && (link.failure || link.reserved)) [[unlikely]] {
        throw_unusable(link);
    }
    return link;
}

ferry_status Messenger::send_slowly(ferry_peer peer, std::uint32_t handler, const void* data,
                                    std::size_t size) noexcept {
    return support::guard([&] {
        check_message(handler, data, size);
        Link& link = sendable_link(peer);
        const ferry_status status = outbox_.post(link, Tag{handler}, bytes(data, size));
        if (status == FERRY_DONE) {
            count(link, size);
        }
        return status;
    });
}

ferry_status Messenger::request(ferry_peer peer, std::uint32_t handler, const void* data, std::size_t size,
                                ferry_completion* completion) {
    check_message(handler, data, size);
    Link& link = sendable_link(peer);
    const ferry_status status = outbox_.request(link, handler, bytes(data, size), {completion});
    if (status == FERRY_POSTED) {
        count(link, size);
    }
    return status;
}

[[gnu::always_inline]] inline Inbox::OpenRequest& Messenger::request_to_answer() {
    Inbox::OpenRequest& request = inbox_.open_request();
    if (request.link == nullptr) [[unlikely]] {
        throw Error{FERRY_ERR_MISUSE,
                    request.replied ? "this request has had its reply" : "only the handler of a request may reply"};
    }
    return request;
}

ferry_status Messenger::reply(std::uint32_t handler, const void* data, std::size_t size, ferry_completion* completion) {
    check_message(handler, data, size);
    Inbox::OpenRequest& request = request_to_answer();
    Link& link = *request.link;
    const ferry_status status =
        outbox_.insist(link, {handler, Tag::reply, request.tag.slot()}, bytes(data, size), completion);
    if (status >= 0) {
        request.link = nullptr;
        request.replied = true;
        count(link, size);
    }
    return status;
}

ferry_status Messenger::reserve(ferry_peer peer, std::uint32_t kind, std::size_t size, void*& buffer) {
    check_message(0, this, size);
    if (kind > FERRY_REPLY) {
        throw error(FERRY_ERR_ARGUMENT, "{} is not a kind of message", kind);
    }
    if (reserved()) {
        throw error(FERRY_ERR_MISUSE, "a message to {} is reserved; commit or abandon it first",
                    describe(reservation_.link->peer));
    }
    Link& link = sendable_link(peer);
    if (kind == FERRY_REPLY && request_to_answer().link != &link) {
        throw error(FERRY_ERR_ARGUMENT, "the request being handled is not from {}", describe(peer));
    }
    const bool open = link.clear() || outbox_.may_hold(link, size);
    if (kind != FERRY_REPLY && (!open || (kind == FERRY_REQUEST && !outbox_.next_request(link, 0)))) {
        return FERRY_RETRY;
    }

    const ferry_status status =
        size < link.send_below ? link.lane.operations->reserve(link.lane.endpoint, size, &buffer) : FERRY_RETRY;
    if (status < 0 || (status == FERRY_RETRY && kind != FERRY_REPLY && size < link.send_below)) {
        return status;
    }
    if (status == FERRY_RETRY) {
        stage_.resize(std::max(stage_.size(), size + 1));
        buffer = stage_.data();
    }
    reservation_ = {&link, Tag::Kind{kind}, size, inbox_.open_request().serial, status == FERRY_RETRY};
    link.reserved = true;
    link.update_clearance();
    return FERRY_DONE;
}

ferry_status Messenger::commit(std::uint32_t handler, std::size_t size, ferry_completion* completion) {
    const Reservation held = reservation_;
    if (held.link == nullptr) {
        throw error(FERRY_ERR_MISUSE, "there is no reservation to commit");
    }
    check_message(handler, this, 0);
    if (size > held.size) {
        throw error(FERRY_ERR_ARGUMENT, "cannot commit {} bytes of a reservation of {}", size, held.size);
    }
    Link& link = *held.link;
    abandon();
    if (link.failure) {
        return link.refuse();
    }
    Tag tag{handler};
    if (held.kind == Tag::request) {
        tag = outbox_.next_request(link, handler).value();
    } else if (held.kind == Tag::reply) {
        if (request_to_answer().serial != held.request) {
            throw error(FERRY_ERR_MISUSE, "a reply must be committed by the handler that reserved it");
        }
        tag = {handler, Tag::reply, request_to_answer().tag.slot()};
    }

    if (held.staged) {
        support::check(outbox_.insist(link, tag, bytes(stage_.data(), size)));
    } else {
        link.lane.operations->commit(link.lane.endpoint, tag.bits(), size);
    }
    count(link, size);
    if (held.kind == Tag::reply) {
        inbox_.open_request().link = nullptr;
        inbox_.open_request().replied = true;
    }
    if (held.kind != Tag::request) {
        return FERRY_DONE;
    }
    Outbox::spend_credit(link, {completion});
    return FERRY_POSTED;
}

void Messenger::abandon() noexcept {
    if (Link* link = std::exchange(reservation_.link, nullptr)) {
        link->reserved = false;
        link->update_clearance();
    }
}

}  // namespace ferry::base
