#include "emulation/initiator.hpp"

namespace ferry::emulation {
namespace {

using base::Service;
using base::Transfer;
using Kind = Transfer::Kind;

// Below this, registering the buffer and a second journey cost more than the copies that they save.
constexpr std::uint64_t smallest_assisted = 4096;

template <class T>
kit::Bytes bytes_of(const T& request) {
    return std::as_bytes(std::span{&request, 1});
}

Place place_of(const Transfer& transfer, std::uint64_t size = 0) {
    return {transfer.key.stamp, transfer.now.rest.offset, transfer.key.slot, static_cast<std::uint32_t>(size)};
}

}  // namespace

ferry_status Initiator::issue(Transfer& transfer, std::uint64_t& length) {
    ferry_status status = FERRY_DONE;
    if (transfer.now.kind == Kind::atomic) {
        status = issue_atomic(transfer);
    } else if (const ferry_btl_key* loan = length >= smallest_assisted ? offer_loan(transfer, length) : nullptr) {
        status = issue_assisted(transfer, *loan, length);
    } else {
        status = issue_as_message(transfer, length);
    }
    transfer.now.emulated_bytes += status == FERRY_POSTED ? length : 0;
    return status;
}

ferry_status Initiator::issue_atomic(Transfer& transfer) {
    const ferry_atomic_args& atomic = transfer.atomic;
    const bool fetches = atomic.result != nullptr;
    const AtomicRequest request{place_of(transfer),
                                static_cast<std::uint8_t>(atomic.op),
                                static_cast<std::uint8_t>(atomic.type),
                                fetches ? std::uint8_t{1} : std::uint8_t{0},
                                {},
                                atomic.operand,
                                atomic.compare};
    const base::Claim claim{.continuation = &transfer,
                            .answer = {static_cast<std::byte*>(atomic.result), fetches ? transfer.now.rest.size : 0}};
    if (transfer.key.atomic_domain != 0) [[unlikely]] {
        return worker_.outbox.request(*transfer.now.link, static_cast<std::uint32_t>(Service::forward_atomic),
                                      bytes_of(ForwardRequest{request, transfer.key}), claim);
    }
    return worker_.outbox.request(*transfer.now.link, Service::atomic, bytes_of(request), {}, claim);
}

ferry_status Initiator::issue_as_message(Transfer& transfer, std::uint64_t& length) {
    Transfer::State& now = transfer.now;
    const std::uint64_t piece =
        std::min<std::uint64_t>(now.link->lane.plan().capabilities.max_send_size, FERRY_MAX_MESSAGE);
    length = std::min(length, now.kind == Kind::put ? piece - sizeof(Place) : piece);
    const std::span<std::byte> local{now.rest.local, length};
    const ferry_status status =
        now.kind == Kind::put ? worker_.outbox.request(*now.link, Service::put, bytes_of(place_of(transfer)), local,
                                                       {.continuation = &transfer})
                              : worker_.outbox.request(*now.link, Service::get, bytes_of(place_of(transfer, length)),
                                                       {}, {.continuation = &transfer, .answer = local});
    now.staged_bytes += status == FERRY_POSTED ? length : 0;
    return status;
}

// The target's half must be wholly native: if it needed a credit of its own, two such transfers could each hold
// the one that the other waits for. So a misaligned head or tail is cut off here, and goes as a message.
const ferry_btl_key* Initiator::offer_loan(Transfer& transfer, std::uint64_t& length) {
    Transfer::State& now = transfer.now;
    const base::Plan& plan = now.link->lane.plan();
    const base::Direction& reverse = now.kind == Kind::put ? plan.get : plan.put;
    if (now.unassisted || reverse.memory == 0 || length <= plan.capabilities.eager_limit) {
        return nullptr;
    }
    const base::Direction::Stretch stretch =
        reverse.first_stretch(transfer.key.address + now.rest.offset, now.rest.local, length);
    length = stretch.length;
    if (!stretch.native) {
        return nullptr;
    }
    const ferry_btl_key* loan = worker_.transfers.lend(transfer);
    now.unassisted = loan == nullptr || !reverse.reaches(loan->memory_kind);
    return now.unassisted ? nullptr : loan;
}

ferry_status Initiator::issue_assisted(Transfer& transfer, const ferry_btl_key& loan, std::uint64_t length) {
    const AssistRequest request{place_of(transfer), length, loan,
                                reinterpret_cast<std::uintptr_t>(transfer.now.rest.local) - loan.address};
    const Service service = transfer.now.kind == Kind::put ? Service::fetch_from : Service::push_to;
    return worker_.outbox.request(*transfer.now.link, static_cast<std::uint32_t>(service), bytes_of(request),
                                  {.continuation = &transfer});
}

}  // namespace ferry::emulation
