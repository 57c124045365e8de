// The exported functions that concern only device memory.
#include "api/calls.hpp"

using namespace ferry;
using namespace ferry::api;
using Kind = device::StreamOrder::Kind;

namespace {

ferry_status move_after(ferry_worker* worker, void* stream, rma::OneSided::Kind kind, const ferry_key* key,
                        uint64_t offset, void* local, size_t size, uint32_t flags, ferry_completion* completion) {
    return call_with_key(worker, key, [=](rma::OneSided& rma, const ferry_btl_key& region) {
        return worker->stream_order.after(stream, Kind::transfer, completion, [=, &rma](ferry_completion* its) {
            return rma.move_slowly(kind, region, {offset, static_cast<std::byte*>(local), size}, flags, its);
        });
    });
}

}  // namespace

ferry_status ferry_worker_allow_devices(ferry_worker* worker) {
    return call(worker, [=] { worker->finder.start(); });
}

ferry_status ferry_tag_send_after(ferry_worker* worker, void* stream, ferry_peer peer, uint64_t tag, const void* data,
                                  size_t size, uint32_t flags, ferry_completion* completion) {
    return call(worker, [=] {
        if ((flags & (FERRY_SEND_COPY | FERRY_SEND_AT_ONCE)) != 0) {
            throw Error{
                FERRY_ERR_ARGUMENT,
                "a stream-ordered send borrows its data, so it accepts neither FERRY_SEND_COPY nor FERRY_SEND_AT_ONCE"};
        }
        return worker->stream_order.after(stream, Kind::transfer, completion, [=](ferry_completion* its) {
            const ferry_segment whole{const_cast<void*>(data), size};
            return worker->tag_sender.send(peer, {tag}, {&whole, 1}, flags, its);
        });
    });
}

ferry_status ferry_tag_receive_after(ferry_worker* worker, void* stream, const ferry_filter* filter, void* buffer,
                                     size_t size, ferry_envelope* envelope, ferry_completion* completion) {
    return call(worker, [=] {
        const ferry_filter wanted = required(filter, "filter");
        return worker->stream_order.after(stream, Kind::receive, completion, [=](ferry_completion* its) {
            const ferry_segment whole{buffer, size};
            return worker->tag_receiver.receive(wanted, {&whole, 1}, envelope, its);
        });
    });
}

ferry_status ferry_put_after(ferry_worker* worker, void* stream, const ferry_key* key, uint64_t offset,
                             const void* source, size_t size, uint32_t flags, ferry_completion* completion) {
    return move_after(worker, stream, rma::OneSided::Kind::put, key, offset, const_cast<void*>(source), size, flags,
                      completion);
}

ferry_status ferry_get_after(ferry_worker* worker, void* stream, const ferry_key* key, uint64_t offset,
                             void* destination, size_t size, uint32_t flags, ferry_completion* completion) {
    return move_after(worker, stream, rma::OneSided::Kind::get, key, offset, destination, size, flags, completion);
}

ferry_status ferry_watch_stream(ferry_worker* worker, void* stream, ferry_completion* completion) {
    return call(worker, [=] {
        return worker->stream_order.after(stream, Kind::watch, &required(completion, "completion"),
                                          [](ferry_completion*) { return FERRY_DONE; });
    });
}

ferry_status ferry_copy(ferry_worker* worker, void* destination, const void* source, size_t size) {
    return call(worker, [=] {
        if (size != 0 && (destination == nullptr || source == nullptr)) {
            throw support::error(FERRY_ERR_ARGUMENT, "a buffer of {} bytes is NULL", size);
        }
        const std::span to{static_cast<std::byte*>(destination), size};
        const std::span from{static_cast<std::byte*>(const_cast<void*>(source)), size};
        ferry_device* const to_device = worker->finder.device_of(to);
        ferry_device* const from_device = worker->finder.device_of(from);
        if (to_device == nullptr && from_device == nullptr) {
            support::copy(destination, source, size);
        } else {
            worker->staging.copy_now({to, to_device}, {from, from_device});
        }
    });
}
