#include "rma/emulation_initiator.hpp"

#include "support/copy.hpp"

namespace ferry::emulation {
namespace {

using base::Service;
using base::Transfer;
using Kind = Transfer::Kind;

// Below this, registering the buffer and a second journey cost more than the copies that they save.
constexpr std::uint64_t smallest_assisted = 4096;

RemoteAddress place_of(const ferry_btl_access& access) {
    return {access.key->stamp, access.offset, access.key->slot, static_cast<std::uint32_t>(access.size)};
}

AtomicRequest request_for(const ferry_btl_access& access, const ferry_atomic_args& atomic) {
    return {place_of(access),
            static_cast<std::uint16_t>(atomic.op),
            static_cast<std::uint16_t>(atomic.type),
            atomic.result != nullptr ? 1U : 0U,
            atomic.operand,
            atomic.compare};
}

ferry_btl_access next_piece(Transfer& transfer, std::uint64_t length) {
    return {&transfer.key,
            nullptr,
            transfer.now.rest.offset,
            transfer.now.rest.local,
            length,
            0,
            static_cast<base::Continuation*>(&transfer),
            nullptr,
            nullptr};
}

base::RequestSlot claim_for(const ferry_btl_access& access, void* answer = nullptr) {
    return {.continuation = static_cast<base::Continuation*>(access.token),
            .answer = {static_cast<std::byte*>(answer), answer != nullptr ? access.size : 0}};
}

}  // namespace

ferry_status Initiator::issue(Transfer& transfer, std::uint64_t& length) {
    Transfer::State& now = transfer.now;
    ferry_status status = FERRY_DONE;
    if (now.kind == Kind::atomic) {
        status = atomic(*now.endpoint, next_piece(transfer, length), transfer.atomic);
    } else if (const ferry_btl_key* loan = length >= smallest_assisted ? offer_loan(transfer, length) : nullptr) {
        status = issue_assisted(transfer, *loan, length);
        now.staged_bytes += status == FERRY_POSTED && now.endpoint->lane.operations->copies_at_once == 0 ? length : 0;
    } else {
        const std::uint64_t piece =
            std::min<std::uint64_t>(now.endpoint->lane.config().capabilities.max_send_size, FERRY_MAX_MESSAGE);
        length = std::min(length, now.kind == Kind::put ? piece - sizeof(RemoteAddress) : piece);
        status = now.kind == Kind::put ? put(*now.endpoint, next_piece(transfer, length))
                                       : get(*now.endpoint, next_piece(transfer, length));
        now.staged_bytes += status == FERRY_POSTED ? length : 0;
    }
    now.emulated_bytes += status == FERRY_POSTED ? length : 0;
    return status;
}

ferry_status Initiator::put(base::Endpoint& endpoint, const ferry_btl_access& access) noexcept {
    return request(endpoint, Service::put, sizeof(RemoteAddress) + access.size, claim_for(access),
                   [&](std::byte* room) {
                       new (room) RemoteAddress{place_of(access)};
                       support::copy(room + sizeof(RemoteAddress), access.local, access.size);
                   });
}

ferry_status Initiator::get(base::Endpoint& endpoint, const ferry_btl_access& access) noexcept {
    return request(endpoint, Service::get, sizeof(RemoteAddress), claim_for(access, access.local),
                   [&](std::byte* room) { new (room) RemoteAddress{place_of(access)}; });
}

ferry_status Initiator::atomic(base::Endpoint& endpoint, const ferry_btl_access& access,
                               const ferry_atomic_args& atomic) noexcept {
    if (access.key->atomic_domain != 0) [[unlikely]] {
        return forward(endpoint, access, atomic);
    }
    return request(endpoint, Service::atomic, sizeof(AtomicRequest), claim_for(access, atomic.result),
                   [&](std::byte* room) { new (room) AtomicRequest{request_for(access, atomic)}; });
}

ferry_status Initiator::forward(base::Endpoint& endpoint, const ferry_btl_access& access,
                                const ferry_atomic_args& atomic) noexcept {
    const ForwardRequest whole{request_for(access, atomic), *access.key};
    return support::guard([&] {
        return worker_.outbox.request(endpoint, static_cast<std::uint32_t>(Service::forward_atomic),
                                      kit::bytes_of(whole), claim_for(access, atomic.result));
    });
}

// The target's half must be wholly native: if it needed a credit of its own, two such transfers could each hold
// the one that the other waits for. So a misaligned head or tail is cut off here, and goes as a message.
const ferry_btl_key* Initiator::offer_loan(Transfer& transfer, std::uint64_t& length) {
    Transfer::State& now = transfer.now;
    const base::EndpointConfig& config = now.endpoint->lane.config();
    const base::TransferLimits& reverse = now.kind == Kind::put ? config.get : config.put;
    if (now.unassisted || reverse.memory == 0 || length <= config.capabilities.eager_limit) {
        return nullptr;
    }
    const base::TransferLimits::Stretch stretch =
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
    const AssistRequest request{place_of(next_piece(transfer, 0)), length, loan,
                                reinterpret_cast<std::uintptr_t>(transfer.now.rest.local) - loan.address};
    const Service service = transfer.now.kind == Kind::put ? Service::fetch_from : Service::push_to;
    return worker_.outbox.request(*transfer.now.endpoint, static_cast<std::uint32_t>(service), kit::bytes_of(request),
                                  {.continuation = &transfer});
}

}  // namespace ferry::emulation
