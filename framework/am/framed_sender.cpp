#include "am/framed_sender.hpp"

namespace ferry::protocol {
namespace {

using base::Endpoint;
using base::Header;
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
    return std::max(endpoint.lane.config().capabilities.eager_limit, frame) - frame;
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
        throw error(FERRY_ERR_ARGUMENT, "a Long needs the key of the region in which it lands");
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
    const ferry_btl_key& key = memory::open_key(*am.key);
    const ferry_status status = kit::check_access(key.size, key.access, am.offset, size, FERRY_ACCESS_WRITE);
    if (status < 0) {
        throw error(status, "a Long of {} bytes cannot land at offset {} of a region of {} bytes{}", size, am.offset,
                    key.size, status == FERRY_ERR_ACCESS ? " that does not grant write access" : "");
    }
}

void check_contents(const ferry_am& am) {
    base::Messenger::check_handler(am.handler);
    if (am.arguments == nullptr && am.argument_count != 0) {
        throw error(FERRY_ERR_ARGUMENT, "the {} arguments of a message are NULL", am.argument_count);
    }
    if (am.data == nullptr && am.size != 0) {
        throw error(FERRY_ERR_ARGUMENT, "the data of a message of {} bytes is NULL", am.size);
    }
    check_size(am, am.size);
}

}  // namespace

Endpoint& ActiveMessages::endpoint_for(const ferry_am& am) {
    check_shape(am);
    if (am.kind != FERRY_REPLY) {
        return base::Messenger::sendable(am.category == FERRY_LONG ? worker_.endpoints.get(memory::open_key(*am.key))
                                                                   : worker_.endpoints.get(am.peer));
    }
    Endpoint& endpoint = worker_.messenger.requester();
    if (am.category == FERRY_LONG && memory::open_key(*am.key).owner != endpoint.owner) {
        throw error(FERRY_ERR_BAD_KEY, "a Long reply must land in a region of the requester, which is {}",
                    base::describe(endpoint.peer));
    }
    return base::Messenger::sendable(endpoint);
}

// Whether the payload travels in the message. Throws if it must, and cannot.
bool ActiveMessages::packs(const ferry_am& am, std::uint64_t size, std::uint64_t limit) {
    const bool from_device = am.data != nullptr && worker_.finder.finds(am.data, size);
    if (am.category != FERRY_LONG) {
        support::check(from_device ? base::refuse_device_memory() : FERRY_DONE);
        return true;
    }
    return limit != 0 && size <= limit && !from_device && memory::open_key(*am.key).memory_kind != FERRY_MEMORY_DEVICE;
}

ferry_status ActiveMessages::send(const ferry_am& am, ferry_completion* completion) {
    Endpoint& endpoint = endpoint_for(am);
    check_contents(am);
    const bool by_rdma = !packs(am, am.size, endpoint.lane.tuning().packed_long);
    if (!worker_.messenger.admits(endpoint, am.kind, by_rdma ? 0 : am.size) ||
        (by_rdma && !long_puts.has_room(endpoint, am.kind))) {
        return FERRY_RETRY;
    }
    return by_rdma ? long_puts.send(endpoint, am, nullptr, completion)
                   : send_packed(endpoint, am, am.kind == FERRY_REPLY, completion);
}

ferry_status ActiveMessages::send_packed(Endpoint& endpoint, const ferry_am& am, bool insist,
                                         ferry_completion* completion) {
    const std::size_t frame_size = packed_frame(am).size();
    void* room = nullptr;
    if (const ferry_status status =
            worker_.messenger.reserve_framed(endpoint, Header::Kind{am.kind}, frame_size + am.size, insist, room);
        status != FERRY_DONE) {
        return status;
    }
    support::copy(static_cast<std::byte*>(room) + frame_size, am.data, am.size);
    return commit_packed(endpoint, am, static_cast<std::byte*>(room), completion);
}

ferry_status ActiveMessages::commit_packed(Endpoint& endpoint, const ferry_am& am, std::byte* room,
                                           ferry_completion* completion) {
    const Frame frame = packed_frame(am);
    frame.write(room, am);
    const ferry_status status =
        worker_.messenger.commit_framed(am.handler, frame.bits(), frame.size() + am.size, completion);
    base::Counters& counters = *endpoint.lane.counters;
    const bool whole = frame.size() + am.size <= endpoint.lane.config().capabilities.eager_limit;
    (frame.is_long() ? counters.longs_sent.packed : whole ? counters.sent.eager : counters.sent.streamed).add(am.size);
    return status;
}

ferry_status ActiveMessages::prepare(const ferry_am& am, std::size_t least, std::size_t most, void*& buffer,
                                     std::size_t& size) {
    worker_.messenger.check_nothing_reserved();
    Endpoint& endpoint = endpoint_for(am);
    if (am.category == FERRY_SHORT) {
        throw error(FERRY_ERR_ARGUMENT, "a Short has no payload to negotiate; send it as it is");
    }
    if (least > most) {
        throw error(FERRY_ERR_ARGUMENT, "the least payload, {} bytes, exceeds the most, {}", least, most);
    }
    check_size(am, least);
    const bool is_long = am.category == FERRY_LONG;
    std::uint64_t granted = std::min<std::uint64_t>(
        most, is_long ? memory::open_key(*am.key).size - am.offset : std::uint64_t{FERRY_MAX_MESSAGE});
    if (am.data == nullptr) {
        // No more than costs nothing extra, where `least` allows.
        const std::uint64_t in_place = in_place_limit(endpoint);
        const bool fits_in_place = !is_long && least <= in_place && in_place != 0;
        granted = std::min(granted, fits_in_place ? in_place : std::max<std::uint64_t>(least, FERRY_MAX_MESSAGE));
    }
    const base::Tuning& tuning = endpoint.lane.tuning();
    const bool packed = packs(am, granted, am.data != nullptr ? tuning.packed_long : tuning.packed_supplied_long);
    if (!worker_.messenger.admits(endpoint, am.kind, packed ? granted : 0) ||
        (!packed && !long_puts.has_room(endpoint, am.kind))) {
        return FERRY_RETRY;
    }

    const Source source = am.data != nullptr ? Source::caller : packed ? Source::in_message : Source::supplied;
    if (source == Source::in_message) {
        const std::size_t frame_size = packed_frame(am).size();
        void* room = nullptr;
        const ferry_status status = worker_.messenger.reserve_framed(
            endpoint, Header::Kind{am.kind}, frame_size + granted, am.kind == FERRY_REPLY, room);
        if (status != FERRY_DONE) {
            return status;
        }
        buffer = static_cast<std::byte*>(room) + frame_size;
    } else {
        if (source == Source::supplied && (supplied_.size < granted || !supplied_.bytes)) {
            supplied_ = worker_.outbox.blocks.take(granted);
        }
        worker_.messenger.hold(endpoint, Header::Kind{am.kind});
        buffer = source == Source::supplied ? supplied_.bytes.get() : const_cast<void*>(am.data);
    }
    size = granted;
    prepared_.endpoint = &endpoint;
    prepared_.source = source;
    prepared_.am = am;
    prepared_.am.data = buffer;
    prepared_.am.size = granted;
    if (is_long) {
        prepared_.am.key = &(prepared_.key = *am.key);
    }
    return FERRY_DONE;
}

ferry_status ActiveMessages::commit(const ferry_am& am, ferry_completion* completion) {
    worker_.messenger.check_reservation(true);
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

    Endpoint& endpoint = *prepared_.endpoint;
    if (prepared_.source == Source::in_message) {
        return commit_packed(endpoint, whole,
                             static_cast<std::byte*>(const_cast<void*>(whole.data)) - packed_frame(whole).size(),
                             completion);
    }
    worker_.messenger.abandon();
    const bool is_supplied = prepared_.source == Source::supplied;
    const base::Tuning& tuning = endpoint.lane.tuning();
    const ferry_status status = packs(whole, whole.size, is_supplied ? tuning.packed_supplied_long : tuning.packed_long)
                                    ? send_packed(endpoint, whole, true, completion)
                                    : long_puts.send(endpoint, whole, is_supplied ? &supplied_ : nullptr, completion);
    if (supplied_.size > FERRY_MAX_MESSAGE) {
        worker_.outbox.blocks.give_back(std::exchange(supplied_, {}));
    }
    return status;
}

ferry_am_limits ActiveMessages::limits(ferry_peer peer) {
    const Endpoint& endpoint = worker_.endpoints.get(peer);
    support::check(endpoint.refuse());
    return {sizeof(ferry_am_limits),
            FERRY_MAX_ARGUMENTS,
            FERRY_MAX_MESSAGE,
            in_place_limit(endpoint),
            endpoint.lane.tuning().packed_long,
            endpoint.lane.tuning().packed_supplied_long};
}

}  // namespace ferry::protocol
