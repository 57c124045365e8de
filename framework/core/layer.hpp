#pragma once

#include <functional>

#include <ferry/ferry.h>

#include "core/continuation.hpp"
#include "core/stall_report.hpp"
#include "support/clock.hpp"

namespace ferry::core {

class Endpoint;

using CompletionVisitor = std::function<void(ferry_completion*&)>;

/// How a worker calls the layers above it, in the order in which they were added. Packets reach them by handlers.
class Layer {
public:
    Layer() = default;
    Layer(const Layer&) = delete;
    Layer& operator=(const Layer&) = delete;

    /// Gives a new endpoint the layer's state.
    virtual void add_endpoint(Endpoint&) {}
    /// Ends the layer's operations on a failed endpoint. It may be called again.
    virtual void purge(Endpoint&) {}

    // The departure of a peer.
    /// Makes the layer's operations remotely complete. Returns as a post does, and `next` is its completion.
    virtual ferry_status flush(Endpoint&, Continuation& /*next*/) { return FERRY_DONE; }
    /// The failed endpoint no longer stands for its peer, so what is posted from now on is not its concern.
    virtual void retire(Endpoint&) noexcept {}
    /// Drops the messages from it that the program has not taken.
    virtual void discard(Endpoint&) {}
    /// It is about to be destroyed.
    virtual void forget(Endpoint&) noexcept {}

    /// Runs once after Worker::poll_later(). Returns how many things happened.
    virtual int poll() noexcept { return 0; }
    /// Runs every few milliseconds while the worker is polled, and during a sleep if needs_check().
    virtual void check(support::Duration /*now*/) {}
    [[nodiscard]] virtual bool needs_check() const { return false; }

    /// Whether an operation with that peer still needs this worker's progress.
    [[nodiscard]] virtual bool is_busy_with(const Endpoint&) const { return false; }
    /// Adds what the layer has pending with that peer, or for null with no peer in particular.
    virtual void report(const Endpoint*, PendingReport&) {}
    /// Visits each pointer to a completion of the user's that the layer holds.
    virtual void for_each_completion(const CompletionVisitor&) {}

    // The end of a worker, in order.
    /// Stops accepting messages.
    virtual void close() {}
    /// Completes what the purge of a busy endpoint has left running.
    virtual void abandon(Endpoint&) {}
    /// Becomes ready for the worker's next owner.
    virtual void reset() {}

protected:
    ~Layer() = default;
};

/// What a layer keeps for one endpoint. A derived type names its `slot` in Endpoint::states.
struct LayerState {
    LayerState() = default;
    LayerState(const LayerState&) = delete;
    LayerState& operator=(const LayerState&) = delete;
    virtual ~LayerState() = default;
};

}  // namespace ferry::core
