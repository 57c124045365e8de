#include "rma/emulation_initiator.hpp"

#include "rma/accumulate.hpp"
#include "rma/get_stream.hpp"
#include "rma/wire.hpp"
#include "support/copy.hpp"

namespace ferry::rma {
namespace {

using Kind = Transfer::Kind;

// Below this, a registration and a second round trip cost more than the copies that they save.
constexpr std::uint64_t smallest_assisted = 4096;

RemoteAddress address_of(const ferry_btl_access& access) {
    return {access.key->stamp, access.offset, access.key->slot, static_cast<std::uint32_t>(access.size)};
}

ferry_btl_access next_piece(Transfer& transfer, std::uint64_t length) {
    const Range& rest = transfer.state.rest;
    return {&transfer.key, nullptr, rest.offset, rest.local, length, 0, static_cast<core::Continuation*>(&transfer),
            nullptr,       nullptr};
}

core::RequestSlot slot_for(const ferry_btl_access& access, void* answer = nullptr) {
    return {.continuation = static_cast<core::Continuation*>(access.token),
            .answer = {static_cast<std::byte*>(answer), answer != nullptr ? access.size : 0}};
}

AtomicRequest request_for(const ferry_btl_access& access, const ferry_atomic_args& atomic) {
    return {address_of(access),
            static_cast<std::uint16_t>(atomic.op),
            static_cast<std::uint16_t>(atomic.type),
            atomic.result != nullptr ? 1U : 0U,
            atomic.operand,
            atomic.compare};
}

[[gnu::cold, gnu::noinline]] ferry_status forward_atomic(Endpoint& endpoint, const ferry_btl_access& access,
                                                         const ferry_atomic_args& atomic) {
    const ForwardRequest request{request_for(access, atomic), *access.key};
    return endpoint.request(Service::forwarded_atomic, kit::bytes_of(request), slot_for(access, atomic.result));
}

// While a neighbour polls, as it must to serve a name, small pieces through the ring beat one copy by its kernel.
bool is_streamed(const Transfer& transfer) {
    return transfer.key.memory_kind == memory::named_kind &&
           GetStream::applies_to(*transfer.state.endpoint->lane.attachment);
}

// Not from the registration cache, where it would stay open to peers.
void expose(Transfer& transfer) {
    const Transfer::State& state = transfer.state;
    const core::Worker& worker = state.endpoint->worker;
    const std::span<std::byte> memory = transfer.local_memory();
    const std::uint32_t access = (state.kind == Kind::put ? FERRY_ACCESS_READ : FERRY_ACCESS_WRITE) |
                                 (state.device != nullptr ? unsigned{FERRY_BTL_ACCESS_UNPINNED} : 0U);
    transfer.exposed.reset(
        &worker.resources.regions.add_internal(memory.data(), memory.size(), access, worker.index, state.device));
}

ferry_status request_assistance(Transfer& transfer, std::uint64_t length) {
    const Transfer::State& state = transfer.state;
    const ferry_btl_key& key = transfer.exposed->key;
    const AssistRequest request{address_of(next_piece(transfer, 0)), length, key,
                                reinterpret_cast<std::uintptr_t>(state.rest.local) - key.address};
    return state.endpoint->request(state.kind == Kind::put ? Service::assisted_put : Service::assisted_get,
                                   kit::bytes_of(request), {.continuation = &transfer});
}

ferry_status count_request(Transfer::State& state, ferry_status status, std::uint64_t length, bool is_staged) {
    if (status == FERRY_POSTED) {
        state.emulated_bytes += length;
        state.staged_bytes += is_staged ? length : 0;
    } else if (status == FERRY_RETRY) {
        state.awaits = core::Resource::request_room;
    }
    return status;
}

// Returns whether the target can move the next `length` bytes through `exposed`. The target's transfer must be wholly
// native: if it needed a credit, two such transfers could each hold the one that the other waits for. So `length` is
// lowered to cut off a misaligned start or end, which goes as a message.
bool expose_for_target(Transfer& transfer, std::uint64_t& length) {
    Transfer::State& state = transfer.state;
    const wireup::EndpointConfig& config = state.endpoint->lane.config();
    const wireup::TransferLimits& reverse = state.kind == Kind::put ? config.get : config.put;
    if (state.unassisted || reverse.memory == 0 || length < smallest_assisted ||
        length <= config.capabilities.eager_limit) {
        return false;
    }
    const auto piece = reverse.first_piece(transfer.key.address + state.rest.offset, state.rest.local, length);
    length = piece.length;
    if (!piece.native) {
        return false;
    }
    if (!transfer.exposed && !state.unregistrable) {
        support::guard([&] { expose(transfer); });
    }
    state.unassisted = !transfer.exposed || !reverse.reaches(transfer.exposed->key.memory_kind);
    return !state.unassisted;
}

}  // namespace

[[gnu::flatten]] ferry_status emulate_put(Endpoint& endpoint, const ferry_btl_access& access) noexcept {
    return support::guard([&] {
        return endpoint.request(Service::put, sizeof(RemoteAddress) + access.size, slot_for(access),
                                [&](std::byte* room) {
                                    new (room) RemoteAddress{address_of(access)};
                                    support::copy(room + sizeof(RemoteAddress), access.local, access.size);
                                });
    });
}

[[gnu::flatten]] ferry_status emulate_get(Endpoint& endpoint, const ferry_btl_access& access) noexcept {
    return support::guard([&] {
        return endpoint.request(Service::get, sizeof(RemoteAddress), slot_for(access, access.local),
                                [&](std::byte* room) { new (room) RemoteAddress{address_of(access)}; });
    });
}

[[gnu::flatten]] ferry_status emulate_atomic(Endpoint& endpoint, const ferry_btl_access& access,
                                             const ferry_atomic_args& atomic) noexcept {
    return support::guard([&] {
        return access.key->atomic_domain != 0
                   ? forward_atomic(endpoint, access, atomic)
                   : endpoint.request(Service::atomic, sizeof(AtomicRequest), slot_for(access, atomic.result),
                                      [&](std::byte* room) { new (room) AtomicRequest{request_for(access, atomic)}; });
    });
}

ferry_status request_accumulate(Endpoint& endpoint, const ferry_btl_access& access,
                                const ferry_accumulate_args& accumulate, std::vector<std::byte>& message) {
    const AccumulateRequest request{address_of(access), static_cast<std::uint16_t>(accumulate.op),
                                    static_cast<std::uint16_t>(accumulate.type),
                                    accumulate.results != nullptr ? 1U : 0U};
    message.resize(sizeof request + 2 * FERRY_MAX_ACCUMULATE);
    std::size_t size = 0;
    for (const Bytes part :
         {kit::bytes_of(request), kit::bytes_at(accumulate.operands, has_operands(accumulate.op) ? access.size : 0),
          kit::bytes_at(accumulate.compares, has_compares(accumulate.op) ? access.size : 0)}) {
        support::copy(message.data() + size, part.data(), part.size());
        size += part.size();
    }
    return endpoint.request(Service::accumulate, {message.data(), size}, slot_for(access, accumulate.results));
}

ferry_status emulate_piece(Transfer& transfer, std::uint64_t& length) {
    Transfer::State& state = transfer.state;
    Endpoint& endpoint = *state.endpoint;
    const bool is_put = state.kind == Kind::put;
    ferry_status status = FERRY_DONE;
    bool staged = state.kind != Kind::atomic;
    if (state.kind == Kind::atomic) {
        status = emulate_atomic(endpoint, next_piece(transfer, length), transfer.atomic);
    } else if (!is_streamed(transfer) && expose_for_target(transfer, length)) {
        status = request_assistance(transfer, length);
        staged = endpoint.lane.operations->copies_at_once == 0;
    } else {
        const std::uint64_t packet =
            std::min<std::uint64_t>(endpoint.lane.capabilities().max_send_size, FERRY_MAX_MESSAGE);
        length = std::min(length, is_put ? packet - sizeof(RemoteAddress) : packet);
        length = is_streamed(transfer) ? std::min<std::uint64_t>(length, FERRY_BTL_FRAGMENT_SIZE) : length;
        status = (is_put ? emulate_put : emulate_get)(endpoint, next_piece(transfer, length));
    }
    return count_request(state, status, length, staged);
}

ferry_status emulate_between_devices(Transfer& transfer, std::uint64_t length) {
    if (!transfer.exposed) {
        expose(transfer);
    }
    return count_request(transfer.state, request_assistance(transfer, length), length, false);
}

}  // namespace ferry::rma
