// Receives for untagged messages, and buffers that take many of them.
#include "tag/receiver.hpp"

namespace ferry::tag {
namespace {

constexpr ferry_filter any_from(ferry_peer source) { return {source, 0, 0}; }

}  // namespace

ferry_status Receiver::receive_untagged(ferry_peer source, device::Segments segments, ferry_envelope* envelope,
                                        ferry_completion* completion) {
    return receive(untagged_, any_from(source), segments, envelope, completion);
}

ferry_status Receiver::receive_many(ferry_peer source, ferry_segment buffer, std::size_t least, ferry_arrival& arrival,
                                    ferry_completion& completion) {
    const ferry_filter filter = any_from(source);
    UnexpectedMessage* message = find_unexpected(untagged_, filter);
    if (message == nullptr) {
        check_source(filter);
    }
    Receive& whole = matched_.create({&buffer, 1}, nullptr);
    whole.arrival = &arrival;
    whole.least = std::max<std::size_t>(least, 1);
    post(untagged_, whole, filter, &completion);
    const ferry_status status = support::guard([&] {
        for (; message != nullptr; message = whole.arrival != nullptr ? find_unexpected(untagged_, filter) : nullptr) {
            const ferry_peer sender = message->envelope.source;
            Receive& part = slice(whole, message->envelope.size);
            ferry_completion* const of_part = part.completion;
            untagged_.unexpected.remove(*message);
            if (const ferry_status result = unpack(part, *message); result != FERRY_POSTED) {
                worker_.complete_later(of_part, sender, result);
            }
        }
        if (whole.arrival != nullptr) {
            check_source(filter);
        }
    });
    if (status < 0 && whole.arrival != nullptr) {
        worker_.complete_later(&completion, source, status);
        unpost(untagged_, whole);
    }
    return FERRY_POSTED;
}

Receive* Receiver::match_untagged(ferry_peer source, std::uint64_t size) {
    Receive* const receive = untagged_.posted.find(source, 0);
    if (receive != nullptr && receive->arrival != nullptr) {
        return &slice(*receive, size);
    }
    if (receive != nullptr) {
        untagged_.posted.remove(*receive);
    }
    return receive;
}

// Cuts a receive for one message from the front of a buffer, and takes the buffer off its queue if too little is left.
Receive& Receiver::slice(Receive& whole, std::uint64_t size) {
    const std::span<std::byte> room = whole.buffer.whole();
    const ferry_segment front{room.data(), std::min<std::uint64_t>(size, room.size())};
    slices_.give_back(slices_.take());  // so that nothing can fail once the receive exists
    Receive& part = matched_.create({&front, 1}, &slices_.spare()->arrival.envelope);
    Slice& record = slices_.take();
    static_cast<ferry_completion&>(record) = {slice_completed, 1, FERRY_DONE};
    record.arrival = {{}, front.data, front.size};
    record.users_arrival = whole.arrival;
    record.users_completion = whole.completion;
    record.owner = this;
    part.completion = &record;

    whole.buffer = {room.subspan(front.size), whole.buffer.device()};
    if (whole.buffer.size() >= whole.least) {
        core::add_pending(whole.completion);
    } else {
        unpost(untagged_, whole);
    }
    return part;
}

void Receiver::slice_completed(ferry_completion* completion, ferry_status status) noexcept {
    auto& record = static_cast<Slice&>(*completion);
    ferry_completion* const users = std::exchange(record.users_completion, nullptr);
    if (users != nullptr) {
        *record.users_arrival = record.arrival;
    }
    record.owner->slices_.give_back(record);
    record.owner->worker_.complete(users, status);
}

}  // namespace ferry::tag
