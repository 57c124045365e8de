#pragma once

#include "protocol/active_messages.hpp"
#include "protocol/receiver.hpp"
#include "protocol/sender.hpp"

namespace ferry::protocol {

/// The protocols of one worker.
class Protocols final : public base::Layer {
public:
    Protocols(base::Worker& worker, const base::Worker::Commons& commons, const bootstrap::Job& job)
        : channels{worker, commons, job}, sender{channels}, receiver{channels}, active{channels} {
        worker.set_layer(*this);
    }

    ferry_status unframe(base::Link& link, base::Tag tag, ferry_message& message) override {
        return protocol::unframe(channels.commons.regions, link, tag, message);
    }

    int resume() noexcept override { return sender.stream(); }

    void abort(base::Link& link) override {
        Channel& channel = channels.of(link);
        channels.abort(channel);
        receiver.abort(channel);
        sender.abort(channel);
    }

    [[nodiscard]] bool is_busy_with(const base::Link& link) const override {
        return Channels::find(link) != nullptr && Channels::find(link)->exchanges != 0;
    }

    void list_awaited(const base::Link* link, std::vector<std::string>& awaited) override;

    void for_each_completion(const std::function<void(ferry_completion*&)>& visit) override {
        for (Send& send : sender.records()) {
            visit(send.completion);
        }
        for (Receive& receive : receiver.records()) {
            visit(receive.completion);
        }
        active.long_puts.for_each_completion(visit);
    }

    Channels channels;
    Sender sender;
    Receiver receiver;
    ActiveMessages active;
};

}  // namespace ferry::protocol
