#pragma once

#include <functional>

#include "core/endpoint.hpp"

namespace ferry::base {

/// What a worker needs of the protocols above it.
class Layer {
public:
    /// Takes the frame off a user's message. After an error its handler must not run.
    virtual ferry_status unframe(Endpoint& endpoint, Header tag, ferry_message& message) = 0;
    /// At each poll while the worker's `layer_needs_room` is set. Returns how many things happened.
    virtual int resume() noexcept = 0;
    /// Ends all that is under way on a failed endpoint.
    virtual void abort(Endpoint& endpoint) = 0;
    [[nodiscard]] virtual bool is_busy_with(const Endpoint& endpoint) const = 0;
    /// Describes the oldest of each kind of thing that waits for the endpoint, or with null for anyone.
    virtual void list_awaited(const Endpoint* endpoint, std::vector<std::string>& awaited) = 0;
    virtual void for_each_completion(const std::function<void(ferry_completion*&)>& visit) = 0;

protected:
    ~Layer() = default;
};

}  // namespace ferry::base
