#include "am/sender.hpp"

namespace ferry::am {

using core::describe;
using support::error;

void throw_bad_message(std::uint32_t handler, std::size_t size) {
    if (handler >= FERRY_HANDLERS) {
        throw error(FERRY_ERR_ARGUMENT, "there is no handler {}: ids run from 0 to {}", handler, FERRY_HANDLERS - 1);
    }
    if (size > FERRY_MAX_MESSAGE) {
        throw error(FERRY_ERR_ARGUMENT, "a message of {} bytes exceeds the limit of {}; use a put for more", size,
                    int{FERRY_MAX_MESSAGE});
    }
    throw error(FERRY_ERR_ARGUMENT, "the data of a message of {} bytes is NULL", size);
}

ferry_status refuse_device_memory() noexcept {
    return support::fail(FERRY_ERR_UNSUPPORTED,
                         "the data of this message is device memory, or the driver cannot locate it; send it as a Long "
                         "or a tagged message");
}

ferry_status Sender::send_slowly(ferry_peer peer, std::uint32_t handler, const void* data, std::size_t size) noexcept {
    return support::guard([&] {
        check_message(handler, data, size);
        Endpoint& endpoint = worker_.endpoint(peer).usable();
        const ferry_status status = endpoint.try_send(Header{handler}, kit::bytes_at(data, size));
        if (status == FERRY_DONE) {
            endpoint.count_message(size);
        }
        return status;
    });
}

ferry_status Sender::send_with_header(ferry_peer peer, std::uint32_t handler, Bytes header, Bytes data) {
    const std::size_t size = header.size() + data.size();
    if (size > FERRY_MAX_MESSAGE) {
        throw_bad_message(handler, size);
    }
    Endpoint& endpoint = worker_.endpoint(peer).usable();
    if (endpoint.can_send(size)) {
        return send_at_once(endpoint, handler, header, data);
    }
    if (!endpoint.accepts(size)) {
        return FERRY_RETRY;
    }
    support::Block whole = worker_.blocks.take(size);
    std::ranges::copy(data, std::ranges::copy(header, whole.bytes.get()).out);
    const ferry_status status = send_slowly(peer, handler, whole.bytes.get(), size);
    worker_.blocks.give_back(std::move(whole));
    return status;
}

ferry_status Sender::request(ferry_peer peer, std::uint32_t handler, const void* data, std::size_t size,
                             ferry_completion* completion) {
    check_message(handler, data, size);
    Endpoint& endpoint = worker_.endpoint(peer).usable();
    const ferry_status status = endpoint.request(handler, kit::bytes_at(data, size), {completion});
    if (status == FERRY_POSTED) {
        endpoint.count_message(size);
    }
    return status;
}

Receiver::OpenRequest& Sender::request_to_answer() {
    Receiver::OpenRequest& request = receiver_.open_request();
    if (request.endpoint == nullptr) [[unlikely]] {
        throw Error{FERRY_ERR_MISUSE,
                    request.replied ? "this request already has a reply" : "only the handler of a request may reply"};
    }
    return request;
}

ferry_status Sender::reply(std::uint32_t handler, const void* data, std::size_t size, ferry_completion* completion) {
    check_message(handler, data, size);
    const Receiver::OpenRequest& request = request_to_answer();
    Endpoint& endpoint = request.endpoint->usable();
    const Header header{handler, Header::reply, request.header.slot()};
    const ferry_status status = endpoint.send_or_queue(header, kit::bytes_at(data, size), completion);
    if (status >= 0) {
        note_sent(endpoint, header, nullptr);
        endpoint.count_message(size);
    }
    return status;
}

// ---- Building a message in place ----

ferry_status Sender::reserve(ferry_peer peer, std::uint32_t kind, std::size_t size, void*& buffer) {
    if (size > FERRY_MAX_MESSAGE) [[unlikely]] {
        throw_bad_message(0, size);
    }
    Endpoint& endpoint = worker_.endpoint(peer);
    const ferry_status status = admits(endpoint, kind, size)
                                    ? reserve_admitted(endpoint, Header::Kind{kind}, size, kind == FERRY_REPLY, buffer)
                                    : FERRY_RETRY;
    reservation_.framed = false;
    return status;
}

ferry_status Sender::commit(std::uint32_t handler, std::size_t size, ferry_completion* completion) {
    Endpoint& endpoint = check_reservation(false);
    check_message(handler);
    if (size > reservation_.size) {
        throw error(FERRY_ERR_ARGUMENT, "cannot commit {} bytes of a reservation of {}", size, reservation_.size);
    }
    const ferry_status status = send_reserved(header_for(endpoint, reservation_.kind, handler), size, completion);
    endpoint.count_message(size);
    return status;
}

void Sender::check_nothing_reserved() const {
    if (const Endpoint* const reserved = worker_.reserved()) [[unlikely]] {
        throw error(FERRY_ERR_MISUSE, "a message to {} is reserved or prepared; commit or abandon it first",
                    describe(reserved->peer));
    }
}

bool Sender::admits(Endpoint& endpoint, std::uint32_t kind, std::size_t size) {
    if (kind > FERRY_REPLY) {
        throw error(FERRY_ERR_ARGUMENT, "{} is not a kind of message", kind);
    }
    check_nothing_reserved();
    endpoint.usable();
    if (kind == FERRY_REPLY && request_to_answer().endpoint != &endpoint) {
        throw error(FERRY_ERR_ARGUMENT, "the request being handled is not from {}", describe(endpoint.peer));
    }
    return kind == FERRY_REPLY ||
           (endpoint.accepts(size) && (kind != FERRY_REQUEST || endpoint.credits.next_request(0)));
}

ferry_status Sender::reserve_admitted(Endpoint& endpoint, Header::Kind kind, std::size_t size, bool must_succeed,
                                      void*& buffer) {
    const bool in_place = endpoint.can_send(size);
    const ferry_status status = in_place ? endpoint.reserve_packet(size, buffer) : FERRY_RETRY;
    if (status < 0 || (status == FERRY_RETRY && in_place && !must_succeed)) {
        return status;
    }
    if (status == FERRY_RETRY) {
        bounce_buffer_.resize(std::max(bounce_buffer_.size(), size + 1));
        buffer = bounce_buffer_.data();
    }
    reserve_turn(endpoint, kind);
    reservation_.size = size;
    reservation_.bounced = status == FERRY_RETRY;
    return FERRY_DONE;
}

void Sender::reserve_turn(Endpoint& endpoint, Header::Kind kind) {
    reservation_ = {kind, 0, receiver_.open_request().serial};
    worker_.begin_reservation(endpoint);
}

Endpoint& Sender::check_reservation(bool framed) {
    Endpoint* const endpoint = worker_.reserved();
    if (endpoint == nullptr) {
        throw error(FERRY_ERR_MISUSE, "there is no {} to commit", framed ? "prepared message" : "reservation");
    }
    if (reservation_.framed != framed) {
        throw error(FERRY_ERR_MISUSE,
                    "ferry_commit() goes with ferry_reserve(), and ferry_am_commit() with ferry_am_prepare()");
    }
    if (endpoint->has_failed()) {
        worker_.end_reservation();
        support::check(endpoint->status());
    }
    const Receiver::OpenRequest& request = receiver_.open_request();
    if (reservation_.kind == Header::reply && (request.endpoint == nullptr || request.serial != reservation_.request)) {
        worker_.end_reservation();
        request_to_answer();
        throw error(FERRY_ERR_MISUSE, "a reply must be committed by the handler that reserved it");
    }
    return *endpoint;
}

ferry_status Sender::send_reserved(Header header, std::size_t size, ferry_completion* completion) {
    Endpoint& endpoint = *worker_.reserved();
    worker_.end_reservation();
    if (reservation_.bounced) {
        support::check(endpoint.send_or_queue(header, kit::bytes_at(bounce_buffer_.data(), size)));
    } else {
        endpoint.commit_packet(header, size);
    }
    return note_sent(endpoint, header, completion);
}

Header Sender::header_for(Endpoint& endpoint, Header::Kind kind, std::uint32_t handler) {
    return kind == Header::request ? endpoint.credits.next_request(handler).value()
           : kind == Header::reply ? Header{handler, Header::reply, request_to_answer().header.slot()}
                                   : Header{handler};
}

ferry_status Sender::note_sent(Endpoint& endpoint, Header header, ferry_completion* completion) {
    if (header.kind() == Header::request) {
        endpoint.credits.spend(header, {completion});
        core::add_pending(completion);
        return FERRY_POSTED;
    }
    if (header.kind() == Header::reply) {
        receiver_.open_request().endpoint = nullptr;
        receiver_.open_request().replied = true;
    }
    return FERRY_DONE;
}

}  // namespace ferry::am
