#include "am/long_puts.hpp"

namespace ferry::protocol {

using base::Endpoint;
using base::Header;

ferry_status LongPuts::send(Endpoint& endpoint, const ferry_am& am, support::Block* supplied,
                            ferry_completion* completion) {
    if (supplied == nullptr && completion == nullptr && am.loan == nullptr) {
        return send_copy(endpoint, am);
    }
    const Frame frame{Frame::Shape::rdma_long, am.argument_count};
    Channel& channel = channels_.of(endpoint);
    Put& put = puts_.take();
    put.resume = landed;
    put.owner = this;
    put.channel = &channel;
    put.frame_size = frame.size();
    put.size = am.size;
    put.device_path = base::DevicePath::none;
    frame.write(put.frame_bytes.data(), am);

    // The tag comes last, since an emulated put takes credits too.
    const auto tag = [&] {
        return worker_.messenger.tag_for(endpoint, Header::Kind{am.kind}, am.handler).framed(frame.bits());
    };
    if (const ferry_status status = support::guard([&] { return start_transfer(put, am); }); status != FERRY_POSTED) {
        puts_.give_back(put);
        support::check(status);
        put.tag = tag();
        support::check(worker_.outbox.send_or_queue(endpoint, put.tag, put.frame()));
        put.count();
        return worker_.messenger.launch(endpoint, put.tag, completion);
    }

    ++channel.longs;
    put.tag = Header{0};
    if (supplied != nullptr) {
        put.supplied = std::exchange(*supplied, {});
    } else {
        base::CompletionDispatcher::begin(put.loan = am.loan);
    }
    if (const ferry_status status = support::guard([&] { put.tag = tag(); }); status < 0) {
        worker_.endpoints.set_failed(endpoint, status);
    }
    if (worker_.messenger.launch(endpoint, put.tag, completion) != FERRY_POSTED) {
        base::CompletionDispatcher::begin(put.completion = completion);
    }
    return FERRY_POSTED;
}

// For a caller who would have no way to learn when the source is free.
ferry_status LongPuts::send_copy(Endpoint& endpoint, ferry_am am) {
    const Bytes source{static_cast<const std::byte*>(am.data), am.size};
    support::Block copy = worker_.outbox.blocks.take(am.size);
    if (ferry_device* const device = worker_.finder.device_of(source)) {
        worker_.copier.download_now(device, copy.bytes.get(), source);
    } else {
        support::copy(copy.bytes.get(), am.data, am.size);
    }
    am.data = copy.bytes.get();
    const ferry_status status = send(endpoint, am, &copy, nullptr);
    worker_.outbox.blocks.give_back(std::move(copy));
    return status;
}

ferry_status LongPuts::start_transfer(Put& put, const ferry_am& am) {
    Endpoint& endpoint = put.channel->endpoint;
    ferry_device* const device = worker_.finder.device_of({static_cast<const std::byte*>(am.data), am.size});
    base::Transfer& transfer =
        worker_.transfers.create(base::Transfer::Kind::put, &endpoint,
                                 {am.offset, static_cast<std::byte*>(const_cast<void*>(am.data)), am.size});
    transfer.key = memory::open_key(*am.key);
    transfer.now.device = device;
    transfer.now.device_report = &put.device_path;
    transfer.now.parent = &put;
    transfer.now.counters = endpoint.lane.counters;
    transfer.now.remote = !endpoint.lane.config().messages_follow_puts();
    return worker_.transfers.start(transfer);
}

void LongPuts::landed(base::Continuation& self, ferry_status status) noexcept {
    auto& put = static_cast<Put&>(self);
    base::Worker& worker = put.owner->worker_;
    Endpoint& endpoint = put.channel->endpoint;
    const Header tag = put.tag;
    if (status >= 0 && !endpoint.failure) {
        worker.outbox.send_control(endpoint, tag, put.frame());
        put.count();
    } else if (tag.kind() == Header::reply) {
        worker.outbox.answer(endpoint, tag, status);
    }
    status = status < 0 ? status : endpoint.refuse();
    --put.channel->longs;
    ++put.owner->channels_.words_sent;
    worker.outbox.blocks.give_back(std::exchange(put.supplied, {}));

    // The record is kept through both callbacks, since the first may forget the second's completion.
    if (tag.kind() != Header::request) {
        worker.completions.finish(std::exchange(put.completion, nullptr), endpoint.peer, status);
    } else if (status < 0 && endpoint.slots[tag.slot()].open) {
        worker.outbox.close_request(endpoint, tag.slot(), status);
    }
    worker.completions.finish(std::exchange(put.loan, nullptr), endpoint.peer, FERRY_DONE);
    put.owner->puts_.give_back(put);
}

void LongPuts::for_each_completion(const std::function<void(ferry_completion*&)>& visit) {
    for (Put& put : puts_.all()) {
        visit(put.completion);
        visit(put.loan);
    }
}

}  // namespace ferry::protocol
