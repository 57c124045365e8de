// The exported functions for active messages.
#include "api/calls.hpp"

using namespace ferry;
using namespace ferry::api;

namespace {

[[gnu::noinline]] ferry_status send_slowly(ferry_worker* worker, ferry_peer peer, uint32_t handler, const void* data,
                                           size_t size) {
    return call_with_data(worker, data, size, [=] { return worker->am_sender.send(peer, handler, data, size); });
}

[[gnu::noinline]] ferry_status send_with_header_slowly(ferry_worker* worker, ferry_peer peer, uint32_t handler,
                                                       const void* header, size_t header_size, const void* data,
                                                       size_t size) {
    return call_with_data(worker, data, size, [=] {
        am::check_message(handler, header, header_size);
        am::check_message(handler, data, size);
        return worker->finder.finds(header, header_size)
                   ? am::refuse_device_memory()
                   : worker->am_sender.send_with_header(peer, handler, kit::bytes_at(header, header_size),
                                                        kit::bytes_at(data, size));
    });
}

}  // namespace

ferry_status ferry_set_handler(ferry_worker* worker, uint32_t id, ferry_handler handler, void* arg) {
    return call(worker, [=] {
        am::check_message(id);
        worker->am_receiver.set_handler(id, handler, arg);
    });
}

ferry_status ferry_refuse_messages(ferry_worker* worker, uint32_t id) {
    return call(worker, [=] {
        am::check_message(id);
        worker->am_receiver.refuse(id);
    });
}

[[gnu::flatten]] ferry_status ferry_send(ferry_worker* worker, ferry_peer peer, uint32_t handler, const void* data,
                                         size_t size) {
    core::Endpoint* const endpoint = endpoint_for_fast_path(worker, peer);
    if (!am::Sender::can_send_at_once(endpoint, handler, data, size)) [[unlikely]] {
        return send_slowly(worker, peer, handler, data, size);
    }
    return to_caller(am::Sender::send_at_once(*endpoint, handler, kit::bytes_at(data, size)));
}

[[gnu::flatten]] ferry_status ferry_send_with_header(ferry_worker* worker, ferry_peer peer, uint32_t handler,
                                                     const void* header, size_t header_size, const void* data,
                                                     size_t size) {
    core::Endpoint* const endpoint = endpoint_for_fast_path(worker, peer);
    if (!am::Sender::can_send_at_once(endpoint, handler, data, size) || header == nullptr ||
        header_size > FERRY_MAX_MESSAGE || !endpoint->can_send(header_size + size)) [[unlikely]] {
        return send_with_header_slowly(worker, peer, handler, header, header_size, data, size);
    }
    return to_caller(
        am::Sender::send_at_once(*endpoint, handler, kit::bytes_at(header, header_size), kit::bytes_at(data, size)));
}

ferry_status ferry_request(ferry_worker* worker, ferry_peer peer, uint32_t handler, const void* data, size_t size,
                           ferry_completion* completion) {
    return call_with_data(worker, data, size,
                          [=] { return worker->am_sender.request(peer, handler, data, size, completion); });
}

ferry_status ferry_reply(ferry_worker* worker, uint32_t handler, const void* data, size_t size,
                         ferry_completion* completion) {
    return call_with_data(worker, data, size, [=] { return worker->am_sender.reply(handler, data, size, completion); });
}

ferry_status ferry_reserve(ferry_worker* worker, ferry_peer peer, uint32_t kind, size_t size, void** buffer) {
    return call_with_reservation(
        worker, [=] { return worker->am_sender.reserve(peer, kind, size, required(buffer, "buffer")); });
}

ferry_status ferry_commit(ferry_worker* worker, uint32_t handler, size_t size, ferry_completion* completion) {
    return call_with_reservation(worker, [=] { return worker->am_sender.commit(handler, size, completion); });
}

void ferry_abandon(ferry_worker* worker) {
    call_with_reservation(worker, [=] { worker->core.end_reservation(); });
}

ferry_status ferry_am_send(ferry_worker* worker, const ferry_am* am, ferry_completion* completion) {
    return call(worker, [=] { return worker->framed_sender.send(sized(am, "am"), completion); });
}

ferry_status ferry_am_prepare(ferry_worker* worker, const ferry_am* am, size_t least, size_t most, void** buffer,
                              size_t* size) {
    return call_with_reservation(worker, [=] {
        return worker->framed_sender.prepare(sized(am, "am"), least, most, required(buffer, "buffer"),
                                             required(size, "size"));
    });
}

ferry_status ferry_am_commit(ferry_worker* worker, const ferry_am* am, ferry_completion* completion) {
    return call_with_reservation(worker, [=] { return worker->framed_sender.commit(sized(am, "am"), completion); });
}

ferry_status ferry_am_query(ferry_worker* worker, ferry_peer peer, ferry_am_limits* limits) {
    return call(worker, [=] { sized(limits, "limits") = worker->framed_sender.limits(peer); });
}
