#include "base/messenger.hpp"

namespace ferry::base {
namespace {

using support::error;

}  // namespace

void Messenger::throw_unusable(const Link& link) {
    if (link.failure) {
        throw Error{*link.failure};
    }
    throw error(FERRY_ERR_MISUSE,
                "a message to {} is reserved or prepared; commit or abandon it before sending another",
                describe(link.peer));
}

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

ferry_status Messenger::send_slowly(ferry_peer peer, std::uint32_t handler, const void* data,
                                    std::size_t size) noexcept {
    return support::guard([&] {
        check_message(handler, data, size);
        Link& link = sendable(links_.get(peer));
        const ferry_status status = outbox_.post(link, Tag{handler}, kit::bytes_at(data, size));
        if (status == FERRY_DONE) {
            count(link, size);
        }
        return status;
    });
}

ferry_status Messenger::request(ferry_peer peer, std::uint32_t handler, const void* data, std::size_t size,
                                ferry_completion* completion) {
    check_message(handler, data, size);
    Link& link = sendable(links_.get(peer));
    const ferry_status status = outbox_.request(link, handler, kit::bytes_at(data, size), {completion});
    if (status == FERRY_POSTED) {
        count(link, size);
    }
    return status;
}

Inbox::OpenRequest& Messenger::request_to_answer() {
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
        outbox_.insist(link, {handler, Tag::reply, request.tag.slot()}, kit::bytes_at(data, size), completion);
    if (status >= 0) {
        request.link = nullptr;
        request.replied = true;
        count(link, size);
    }
    return status;
}

ferry_status Messenger::reserve(ferry_peer peer, std::uint32_t kind, std::size_t size, void*& buffer) {
    check_size(size);
    Link& link = links_.get(peer);
    const ferry_status status = admits(link, kind, size)
                                    ? reserve_framed(link, Tag::Kind{kind}, size, kind == FERRY_REPLY, buffer)
                                    : FERRY_RETRY;
    reservation_.framed = false;
    return status;
}

void Messenger::check_nothing_reserved() const {
    if (reserved()) [[unlikely]] {
        throw error(FERRY_ERR_MISUSE, "a message to {} is reserved or prepared; commit or abandon it first",
                    describe(reservation_.link->peer));
    }
}

bool Messenger::admits(Link& link, std::uint32_t kind, std::size_t size) {
    if (kind > FERRY_REPLY) {
        throw error(FERRY_ERR_ARGUMENT, "{} is not a kind of message", kind);
    }
    check_nothing_reserved();
    sendable(link);
    if (kind == FERRY_REPLY && &requester() != &link) {
        throw error(FERRY_ERR_ARGUMENT, "the request being handled is not from {}", describe(link.peer));
    }
    return kind == FERRY_REPLY ||
           ((link.clear() || outbox_.may_hold(link, size)) && (kind != FERRY_REQUEST || outbox_.next_request(link, 0)));
}

ferry_status Messenger::reserve_framed(Link& link, Tag::Kind kind, std::size_t size, bool insist, void*& buffer) {
    const ferry_status status = size < link.send_below ? link.reserve(size, buffer) : FERRY_RETRY;
    if (status < 0 || (status == FERRY_RETRY && !insist && size < link.send_below)) {
        return status;
    }
    if (status == FERRY_RETRY) {
        stage_.resize(std::max(stage_.size(), size + 1));
        buffer = stage_.data();
    }
    hold(link, kind);
    reservation_.size = size;
    reservation_.staged = status == FERRY_RETRY;
    return FERRY_DONE;
}

void Messenger::hold(Link& link, Tag::Kind kind) {
    reservation_ = {&link, kind, 0, inbox_.open_request().serial};
    link.reserved = true;
    link.send_below = 0;
}

void Messenger::check_reservation(bool framed) {
    if (!reserved()) {
        throw error(FERRY_ERR_MISUSE, "there is no {} to commit", framed ? "prepared message" : "reservation");
    }
    if (reservation_.framed != framed) {
        throw error(FERRY_ERR_MISUSE,
                    "ferry_commit() goes with ferry_reserve(), and ferry_am_commit() with ferry_am_prepare()");
    }
    const Link& link = *reservation_.link;
    const Inbox::OpenRequest& request = inbox_.open_request();
    if (link.failure) {
        abandon();
        throw Error{*link.failure};
    }
    if (reservation_.kind == Tag::reply && (request.link == nullptr || request.serial != reservation_.request)) {
        abandon();
        request_to_answer();
        throw error(FERRY_ERR_MISUSE, "a reply must be committed by the handler that reserved it");
    }
}

ferry_status Messenger::commit(std::uint32_t handler, std::size_t size, ferry_completion* completion) {
    check_reservation(false);
    check_handler(handler);
    if (size > reservation_.size) {
        throw error(FERRY_ERR_ARGUMENT, "cannot commit {} bytes of a reservation of {}", size, reservation_.size);
    }
    Link& link = *reservation_.link;
    const ferry_status status = send_reserved(tag_for(link, reservation_.kind, handler), size, completion);
    count(link, size);
    return status;
}

ferry_status Messenger::commit_framed(std::uint32_t handler, std::uint32_t frame, std::size_t size,
                                      ferry_completion* completion) {
    return send_reserved(tag_for(*reservation_.link, reservation_.kind, handler).framed(frame), size, completion);
}

ferry_status Messenger::send_reserved(Tag tag, std::size_t size, ferry_completion* completion) {
    Link& link = *reservation_.link;
    abandon();
    if (reservation_.staged) {
        support::check(outbox_.insist(link, tag, kit::bytes_at(stage_.data(), size)));
    } else {
        link.commit(tag, size);
    }
    return launch(link, tag, completion);
}

Tag Messenger::tag_for(Link& link, Tag::Kind kind, std::uint32_t handler) {
    return kind == Tag::request ? outbox_.next_request(link, handler).value()
           : kind == Tag::reply ? Tag{handler, Tag::reply, request_to_answer().tag.slot()}
                                : Tag{handler};
}

ferry_status Messenger::launch(Link& link, Tag tag, ferry_completion* completion) {
    if (tag.kind() == Tag::request) {
        Outbox::spend_credit(link, tag, {completion});
        return FERRY_POSTED;
    }
    if (tag.kind() == Tag::reply) {
        inbox_.open_request().link = nullptr;
        inbox_.open_request().replied = true;
    }
    return FERRY_DONE;
}

void Messenger::abandon() noexcept {
    if (Link* link = std::exchange(reservation_.link, nullptr)) {
        link->reserved = false;
        link->update_clearance();
        // Work that was queued meanwhile has made chores due.
        if (std::exchange(link->refused_while_reserved, false) || chores_.due) [[unlikely]] {
            chores_.due = chores_.room_after_reservation = true;
        }
    }
}

ferry_status refuse_device_memory() noexcept {
    return support::fail(FERRY_ERR_UNSUPPORTED,
                         "the data of this message lies on a device, or the driver cannot say where; send it as a Long "
                         "or a tagged message");
}

}  // namespace ferry::base
