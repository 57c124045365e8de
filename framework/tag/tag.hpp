#pragma once

#include "am/framed_sender.hpp"
#include "tag/receiver.hpp"
#include "tag/sender.hpp"

namespace ferry::protocol {

/// The protocols of one worker.
class Protocols final : public base::Layer {
public:
    Protocols(base::Worker& worker, const base::Worker::ContextResources& commons, const bootstrap::Job& job)
        : channels{worker, commons, job}, sender{channels}, receiver{channels}, active{channels} {
        worker.set_layer(*this);
    }

    ferry_status unframe(base::Endpoint& endpoint, base::Header tag, ferry_message& message) override {
        return protocol::unframe(channels.commons.regions, endpoint, tag, message);
    }

    int resume() noexcept override { return sender.stream(); }

    void abort(base::Endpoint& endpoint) override {
        Channel& channel = channels.of(endpoint);
        channels.abort(channel);
        receiver.abort(channel);
        sender.abort(channel);
    }

    [[nodiscard]] bool is_busy_with(const base::Endpoint& endpoint) const override {
        return Channels::find(endpoint) != nullptr && Channels::find(endpoint)->exchanges != 0;
    }

    void list_awaited(const base::Endpoint* endpoint, std::vector<std::string>& awaited) override;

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
