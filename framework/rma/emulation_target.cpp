#include "rma/emulation_target.hpp"

#include "support/copy.hpp"

namespace ferry::emulation {
namespace {

using base::Endpoint;
using base::Header;
using base::Service;
using base::Transfer;
using kit::Bytes;

[[noreturn, gnu::cold]] void throw_malformed() {
    throw Error{FERRY_ERR_PROTOCOL, "it sent a malformed request for an emulated operation"};
}

template <class Request>
Request read(Bytes data) {
    if (data.size() < sizeof(Request)) [[unlikely]] {
        throw_malformed();
    }
    Request request;
    std::memcpy(&request, data.data(), sizeof request);
    return request;
}

ferry_atomic_args arguments_of(const AtomicRequest& request, void* result) {
    const ferry_atomic_args atomic{request.op, request.type, request.operand, request.compare, result};
    if (!base::has(base::valid_atomics, atomic)) [[unlikely]] {
        throw_malformed();
    }
    return atomic;
}

}  // namespace

Target::Target(base::Worker& worker, const memory::Regions& regions, std::uint32_t own_rank)
    : worker_{worker}, regions_{regions}, hazards_{regions.hazards_of(worker.index)}, own_rank_{own_rank} {
    worker.inbox.provide<&Target::serve_put>(Service::put, *this);
    worker.inbox.provide<&Target::serve_get>(Service::get, *this);
    worker.inbox.provide<&Target::serve_atomic>(Service::atomic, *this);
    worker.inbox.provide<&Target::serve_assist>(Service::fetch_from, *this);
    worker.inbox.provide<&Target::serve_assist>(Service::push_to, *this);
    worker.inbox.provide<&Target::serve_forward>(Service::forward_atomic, *this);
}

void Target::serve_put(Endpoint& endpoint, Header tag, Bytes data) {
    const auto place = read<RemoteAddress>(data);
    data = data.subspan(sizeof place);
    const memory::RegionInUse in_use{hazards_, place.stamp};
    void* memory = nullptr;
    const ferry_status status = resolve(place, data.size(), FERRY_ACCESS_WRITE, memory);
    if (status == FERRY_DONE) [[likely]] {
        support::copy(memory, data.data(), data.size());
    } else if (status == FERRY_ERR_ACCESS) {
        serve_on_device(endpoint, tag, place, data);
        return;
    }
    worker_.outbox.answer(endpoint, tag, status);
}

void Target::serve_get(Endpoint& endpoint, Header tag, Bytes data) {
    const auto place = read<RemoteAddress>(data);
    if (place.size > FERRY_MAX_MESSAGE) [[unlikely]] {
        throw_malformed();
    }
    const memory::RegionInUse in_use{hazards_, place.stamp};
    void* memory = nullptr;
    const ferry_status status = resolve(place, place.size, FERRY_ACCESS_READ, memory);
    if (status == FERRY_ERR_ACCESS) [[unlikely]] {
        serve_on_device(endpoint, tag, place, {});
        return;
    }
    worker_.outbox.answer(endpoint, tag, status, kit::bytes_at(memory, status == FERRY_DONE ? place.size : 0));
}

void Target::serve_on_device(Endpoint& endpoint, Header tag, const RemoteAddress& place, Bytes data) {
    const bool is_put = tag.handler() == static_cast<std::uint32_t>(Service::put);
    const std::size_t size = is_put ? data.size() : place.size;
    void* memory = nullptr;
    ferry_device* const device =
        resolve_on_device(place, size, is_put ? FERRY_ACCESS_WRITE : FERRY_ACCESS_READ, memory);
    if (device == nullptr) {
        worker_.outbox.answer(endpoint, tag, resolve(place, 0, 0, memory) < 0 ? FERRY_ERR_BAD_KEY : FERRY_ERR_ACCESS);
        return;
    }
    DeferredAnswer& errand = errand_for(endpoint, tag);
    const ferry_status status = support::guard([&] {
        regions_.note_device_copy(place.slot, worker_.copier.accelerator());
        if (is_put) {
            worker_.copier.upload(device, static_cast<std::byte*>(memory), data, errand);
        } else {
            errand.downloaded = worker_.copier.take(device, errand.answer_size = size);
            worker_.copier.start(device, FERRY_COPY_FROM_DEVICE, errand.downloaded.get(), memory, size, errand);
        }
    });
    if (status < 0) {
        errand.resume(errand, status);
    }
}

void Target::serve_atomic(Endpoint& endpoint, Header tag, Bytes data) {
    const auto request = read<AtomicRequest>(data);
    ferry_atomic_value old{};
    const ferry_atomic_args atomic = arguments_of(request, &old);
    const std::size_t width = kit::atomic_width(atomic.type);
    const memory::RegionInUse in_use{hazards_, request.place.stamp};
    void* word = nullptr;
    ferry_status status = resolve(request.place, width, FERRY_ACCESS_ATOMIC, word);
    if (status == FERRY_DONE) [[likely]] {
        status = kit::apply_atomic(word, atomic);
    }
    worker_.outbox.answer(endpoint, tag, status,
                          kit::bytes_at(&old, status == FERRY_DONE && request.fetches != 0 ? width : 0));
}

void Target::serve_assist(Endpoint& endpoint, Header tag, Bytes data) {
    const auto request = read<AssistRequest>(data);
    const bool fetches = tag.handler() == static_cast<std::uint32_t>(Service::fetch_from);
    void* memory = nullptr;
    const std::uint32_t right = fetches ? FERRY_ACCESS_WRITE : FERRY_ACCESS_READ;
    ferry_device* const device = resolve_on_device(request.place, request.size, right, memory);
    ferry_status status = device != nullptr ? FERRY_DONE : resolve(request.place, request.size, right, memory);
    if (status == FERRY_DONE && request.loan.owner != endpoint.owner) {
        status = FERRY_ERR_BAD_KEY;
    }
    if (status < 0 || endpoint.failure) {
        worker_.outbox.answer(endpoint, tag, status);
        return;
    }
    DeferredAnswer& errand = errand_for(endpoint, tag);
    Transfer& transfer = worker_.transfers.create(fetches ? Transfer::Kind::get : Transfer::Kind::put, &endpoint,
                                                  {request.loan_offset, static_cast<std::byte*>(memory), request.size});
    transfer.key = request.loan;
    transfer.now.device = device;
    transfer.now.region_slot = request.place.slot;
    transfer.now.region_stamp = request.place.stamp;
    // The answer must not overtake the data.
    transfer.now.remote = !endpoint.lane.config().messages_follow_puts();
    run(errand, transfer);
}

void Target::serve_forward(Endpoint& endpoint, Header tag, Bytes data) {
    const auto request = read<ForwardRequest>(data);
    ferry_atomic_args atomic = arguments_of(request.atomic, nullptr);
    const std::size_t width = kit::atomic_width(atomic.type);
    void* word = nullptr;
    Endpoint* loopback = nullptr;
    const ferry_status status = support::guard([&] {
        loopback = &worker_.endpoints.get(ferry_peer{own_rank_, worker_.index});
        return request.key.owner == loopback->owner && request.key.atomic_domain != 0
                   ? resolve(request.atomic.place, width, FERRY_ACCESS_ATOMIC, word)
                   : FERRY_ERR_BAD_KEY;
    });
    if (status < 0) {
        worker_.outbox.answer(endpoint, tag, status);
        return;
    }
    DeferredAnswer& errand = errand_for(endpoint, tag);
    errand.answer_size = request.atomic.fetches != 0 ? width : 0;
    atomic.result = &errand.fetched;
    Transfer& transfer = worker_.transfers.create(Transfer::Kind::atomic, loopback,
                                                  {request.atomic.place.offset, static_cast<std::byte*>(word), width});
    transfer.key = request.key;
    transfer.atomic = atomic;
    run(errand, transfer);
}

Target::DeferredAnswer& Target::errand_for(Endpoint& endpoint, Header tag) {
    DeferredAnswer& errand = errands_.take();
    errand.resume = [](base::Continuation& self, ferry_status status) noexcept {
        auto& done = static_cast<DeferredAnswer&>(self);
        const void* const answer = done.downloaded ? static_cast<void*>(done.downloaded.get()) : &done.fetched;
        done.target->worker_.outbox.answer(*done.endpoint, done.request, status,
                                           kit::bytes_at(answer, status == FERRY_DONE ? done.answer_size : 0));
        done.downloaded.reset();
        done.target->errands_.give_back(done);
    };
    errand.target = this;
    errand.endpoint = &endpoint;
    errand.request = tag;
    errand.answer_size = 0;
    return errand;
}

void Target::run(DeferredAnswer& errand, Transfer& transfer) {
    transfer.now.native_only = true;
    transfer.now.parent = &errand;
    if (const ferry_status status = worker_.transfers.start(transfer); status != FERRY_POSTED) {
        errand.resume(errand, status);
    }
}

}  // namespace ferry::emulation
