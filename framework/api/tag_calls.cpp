// The exported functions for tagged messages.
#include "api/calls.hpp"

using namespace ferry;
using namespace ferry::api;

namespace {

device::Segments list_of(const ferry_segment* segments, std::size_t count) {
    return {count != 0 ? &required(segments, "segments") : nullptr, count};
}

[[gnu::noinline]] ferry_status send_slowly(ferry_worker* worker, ferry_peer peer, uint64_t tag, const void* data,
                                           size_t size, uint32_t flags, ferry_completion* completion) {
    const ferry_segment whole{const_cast<void*>(data), size};
    return call(worker, [&] { return worker->tag_sender.send(peer, {tag}, {&whole, 1}, flags, completion); });
}

[[gnu::noinline]] ferry_status send_immediate_slowly(ferry_worker* worker, ferry_peer peer, uint64_t tag,
                                                     uint64_t immediate, const ferry_segment* segments, size_t count,
                                                     uint32_t flags, ferry_completion* completion) {
    const tag::Label label{tag, immediate, tag::Label::has_immediate};
    return call(worker,
                [&] { return worker->tag_sender.send(peer, label, list_of(segments, count), flags, completion); });
}

[[gnu::noinline, gnu::flatten]] ferry_status receive_slowly(ferry_worker* worker, const ferry_filter* filter,
                                                            void* buffer, size_t size, ferry_envelope* envelope,
                                                            ferry_completion* completion) {
    return call(worker, [=] {
        const ferry_segment whole{buffer, size};
        return worker->tag_receiver.receive(required(filter, "filter"), {&whole, 1}, envelope, completion);
    });
}

}  // namespace

[[gnu::flatten]] ferry_status ferry_tag_send(ferry_worker* worker, ferry_peer peer, uint64_t tag, const void* data,
                                             size_t size, uint32_t flags, ferry_completion* completion) {
    core::Endpoint* const endpoint = endpoint_for_fast_path(worker, peer);
    const ferry_segment whole{const_cast<void*>(data), size};
    if (!tag::Sender::can_send_at_once(endpoint, whole, flags)) [[unlikely]] {
        return send_slowly(worker, peer, tag, data, size, flags, completion);
    }
    return to_caller(tag::Sender::send_at_once(*endpoint, {tag}, whole));
}

[[gnu::flatten]] ferry_status ferry_tag_send_immediate(ferry_worker* worker, ferry_peer peer, uint64_t tag,
                                                       uint64_t immediate, const ferry_segment* segments, size_t count,
                                                       uint32_t flags, ferry_completion* completion) {
    core::Endpoint* const endpoint = endpoint_for_fast_path(worker, peer);
    if (count != 1 || segments == nullptr || !tag::Sender::can_send_at_once(endpoint, *segments, flags)) [[unlikely]] {
        return send_immediate_slowly(worker, peer, tag, immediate, segments, count, flags, completion);
    }
    return to_caller(tag::Sender::send_at_once(*endpoint, {tag, immediate, tag::Label::has_immediate}, *segments));
}

ferry_status ferry_tag_sendv(ferry_worker* worker, ferry_peer peer, uint64_t tag, const ferry_segment* segments,
                             size_t count, uint32_t flags, ferry_completion* completion) {
    return call(worker,
                [=] { return worker->tag_sender.send(peer, {tag}, list_of(segments, count), flags, completion); });
}

[[gnu::flatten]] ferry_status ferry_tag_receive(ferry_worker* worker, const ferry_filter* filter, void* buffer,
                                                size_t size, ferry_envelope* envelope, ferry_completion* completion) {
    const bool posted = is_unshared(worker) && filter != nullptr && !worker->finder.may_find() &&
                        worker->tag_receiver.post_at_once(*filter, {buffer, size}, envelope, completion);
    return posted ? FERRY_POSTED : receive_slowly(worker, filter, buffer, size, envelope, completion);
}

ferry_status ferry_tag_receivev(ferry_worker* worker, const ferry_filter* filter, const ferry_segment* segments,
                                size_t count, ferry_envelope* envelope, ferry_completion* completion) {
    return call(worker, [=] {
        return worker->tag_receiver.receive(required(filter, "filter"), list_of(segments, count), envelope, completion);
    });
}

ferry_status ferry_untagged_receive(ferry_worker* worker, ferry_peer source, const ferry_segment* segments,
                                    size_t count, ferry_envelope* envelope, ferry_completion* completion) {
    return call(worker, [=] {
        return worker->tag_receiver.receive_untagged(source, list_of(segments, count), envelope, completion);
    });
}

ferry_status ferry_untagged_receive_many(ferry_worker* worker, ferry_peer source, void* buffer, size_t size,
                                         size_t least, ferry_arrival* arrival, ferry_completion* completion) {
    return call(worker, [=] {
        return worker->tag_receiver.receive_many(source, {buffer, size}, least, required(arrival, "arrival"),
                                                 required(completion, "completion"));
    });
}

ferry_status ferry_tag_cancel(ferry_worker* worker, ferry_completion* completion, size_t* cancelled) {
    return call(worker, [=] {
        std::size_t count = worker->tag_receiver.cancel(required(completion, "completion"));
        count += worker->stream_order.cancel(*completion);
        if (cancelled != nullptr) {
            *cancelled = count;
        }
    });
}

ferry_status ferry_tag_probe(ferry_worker* worker, const ferry_filter* filter, ferry_envelope* envelope,
                             uint64_t* ticket) {
    return call(worker, [=] { return worker->tag_receiver.probe(required(filter, "filter"), envelope, ticket); });
}

ferry_status ferry_tag_redeem(ferry_worker* worker, uint64_t ticket, const ferry_segment* segments, size_t count,
                              ferry_completion* completion) {
    return call(worker, [=] { return worker->tag_receiver.redeem(ticket, list_of(segments, count), completion); });
}
