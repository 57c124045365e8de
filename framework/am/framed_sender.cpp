#include "am/framed_sender.hpp"

#include "am/frame.hpp"

namespace ferry::am {
namespace {

using support::error;

Frame packed_frame(const ferry_am& am) {
    using enum Frame::Shape;
    return {am.category == FERRY_LONG    ? packed_long
            : am.category == FERRY_SHORT ? short_one
                                         : medium,
            am.argument_count};
}

std::uint64_t in_place_limit(const Endpoint& endpoint) {
    constexpr std::uint64_t frame = Frame{Frame::Shape::packed_long, FERRY_MAX_ARGUMENTS}.size();
    return std::max(endpoint.lane.capabilities().eager_limit, frame) - frame;
}

void check_shape(const ferry_am& am) {
    if (am.category > FERRY_LONG) {
        throw error(FERRY_ERR_ARGUMENT, "{} is not a category of message", am.category);
    }
    if (am.argument_count > FERRY_MAX_ARGUMENTS) {
        throw error(FERRY_ERR_ARGUMENT, "a message has at most {} arguments, not {}", int{FERRY_MAX_ARGUMENTS},
                    am.argument_count);
    }
    if (am.category == FERRY_LONG && am.key == nullptr) {
        throw error(FERRY_ERR_ARGUMENT, "a Long needs the key of its destination region");
    }
}

void check_size(const ferry_am& am, std::uint64_t size) {
    if (am.category == FERRY_SHORT && size != 0) {
        throw error(FERRY_ERR_ARGUMENT, "a Short has no payload; send the {} bytes as a Medium", size);
    }
    if (am.category == FERRY_MEDIUM && size > FERRY_MAX_MESSAGE) {
        throw error(FERRY_ERR_ARGUMENT, "a Medium of {} bytes exceeds the limit of {}; use a Long for more", size,
                    int{FERRY_MAX_MESSAGE});
    }
    if (am.category != FERRY_LONG) {
        return;
    }
    const ferry_btl_key& key = memory::btl_key_of(*am.key);
    const ferry_status status = kit::check_access(key.size, key.access, am.offset, size, FERRY_ACCESS_WRITE);
    if (status < 0) {
        throw error(status, "a Long of {} bytes cannot land at offset {} of a region of {} bytes{}", size, am.offset,
                    key.size, status == FERRY_ERR_ACCESS ? " that does not grant write access" : "");
    }
}

void check_contents(const ferry_am& am) {
    check_message(am.handler);
    if (am.arguments == nullptr && am.argument_count != 0) {
        throw error(FERRY_ERR_ARGUMENT, "the {} arguments of a message are NULL", am.argument_count);
    }
    if (am.data == nullptr && am.size != 0) {
        throw error(FERRY_ERR_ARGUMENT, "the data of a message of {} bytes is NULL", am.size);
    }
    check_size(am, am.size);
}

}  // namespace

Endpoint& FramedSender::endpoint_for(const ferry_am& am) {
    check_shape(am);
    if (am.kind != FERRY_REPLY) {
        return (am.category == FERRY_LONG ? worker_.endpoint(memory::btl_key_of(*am.key)) : worker_.endpoint(am.peer))
            .usable();
    }
    Endpoint& endpoint = *sender_.request_to_answer().endpoint;
    if (am.category == FERRY_LONG && memory::btl_key_of(*am.key).owner != endpoint.context_id) {
        throw error(FERRY_ERR_BAD_KEY, "a Long reply must land in a region of the requester, which is {}",
                    core::describe(endpoint.peer));
    }
    return endpoint.usable();
}

// Whether the payload travels in the message. Throws if it must, and cannot.
bool FramedSender::packs(const ferry_am& am, std::uint64_t size, std::uint64_t limit) {
    const bool from_device = am.data != nullptr && finder_.finds(am.data, size);
    if (am.category != FERRY_LONG) {
        support::check(from_device ? refuse_device_memory() : FERRY_DONE);
        return true;
    }
    return limit != 0 && size <= limit && !from_device &&
           memory::btl_key_of(*am.key).memory_kind != FERRY_MEMORY_DEVICE;
}

ferry_status FramedSender::send(const ferry_am& am, ferry_completion* completion) {
    Endpoint& endpoint = endpoint_for(am);
    check_contents(am);
    const bool by_rdma = !packs(am, am.size, endpoint.lane.module().tuning.packed_long);
    if (!sender_.admits(endpoint, am.kind, by_rdma ? 0 : am.size) ||
        (by_rdma && !LongPuts::has_room(endpoint, am.kind))) {
        return FERRY_RETRY;
    }
    return by_rdma ? long_puts_.send(endpoint, am, nullptr, completion)
                   : send_packed(endpoint, am, am.kind == FERRY_REPLY, completion);
}

ferry_status FramedSender::send_packed(Endpoint& endpoint, const ferry_am& am, bool must_succeed,
                                       ferry_completion* completion) {
    const std::size_t frame_size = packed_frame(am).size();
    void* room = nullptr;
    if (const ferry_status status =
            sender_.reserve_admitted(endpoint, Header::Kind{am.kind}, frame_size + am.size, must_succeed, room);
        status != FERRY_DONE) {
        return status;
    }
    support::copy(static_cast<std::byte*>(room) + frame_size, am.data, am.size);
    return commit_packed(endpoint, am, static_cast<std::byte*>(room), completion);
}

ferry_status FramedSender::commit_packed(Endpoint& endpoint, const ferry_am& am, std::byte* room,
                                         ferry_completion* completion) {
    const Frame frame = packed_frame(am);
    frame.write(room, am);
    const Header header = sender_.header_for(endpoint, Header::Kind{am.kind}, am.handler).framed(frame.bits());
    const ferry_status status = sender_.send_reserved(header, frame.size() + am.size, completion);
    if (frame.is_long()) {
        endpoint.lane.counters->longs_sent.packed.add(am.size);
    } else {
        endpoint.lane.counters->sent.add(frame.size() + am.size > endpoint.lane.capabilities().eager_limit, am.size);
    }
    return status;
}

ferry_status FramedSender::prepare(const ferry_am& am, std::size_t least, std::size_t most, void*& buffer,
                                   std::size_t& size) {
    sender_.check_nothing_reserved();
    Endpoint& endpoint = endpoint_for(am);
    if (am.category == FERRY_SHORT) {
        throw error(FERRY_ERR_ARGUMENT, "a Short has no payload to negotiate; send it with ferry_am_send()");
    }
    if (least > most) {
        throw error(FERRY_ERR_ARGUMENT, "the minimum payload, {} bytes, exceeds the maximum, {}", least, most);
    }
    check_size(am, least);
    const bool is_long = am.category == FERRY_LONG;
    std::uint64_t granted = std::min<std::uint64_t>(
        most, is_long ? memory::btl_key_of(*am.key).size - am.offset : std::uint64_t{FERRY_MAX_MESSAGE});
    if (am.data == nullptr) {
        // Where `least` allows, grant only what can be built in the module's own buffer.
        const std::uint64_t in_place = in_place_limit(endpoint);
        const bool fits_in_place = !is_long && least <= in_place && in_place != 0;
        granted = std::min(granted, fits_in_place ? in_place : std::max<std::uint64_t>(least, FERRY_MAX_MESSAGE));
    }
    const base::Tuning& tuning = endpoint.lane.module().tuning;
    const bool packed = packs(am, granted, am.data != nullptr ? tuning.packed_long : tuning.packed_supplied_long);
    if (!sender_.admits(endpoint, am.kind, packed ? granted : 0) ||
        (!packed && !LongPuts::has_room(endpoint, am.kind))) {
        return FERRY_RETRY;
    }

    const Source source = am.data != nullptr ? Source::caller : packed ? Source::in_message : Source::supplied;
    if (source == Source::in_message) {
        const std::size_t frame_size = packed_frame(am).size();
        void* room = nullptr;
        const ferry_status status = sender_.reserve_admitted(endpoint, Header::Kind{am.kind}, frame_size + granted,
                                                             am.kind == FERRY_REPLY, room);
        if (status != FERRY_DONE) {
            return status;
        }
        buffer = static_cast<std::byte*>(room) + frame_size;
    } else {
        if (source == Source::supplied && (supplied_.size < granted || !supplied_.bytes)) {
            supplied_ = worker_.blocks.take(granted);
        }
        sender_.reserve_turn(endpoint, Header::Kind{am.kind});
        buffer = source == Source::supplied ? supplied_.bytes.get() : const_cast<void*>(am.data);
    }
    size = granted;
    prepared_.source = source;
    prepared_.am = am;
    prepared_.am.data = buffer;
    prepared_.am.size = granted;
    if (is_long) {
        prepared_.am.key = &(prepared_.key = *am.key);
    }
    return FERRY_DONE;
}

ferry_status FramedSender::commit(const ferry_am& am, ferry_completion* completion) {
    Endpoint& endpoint = sender_.check_reservation(true);
    ferry_am whole = prepared_.am;
    if (am.size > whole.size) {
        throw error(FERRY_ERR_ARGUMENT, "cannot commit {} bytes when {} were granted", am.size, whole.size);
    }
    if (am.argument_count != whole.argument_count || am.category != whole.category || am.kind != whole.kind) {
        throw error(
            FERRY_ERR_MISUSE,
            "a message must be committed with the category, kind and number of arguments that it was prepared with");
    }
    whole.handler = am.handler;
    whole.arguments = am.arguments;
    whole.size = am.size;
    whole.offset = am.offset;
    whole.loan = am.loan;
    check_contents(whole);

    if (prepared_.source == Source::in_message) {
        return commit_packed(endpoint, whole,
                             static_cast<std::byte*>(const_cast<void*>(whole.data)) - packed_frame(whole).size(),
                             completion);
    }
    worker_.end_reservation();
    const bool is_supplied = prepared_.source == Source::supplied;
    const base::Tuning& tuning = endpoint.lane.module().tuning;
    const ferry_status status = packs(whole, whole.size, is_supplied ? tuning.packed_supplied_long : tuning.packed_long)
                                    ? send_packed(endpoint, whole, true, completion)
                                    : long_puts_.send(endpoint, whole, is_supplied ? &supplied_ : nullptr, completion);
    if (supplied_.size > FERRY_MAX_MESSAGE) {
        worker_.blocks.give_back(std::exchange(supplied_, {}));
    }
    return status;
}

ferry_am_limits FramedSender::limits(ferry_peer peer) {
    const Endpoint& endpoint = worker_.endpoint(peer);
    support::check(endpoint.status());
    return {sizeof(ferry_am_limits),
            FERRY_MAX_ARGUMENTS,
            FERRY_MAX_MESSAGE,
            in_place_limit(endpoint),
            endpoint.lane.module().tuning.packed_long,
            endpoint.lane.module().tuning.packed_supplied_long};
}

}  // namespace ferry::am
