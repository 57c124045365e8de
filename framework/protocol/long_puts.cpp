#include "protocol/long_puts.hpp"

namespace ferry::protocol {

using base::Link;
using base::Tag;

ferry_status LongPuts::send(Link& link, const ferry_am& am, support::Block* supplied, ferry_completion* completion) {
    if (supplied == nullptr && completion == nullptr && am.loan == nullptr) {
        return send_copy(link, am);
    }
    const Frame frame{Frame::Shape::rdma_long, am.argument_count};
    Channel& channel = channels_.of(link);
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
        return worker_.messenger.tag_for(link, Tag::Kind{am.kind}, am.handler).framed(frame.bits());
    };
    if (const ferry_status status = support::guard([&] { return start_transfer(put, am); }); status != FERRY_POSTED) {
        puts_.give_back(put);
        support::check(status);
        put.tag = tag();
        support::check(worker_.outbox.insist(link, put.tag, put.frame()));
        put.count();
        return worker_.messenger.launch(link, put.tag, completion);
    }

    ++channel.longs;
    put.tag = Tag{0};
    if (supplied != nullptr) {
        put.supplied = std::exchange(*supplied, {});
    } else {
        base::Reporter::begin(put.loan = am.loan);
    }
    if (const ferry_status status = support::guard([&] { put.tag = tag(); }); status < 0) {
        worker_.links.condemn(link, status);
    }
    if (worker_.messenger.launch(link, put.tag, completion) != FERRY_POSTED) {
        base::Reporter::begin(put.completion = completion);
    }
    return FERRY_POSTED;
}

// For a caller who would have no way to learn when the source is free.
ferry_status LongPuts::send_copy(Link& link, ferry_am am) {
    const Bytes source{static_cast<const std::byte*>(am.data), am.size};
    support::Block copy = worker_.outbox.blocks.take(am.size);
    if (ferry_device* const device = worker_.finder.device_of(source)) {
        worker_.copier.download_now(device, copy.bytes.get(), source);
    } else {
        support::copy(copy.bytes.get(), am.data, am.size);
    }
    am.data = copy.bytes.get();
    const ferry_status status = send(link, am, &copy, nullptr);
    worker_.outbox.blocks.give_back(std::move(copy));
    return status;
}

ferry_status LongPuts::start_transfer(Put& put, const ferry_am& am) {
    Link& link = put.channel->link;
    ferry_device* const device = worker_.finder.device_of({static_cast<const std::byte*>(am.data), am.size});
    base::Transfer& transfer = worker_.transfers.create(
        base::Transfer::Kind::put, &link, {am.offset, static_cast<std::byte*>(const_cast<void*>(am.data)), am.size});
    transfer.key = memory::open_key(*am.key);
    transfer.now.device = device;
    transfer.now.device_report = &put.device_path;
    transfer.now.parent = &put;
    transfer.now.tallies = link.lane.tallies;
    transfer.now.remote = !link.lane.plan().messages_follow_puts();
    return worker_.transfers.start(transfer);
}

void LongPuts::landed(base::Continuation& self, ferry_status status) noexcept {
    auto& put = static_cast<Put&>(self);
    base::Worker& worker = put.owner->worker_;
    Link& link = put.channel->link;
    const Tag tag = put.tag;
    if (status >= 0 && !link.failure) {
        worker.outbox.tell(link, tag, put.frame());
        put.count();
    } else if (tag.kind() == Tag::reply) {
        worker.outbox.answer(link, tag, status);
    }
    status = status < 0 ? status : link.refuse();
    --put.channel->longs;
    ++put.owner->channels_.words_sent;
    worker.outbox.blocks.give_back(std::exchange(put.supplied, {}));

    // The record is kept through both callbacks, since the first may forget the second's completion.
    if (tag.kind() != Tag::request) {
        worker.reporter.finish(std::exchange(put.completion, nullptr), link.peer, status);
    } else if (status < 0 && link.claims[tag.slot()].open) {
        worker.outbox.close_claim(link, tag.slot(), status);
    }
    worker.reporter.finish(std::exchange(put.loan, nullptr), link.peer, FERRY_DONE);
    put.owner->puts_.give_back(put);
}

void LongPuts::for_each_completion(const std::function<void(ferry_completion*&)>& visit) {
    for (Put& put : puts_.all()) {
        visit(put.completion);
        visit(put.loan);
    }
}

}  // namespace ferry::protocol
