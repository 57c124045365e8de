#include "am/long_puts.hpp"

#include "am/frame.hpp"

namespace ferry::am {
namespace {

std::span<std::byte> payload_of(const ferry_am& am) {
    return {static_cast<std::byte*>(const_cast<void*>(am.data)), am.size};
}

}  // namespace

ferry_status LongPuts::send(Endpoint& endpoint, const ferry_am& am, support::Block* supplied,
                            ferry_completion* completion) {
    if (supplied == nullptr && completion == nullptr && am.loan == nullptr) {
        return send_copy(endpoint, am);
    }
    const Frame frame{Frame::Shape::rdma_long, am.argument_count};
    alignas(8) std::array<std::byte, Frame::largest> frame_bytes{};
    frame.write(frame_bytes.data(), am);
    const Header header = sender_.header_for(endpoint, Header::Kind{am.kind}, am.handler).framed(frame.bits());
    const bool is_request = header.kind() == Header::request;
    ferry_device* const device = finder_.device_of(payload_of(am));

    Put& put = puts_.take();
    put.resume = finished;
    put.owner = this;
    put.endpoint = &endpoint;
    put.header = header;
    put.size = am.size;
    put.data_path = {};
    // A request takes its slot first, since an emulated put takes slots too.
    if (is_request) {
        sender_.note_sent(endpoint, header, completion);
    }
    const ferry_status status = support::guard([&] {
        return transfers_.put_notify({endpoint,
                                      memory::btl_key_of(*am.key),
                                      {am.offset, payload_of(am).data(), am.size},
                                      device,
                                      put,
                                      put.data_path},
                                     rma::Notice{header, std::span{frame_bytes}.first(frame.size())});
    });
    if (status != FERRY_POSTED) {
        puts_.give_back(put);
        if (status < 0 && is_request) {
            endpoint.withdraw_request(header.slot());
        }
        support::check(status);
        put.count();
        return is_request ? FERRY_POSTED : sender_.note_sent(endpoint, header, nullptr);
    }
    ++state_of(endpoint).long_puts;
    if (supplied != nullptr) {
        put.supplied = std::exchange(*supplied, {});
    } else {
        core::add_pending(put.loan = am.loan);
    }
    if (!is_request) {
        sender_.note_sent(endpoint, header, nullptr);
        core::add_pending(put.completion = completion);
    }
    return FERRY_POSTED;
}

// For a caller who has no completion by which to learn that the source is free.
ferry_status LongPuts::send_copy(Endpoint& endpoint, ferry_am am) {
    support::Block copy = worker_.blocks.take(am.size);
    if (ferry_device* const device = finder_.device_of(payload_of(am))) {
        staging_.copy_now({{copy.bytes.get(), am.size}, nullptr}, {payload_of(am), device});
    } else {
        support::copy(copy.bytes.get(), am.data, am.size);
    }
    am.data = copy.bytes.get();
    const ferry_status status = send(endpoint, am, &copy, nullptr);
    worker_.blocks.give_back(std::move(copy));
    return status;
}

void LongPuts::Put::count() const {
    core::LongCounters& sent = endpoint->lane.counters->longs_sent;
    data_path.device_path == core::DevicePath::none ? sent.rdma.add(size)
                                                    : sent.device.add(data_path.device_path, size);
}

void LongPuts::finished(core::Continuation& self, ferry_status status) noexcept {
    auto& put = static_cast<Put&>(self);
    Endpoint& endpoint = *put.endpoint;
    if (status >= 0) {
        put.count();
    } else if (put.header.kind() == Header::reply) {
        endpoint.answer(put.header, status);
    }
    --state_of(endpoint).long_puts;
    ++endpoint.worker.send_epoch;
    endpoint.worker.blocks.give_back(std::exchange(put.supplied, {}));
    // The record is kept through both callbacks, since the first may forget the second's completion.
    if (put.header.kind() != Header::request) {
        endpoint.complete(std::exchange(put.completion, nullptr), status);
    } else if (status < 0 && endpoint.credits.find(put.header) != nullptr) {
        endpoint.close_request(put.header.slot(), status);
    }
    endpoint.complete(std::exchange(put.loan, nullptr), FERRY_DONE);
    put.owner->puts_.give_back(put);
}

void LongPuts::for_each_completion(const core::CompletionVisitor& visit) {
    for (Put& put : puts_.all()) {
        visit(put.completion);
        visit(put.loan);
    }
}

}  // namespace ferry::am
