#pragma once

#include <deque>
#include <functional>
#include <map>

#include "core/core.hpp"

namespace ferry::device {

/// One worker's operations that wait for the work on a stream of the program's. Each has an event on that stream, which
/// the worker's polls test, so nothing synchronises with the device.
class StreamOrder final : public core::Layer {
public:
    enum class Kind : std::uint8_t { transfer, receive, watch };
    /// Starts the operation, and returns as a post does.
    using Start = std::function<ferry_status(ferry_completion*)>;

    explicit StreamOrder(core::Worker& worker) : worker_{worker} { worker.add_layer(*this); }

    /// Returns FERRY_POSTED, or throws.
    ferry_status after(void* stream, Kind kind, ferry_completion* completion, Start start);
    /// For ferry_tag_cancel(). Returns how many receives will complete with FERRY_ERR_CANCELLED.
    std::size_t cancel(ferry_completion& completion);
    /// For ferry_forget(): drops its receives and watches, with no callback.
    void withdraw(ferry_completion& completion);

    int poll() noexcept override;
    void report(const core::Endpoint* endpoint, core::PendingReport& pending) override;
    void for_each_completion(const core::CompletionVisitor& visit) override;
    void reset() override;

private:
    struct Waiting {
        kit::DeviceCopy event;
        Kind kind;
        ferry_completion* completion;
        Start start;  // empty once it has been cancelled or withdrawn; its event must still end
    };

    bool try_to_start(std::deque<Waiting>& queue) noexcept;

    core::Worker& worker_;
    std::map<void*, std::deque<Waiting>> by_stream_;  // the oldest first
    std::deque<ferry_completion*> cancelled_;
};

}  // namespace ferry::device
