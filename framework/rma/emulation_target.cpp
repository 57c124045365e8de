#include "rma/emulation_target.hpp"

#include "rma/accumulate.hpp"
#include "support/copy.hpp"
#include "support/mappings.hpp"

namespace ferry::rma {
namespace {

using core::require;
using core::take;

ferry_atomic_args arguments_of(const AtomicRequest& request, void* result) {
    const ferry_atomic_args atomic{request.op, request.type, request.operand, request.compare, result};
    require(wireup::has(wireup::valid_atomics, atomic));
    return atomic;
}

}  // namespace

EmulationTarget::EmulationTarget(core::Worker& worker, Transfers& transfers, device::Staging& staging)
    : worker_{worker},
      transfers_{transfers},
      staging_{staging},
      regions_{worker.resources.regions},
      hazards_{regions_.hazards_of(worker.index)} {
    worker.set_handler<Service::echo, &EmulationTarget::serve_echo>(*this, "a flush");
    worker.set_handler<Service::put, &EmulationTarget::serve_put>(*this, "a put");
    worker.set_handler<Service::get, &EmulationTarget::serve_get>(*this, "a get");
    worker.set_handler<Service::put_blocks, &EmulationTarget::serve_blocks>(*this, "a put");
    worker.set_handler<Service::get_blocks, &EmulationTarget::serve_blocks>(*this, "a get");
    worker.set_handler<Service::atomic, &EmulationTarget::serve_atomic>(*this, "an atomic");
    worker.set_handler<Service::accumulate, &EmulationTarget::serve_accumulate>(*this, "an atomic");
    worker.set_handler<Service::assisted_put, &EmulationTarget::serve_assist>(*this, "a put");
    worker.set_handler<Service::assisted_get, &EmulationTarget::serve_assist>(*this, "a get");
    worker.set_handler<Service::forwarded_atomic, &EmulationTarget::serve_forward>(*this, "an atomic");
}

RemoteAddress EmulationTarget::look_up_name(RemoteAddress address, std::uint64_t size, std::uint32_t right) {
    void* memory = nullptr;
    if (last_named_.name != address.stamp ||
        regions_.resolve(last_named_.slot, last_named_.stamp, 0, 0, 0, memory) < 0) {
        last_named_ = regions_.find_named(address.stamp);
    }
    address.slot = last_named_.slot;
    address.stamp = last_named_.stamp;
    if (last_named_.is_sparse && resolve(address, size, right, memory) == FERRY_DONE &&
        !support::is_accessible(memory, size, right != FERRY_ACCESS_READ)) {
        address.offset = UINT64_MAX;  // out of bounds
    }
    return address;
}

// Answers the request when what start(answer) has begun ends. `start` returns as a post does, or throws.
template <class Start>
void EmulationTarget::answer_after(Endpoint& endpoint, Header request, Start start) {
    DeferredAnswer& answer = answers_.take();
    answer.resume = [](core::Continuation& self, ferry_status status) noexcept {
        auto& due = static_cast<DeferredAnswer&>(self);
        // An answer carries no text, so only this end can tell the driver's reason.
        if (status == FERRY_ERR_SYSTEM) {
            support::guard([&] {
                due.endpoint->worker.resources.log.warn(fmt::format("a transfer that rank {} asked for has failed: {}",
                                                                    due.endpoint->peer.rank, support::last_error()));
            });
        }
        due.endpoint->answer(due.request, status, status == FERRY_DONE ? due.data : Bytes{});
        --due.endpoint->holds;
        due.downloaded.reset();
        due.target->answers_.give_back(due);
    };
    answer.target = this;
    answer.endpoint = &endpoint;
    ++endpoint.holds;
    answer.request = request;
    answer.data = {};
    if (const ferry_status status = support::guard([&] { return start(answer); }); status != FERRY_POSTED) {
        answer.resume(answer, status);
    }
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): a handler is a member
void EmulationTarget::serve_echo(Endpoint& endpoint, Header header, Bytes) { endpoint.answer(header, FERRY_DONE); }

[[gnu::always_inline]] inline void EmulationTarget::serve_put(Endpoint& endpoint, Header header, Bytes data) {
    auto address = take<RemoteAddress>(data);
    look_up(address, data.size(), FERRY_ACCESS_WRITE);
    const memory::RegionInUse in_use{hazards_, address.stamp};
    void* memory = nullptr;
    const ferry_status status = resolve(address, data.size(), FERRY_ACCESS_WRITE, memory);
    if (status == FERRY_DONE) [[likely]] {
        support::copy(memory, data.data(), data.size());
    } else if (status == FERRY_ERR_ACCESS) {
        serve_on_device(endpoint, header, address, {data.size(), 0}, data.size(), data);
        return;
    }
    endpoint.answer(header, status);
}

[[gnu::always_inline]] inline void EmulationTarget::serve_get(Endpoint& endpoint, Header header, Bytes data) {
    auto address = take<RemoteAddress>(data);
    require(address.size <= FERRY_MAX_MESSAGE);
    look_up(address, address.size, FERRY_ACCESS_READ);
    const memory::RegionInUse in_use{hazards_, address.stamp};
    void* memory = nullptr;
    const ferry_status status = resolve(address, address.size, FERRY_ACCESS_READ, memory);
    if (status == FERRY_ERR_ACCESS) [[unlikely]] {
        serve_on_device(endpoint, header, address, {address.size, 0}, address.size, {});
        return;
    }
    endpoint.answer(header, status, kit::bytes_at(memory, status == FERRY_DONE ? address.size : 0));
}

void EmulationTarget::serve_blocks(Endpoint& endpoint, Header header, Bytes data) {
    auto [first, blocks] = take<RemoteBlocks>(data);
    const bool is_put = header.handler() == Service::put_blocks;
    require(first.size <= FERRY_MAX_MESSAGE && data.size() == (is_put ? first.size : 0) &&
            blocks.extent(first.size) != UINT64_MAX);
    packed_.resize(std::max<std::size_t>(packed_.size(), first.size - data.size()));
    const std::uint32_t right = is_put ? FERRY_ACCESS_WRITE : FERRY_ACCESS_READ;
    look_up(first, blocks.extent(first.size), right);
    const memory::RegionInUse in_use{hazards_, first.stamp};
    void* memory = nullptr;
    const ferry_status status = resolve(first, blocks.extent(first.size), right, memory);
    if (status == FERRY_ERR_ACCESS) {
        serve_on_device(endpoint, header, first, blocks, first.size, data);
        return;
    }
    if (status == FERRY_DONE) {
        is_put ? kit::unpack(memory, blocks, data.data(), first.size)
               : kit::pack(packed_.data(), memory, blocks, first.size);
    }
    endpoint.answer(header, status, Bytes{packed_}.first(status == FERRY_DONE && !is_put ? first.size : 0));
}

// A device's region grants the processor no access, so resolve() has refused it.
void EmulationTarget::serve_on_device(Endpoint& endpoint, Header header, const RemoteAddress& address,
                                      kit::Blocks blocks, std::size_t size, Bytes data) {
    const bool is_put = header.handler() == Service::put || header.handler() == Service::put_blocks;
    void* memory = nullptr;
    ferry_device* const device = resolve_on_device(address, size != 0 ? blocks.extent(size) : 0,
                                                   is_put ? FERRY_ACCESS_WRITE : FERRY_ACCESS_READ, memory);
    if (device == nullptr) {
        endpoint.answer(header, resolve(address, 0, 0, memory) < 0 ? FERRY_ERR_BAD_KEY : FERRY_ERR_ACCESS);
        return;
    }
    answer_after(endpoint, header, [&](DeferredAnswer& answer) {
        const device::Buffer buffer{static_cast<std::byte*>(memory), blocks, size, device};
        regions_.note_device_copy(address.slot, *worker_.resources.accelerators.require().operations);
        if (is_put) {
            return staging_.upload_packet(buffer, 0, data, answer);
        }
        answer.downloaded = staging_.take_chunk(device, size);
        answer.data = {answer.downloaded.get(), size};
        return staging_.download(buffer, 0, {answer.downloaded.get(), size}, answer);
    });
}

[[gnu::always_inline]] inline void EmulationTarget::serve_atomic(Endpoint& endpoint, Header header, Bytes data) {
    auto request = take<AtomicRequest>(data);
    ferry_atomic_value old{};
    const ferry_atomic_args atomic = arguments_of(request, &old);
    const std::size_t width = kit::atomic_width(atomic.type);
    look_up(request.address, width, FERRY_ACCESS_ATOMIC);
    const memory::RegionInUse in_use{hazards_, request.address.stamp};
    void* word = nullptr;
    ferry_status status = resolve(request.address, width, FERRY_ACCESS_ATOMIC, word);
    if (status == FERRY_DONE) [[likely]] {
        status = kit::apply_atomic(word, atomic);
    }
    endpoint.answer(header, status, kit::bytes_at(&old, status == FERRY_DONE && request.fetches != 0 ? width : 0));
}

void EmulationTarget::serve_accumulate(Endpoint& endpoint, Header header, Bytes data) {
    auto [address, op, type, fetches] = take<AccumulateRequest>(data);
    const std::size_t width = element_size(op, type);
    const std::size_t operands = has_operands(op) ? address.size : 0;
    require(width != 0 && address.size % width == 0 && address.size <= FERRY_MAX_ACCUMULATE &&
            data.size() == operands + (has_compares(op) ? address.size : 0));
    packed_.resize(std::max<std::size_t>(packed_.size(), address.size));
    const std::uint32_t rights = rights_for(op, fetches != 0 || operands == 0);
    look_up(address, address.size, rights);
    const memory::RegionInUse in_use{hazards_, address.stamp};
    void* elements = nullptr;
    const ferry_accumulate_args accumulate{op,
                                           type,
                                           address.size / width,
                                           operands != 0 ? data.data() : nullptr,
                                           has_compares(op) ? data.data() + operands : nullptr,
                                           packed_.data()};
    ferry_status status = resolve(address, address.size, rights, elements);
    if (status == FERRY_DONE) [[likely]] {
        apply_accumulate(elements, accumulate);
    } else if (status == FERRY_ERR_ACCESS) {
        status = accumulate_on_device(address, rights, accumulate);
    }
    endpoint.answer(header, status, Bytes{packed_}.first(status == FERRY_DONE && fetches != 0 ? address.size : 0));
}

// Only a named region grants that. It is atomic against this worker's other accumulates, since it blocks.
ferry_status EmulationTarget::accumulate_on_device(const RemoteAddress& address, std::uint32_t rights,
                                                   const ferry_accumulate_args& accumulate) noexcept {
    void* memory = nullptr;
    ferry_device* const device = resolve_on_device(address, address.size, rights, memory);
    if (device == nullptr) {
        return FERRY_ERR_ACCESS;
    }
    return support::guard([&] {
        std::vector<std::byte> elements(address.size);
        const device::Buffer here{elements, nullptr};
        const device::Buffer there{{static_cast<std::byte*>(memory), elements.size()}, device};
        staging_.copy_now(here, there);
        apply_accumulate(elements.data(), accumulate);
        if (accumulate.op != FERRY_ACCUMULATE_READ) {
            staging_.copy_now(there, here);
        }
    });
}

void EmulationTarget::serve_assist(Endpoint& endpoint, Header header, Bytes data) {
    auto request = take<AssistRequest>(data);
    const bool is_put = header.handler() == Service::assisted_put;
    const std::uint32_t right = is_put ? FERRY_ACCESS_WRITE : FERRY_ACCESS_READ;
    look_up(request.address, request.size, right);
    void* memory = nullptr;
    ferry_device* const device = resolve_on_device(request.address, request.size, right, memory);
    ferry_status status = device != nullptr ? FERRY_DONE : resolve(request.address, request.size, right, memory);
    if (status == FERRY_DONE && request.initiator_key.owner != endpoint.context_id) {
        status = FERRY_ERR_BAD_KEY;
    }
    if (status < 0 || endpoint.has_failed()) {
        endpoint.answer(header, status);
        return;
    }
    answer_after(endpoint, header, [&](DeferredAnswer& answer) {
        Transfer& transfer =
            transfers_.create(is_put ? Transfer::Kind::get : Transfer::Kind::put, endpoint, request.initiator_key,
                              {request.initiator_offset, static_cast<std::byte*>(memory), request.size}, device);
        transfer.state.for_peer = true;
        transfer.state.parent = &answer;
        transfer.state.region_slot = request.address.slot;
        transfer.state.region_stamp = request.address.stamp;
        return is_put ? transfers_.start(transfer) : transfers_.put_notify(transfer, std::nullopt);
    });
}

void EmulationTarget::serve_forward(Endpoint& endpoint, Header header, Bytes data) {
    const auto request = take<ForwardRequest>(data);
    const ferry_atomic_args atomic = arguments_of(request.atomic, nullptr);
    const std::size_t width = kit::atomic_width(atomic.type);
    answer_after(endpoint, header, [&](DeferredAnswer& answer) {
        Endpoint& loopback = worker_.endpoint(ferry_peer{worker_.resources.job.rank, worker_.index});
        void* word = nullptr;
        if (request.key.owner != loopback.context_id || request.key.atomic_domain == 0) {
            return FERRY_ERR_BAD_KEY;
        }
        if (const ferry_status status = resolve(request.atomic.address, width, FERRY_ACCESS_ATOMIC, word); status < 0) {
            return status;
        }
        Transfer& transfer =
            transfers_.create(Transfer::Kind::atomic, loopback, request.key,
                              {request.atomic.address.offset, static_cast<std::byte*>(word), width}, nullptr);
        transfer.state.for_peer = true;
        transfer.state.parent = &answer;
        transfer.atomic = atomic;
        transfer.atomic.result = &answer.fetched;
        answer.data = kit::bytes_at(&answer.fetched, request.atomic.fetches != 0 ? width : 0);
        return transfers_.start(transfer);
    });
}

}  // namespace ferry::rma
