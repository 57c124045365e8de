#include "am/sender.hpp"

namespace ferry::base {
namespace {

using support::error;

}  // namespace

void Messenger::throw_unusable(const Endpoint& endpoint) {
    if (endpoint.failure) {
        throw Error{*endpoint.failure};
    }
    throw error(FERRY_ERR_MISUSE,
                "a message to {} is reserved or prepared; commit or abandon it before sending another",
                describe(endpoint.peer));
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
        Endpoint& endpoint = sendable(endpoints_.get(peer));
        const ferry_status status = outbox_.post(endpoint, Header{handler}, kit::bytes_at(data, size));
        if (status == FERRY_DONE) {
            count(endpoint, size);
        }
        return status;
    });
}

ferry_status Messenger::request(ferry_peer peer, std::uint32_t handler, const void* data, std::size_t size,
                                ferry_completion* completion) {
    check_message(handler, data, size);
    Endpoint& endpoint = sendable(endpoints_.get(peer));
    const ferry_status status = outbox_.request(endpoint, handler, kit::bytes_at(data, size), {completion});
    if (status == FERRY_POSTED) {
        count(endpoint, size);
    }
    return status;
}

Inbox::OpenRequest& Messenger::request_to_answer() {
    Inbox::OpenRequest& request = inbox_.open_request();
    if (request.endpoint == nullptr) [[unlikely]] {
        throw Error{FERRY_ERR_MISUSE,
                    request.replied ? "this request has had its reply" : "only the handler of a request may reply"};
    }
    return request;
}

ferry_status Messenger::reply(std::uint32_t handler, const void* data, std::size_t size, ferry_completion* completion) {
    check_message(handler, data, size);
    Inbox::OpenRequest& request = request_to_answer();
    Endpoint& endpoint = *request.endpoint;
    const ferry_status status = outbox_.send_or_queue(endpoint, {handler, Header::reply, request.tag.slot()},
                                                      kit::bytes_at(data, size), completion);
    if (status >= 0) {
        request.endpoint = nullptr;
        request.replied = true;
        count(endpoint, size);
    }
    return status;
}

ferry_status Messenger::reserve(ferry_peer peer, std::uint32_t kind, std::size_t size, void*& buffer) {
    check_size(size);
    Endpoint& endpoint = endpoints_.get(peer);
    const ferry_status status = admits(endpoint, kind, size)
                                    ? reserve_framed(endpoint, Header::Kind{kind}, size, kind == FERRY_REPLY, buffer)
                                    : FERRY_RETRY;
    reservation_.framed = false;
    return status;
}

void Messenger::check_nothing_reserved() const {
    if (reserved()) [[unlikely]] {
        throw error(FERRY_ERR_MISUSE, "a message to {} is reserved or prepared; commit or abandon it first",
                    describe(reservation_.endpoint->peer));
    }
}

bool Messenger::admits(Endpoint& endpoint, std::uint32_t kind, std::size_t size) {
    if (kind > FERRY_REPLY) {
        throw error(FERRY_ERR_ARGUMENT, "{} is not a kind of message", kind);
    }
    check_nothing_reserved();
    sendable(endpoint);
    if (kind == FERRY_REPLY && &requester() != &endpoint) {
        throw error(FERRY_ERR_ARGUMENT, "the request being handled is not from {}", describe(endpoint.peer));
    }
    return kind == FERRY_REPLY || ((endpoint.clear() || outbox_.may_hold(endpoint, size)) &&
                                   (kind != FERRY_REQUEST || outbox_.next_request(endpoint, 0)));
}

ferry_status Messenger::reserve_framed(Endpoint& endpoint, Header::Kind kind, std::size_t size, bool insist,
                                       void*& buffer) {
    const ferry_status status = size < endpoint.send_below ? endpoint.reserve(size, buffer) : FERRY_RETRY;
    if (status < 0 || (status == FERRY_RETRY && !insist && size < endpoint.send_below)) {
        return status;
    }
    if (status == FERRY_RETRY) {
        stage_.resize(std::max(stage_.size(), size + 1));
        buffer = stage_.data();
    }
    hold(endpoint, kind);
    reservation_.size = size;
    reservation_.staged = status == FERRY_RETRY;
    return FERRY_DONE;
}

void Messenger::hold(Endpoint& endpoint, Header::Kind kind) {
    reservation_ = {&endpoint, kind, 0, inbox_.open_request().serial};
    endpoint.reserved = true;
    endpoint.send_below = 0;
}

void Messenger::check_reservation(bool framed) {
    if (!reserved()) {
        throw error(FERRY_ERR_MISUSE, "there is no {} to commit", framed ? "prepared message" : "reservation");
    }
    if (reservation_.framed != framed) {
        throw error(FERRY_ERR_MISUSE,
                    "ferry_commit() goes with ferry_reserve(), and ferry_am_commit() with ferry_am_prepare()");
    }
    const Endpoint& endpoint = *reservation_.endpoint;
    const Inbox::OpenRequest& request = inbox_.open_request();
    if (endpoint.failure) {
        abandon();
        throw Error{*endpoint.failure};
    }
    if (reservation_.kind == Header::reply && (request.endpoint == nullptr || request.serial != reservation_.request)) {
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
    Endpoint& endpoint = *reservation_.endpoint;
    const ferry_status status = send_reserved(tag_for(endpoint, reservation_.kind, handler), size, completion);
    count(endpoint, size);
    return status;
}

ferry_status Messenger::commit_framed(std::uint32_t handler, std::uint32_t frame, std::size_t size,
                                      ferry_completion* completion) {
    return send_reserved(tag_for(*reservation_.endpoint, reservation_.kind, handler).framed(frame), size, completion);
}

ferry_status Messenger::send_reserved(Header tag, std::size_t size, ferry_completion* completion) {
    Endpoint& endpoint = *reservation_.endpoint;
    abandon();
    if (reservation_.staged) {
        support::check(outbox_.send_or_queue(endpoint, tag, kit::bytes_at(stage_.data(), size)));
    } else {
        endpoint.commit(tag, size);
    }
    return launch(endpoint, tag, completion);
}

Header Messenger::tag_for(Endpoint& endpoint, Header::Kind kind, std::uint32_t handler) {
    return kind == Header::request ? outbox_.next_request(endpoint, handler).value()
           : kind == Header::reply ? Header{handler, Header::reply, request_to_answer().tag.slot()}
                                   : Header{handler};
}

ferry_status Messenger::launch(Endpoint& endpoint, Header tag, ferry_completion* completion) {
    if (tag.kind() == Header::request) {
        Outbox::spend_credit(endpoint, tag, {completion});
        return FERRY_POSTED;
    }
    if (tag.kind() == Header::reply) {
        inbox_.open_request().endpoint = nullptr;
        inbox_.open_request().replied = true;
    }
    return FERRY_DONE;
}

void Messenger::abandon() noexcept {
    if (Endpoint* endpoint = std::exchange(reservation_.endpoint, nullptr)) {
        endpoint->reserved = false;
        endpoint->update_clearance();
        // Work that was queued meanwhile has made scheduler due.
        if (std::exchange(endpoint->refused_while_reserved, false) || scheduler_.due) [[unlikely]] {
            scheduler_.due = scheduler_.room_after_reservation = true;
        }
    }
}

ferry_status refuse_device_memory() noexcept {
    return support::fail(FERRY_ERR_UNSUPPORTED,
                         "the data of this message lies on a device, or the driver cannot say where; send it as a Long "
                         "or a tagged message");
}

}  // namespace ferry::base
