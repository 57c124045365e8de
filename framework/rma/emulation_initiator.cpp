#include "rma/emulation_initiator.hpp"

#include "rma/wire.hpp"

namespace ferry::rma {
namespace {

using Kind = Transfer::Kind;

// Below this, a registration and a second round trip cost more than the copies that they save.
constexpr std::uint64_t smallest_assisted = 4096;

RemoteAddress address_of(const ferry_btl_access& access) {
    return {access.key->stamp, access.offset, access.key->slot, static_cast<std::uint32_t>(access.size)};
}

ferry_btl_access next_piece(Transfer& transfer, std::uint64_t length) {
    const Range& rest = transfer.now.rest;
    return {&transfer.key, nullptr, rest.offset, rest.local, length, 0, static_cast<core::Continuation*>(&transfer),
            nullptr,       nullptr};
}

core::RequestSlot slot_for(const ferry_btl_access& access, void* answer = nullptr) {
    return {.continuation = static_cast<core::Continuation*>(access.token),
            .answer = {static_cast<std::byte*>(answer), answer != nullptr ? access.size : 0}};
}

// Gives the key by which the target can move the next `length` bytes, or null. The target's transfer must be wholly
// native: if it needed a credit, two such transfers could each hold the one that the other waits for. So `length` is
// lowered to cut off a misaligned start or end, which goes as a message.
const ferry_btl_key* expose_for_target(Transfer& transfer, std::uint64_t& length) {
    Transfer::State& now = transfer.now;
    const wireup::EndpointConfig& config = now.endpoint->lane.config();
    const wireup::TransferLimits& reverse = now.kind == Kind::put ? config.get : config.put;
    if (now.unassisted || reverse.memory == 0 || length < smallest_assisted ||
        length <= config.capabilities.eager_limit) {
        return nullptr;
    }
    const auto piece = reverse.first_piece(transfer.key.address + now.rest.offset, now.rest.local, length);
    length = piece.length;
    if (!piece.native) {
        return nullptr;
    }
    // Not from the registration cache, where it would stay open to peers.
    if (!transfer.exposed && !now.unregistrable) {
        const core::Worker& worker = now.endpoint->worker;
        const std::span<std::byte> memory = transfer.local_memory();
        const std::uint32_t access = now.kind == Kind::put ? FERRY_ACCESS_READ : FERRY_ACCESS_WRITE;
        support::guard([&] {
            transfer.exposed.reset(
                &worker.resources.regions.add_internal(memory.data(), memory.size(), access, worker.index));
        });
    }
    now.unassisted = !transfer.exposed || !reverse.reaches(transfer.exposed->key.memory_kind);
    return now.unassisted ? nullptr : &transfer.exposed->key;
}

}  // namespace

[[gnu::flatten]] ferry_status emulate_put(Endpoint& endpoint, const ferry_btl_access& access) noexcept {
    return support::guard([&] {
        return endpoint.request(Service::put, kit::bytes_of(address_of(access)),
                                kit::bytes_at(access.local, access.size), slot_for(access));
    });
}

[[gnu::flatten]] ferry_status emulate_get(Endpoint& endpoint, const ferry_btl_access& access) noexcept {
    return support::guard([&] {
        return endpoint.request(Service::get, kit::bytes_of(address_of(access)), slot_for(access, access.local));
    });
}

[[gnu::flatten]] ferry_status emulate_atomic(Endpoint& endpoint, const ferry_btl_access& access,
                                             const ferry_atomic_args& atomic) noexcept {
    const AtomicRequest request{address_of(access),
                                static_cast<std::uint16_t>(atomic.op),
                                static_cast<std::uint16_t>(atomic.type),
                                atomic.result != nullptr ? 1U : 0U,
                                atomic.operand,
                                atomic.compare};
    const core::RequestSlot slot = slot_for(access, atomic.result);
    return support::guard([&] {
        return access.key->atomic_domain == 0
                   ? endpoint.request(Service::atomic, kit::bytes_of(request), slot)
                   : endpoint.request(Service::forwarded_atomic, kit::bytes_of(ForwardRequest{request, *access.key}),
                                      slot);
    });
}

ferry_status emulate_piece(Transfer& transfer, std::uint64_t& length) {
    Transfer::State& now = transfer.now;
    Endpoint& endpoint = *now.endpoint;
    const bool is_put = now.kind == Kind::put;
    ferry_status status = FERRY_DONE;
    bool staged = now.kind != Kind::atomic;
    if (now.kind == Kind::atomic) {
        status = emulate_atomic(endpoint, next_piece(transfer, length), transfer.atomic);
    } else if (const ferry_btl_key* const key = expose_for_target(transfer, length)) {
        const AssistRequest request{address_of(next_piece(transfer, 0)), length, *key,
                                    reinterpret_cast<std::uintptr_t>(now.rest.local) - key->address};
        status = endpoint.request(is_put ? Service::assisted_put : Service::assisted_get, kit::bytes_of(request),
                                  {.continuation = &transfer});
        staged = endpoint.lane.operations->copies_at_once == 0;
    } else {
        const std::uint64_t packet =
            std::min<std::uint64_t>(endpoint.lane.capabilities().max_send_size, FERRY_MAX_MESSAGE);
        length = std::min(length, is_put ? packet - sizeof(RemoteAddress) : packet);
        status = (is_put ? emulate_put : emulate_get)(endpoint, next_piece(transfer, length));
    }
    if (status == FERRY_POSTED) {
        now.emulated_bytes += length;
        now.staged_bytes += staged ? length : 0;
    } else if (status == FERRY_RETRY) {
        now.awaits = endpoint.resource_for_request();
    }
    return status;
}

}  // namespace ferry::rma
