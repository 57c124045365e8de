#pragma once

#include "core/endpoint.hpp"

namespace ferry::core {

/// An ordered message in an endpoint's pending queue. With `next`, it is no message but only a place in that order.
///
/// Their number is bounded, since try_send() refuses while one is queued. There is at most the rest of one fragmented
/// message, an answer for each of the peer's credits, and a control message for each operation under way. While the
/// endpoint connects, there may be as many short messages as it has credits.
class PendingSend final : public PendingOperation {
public:
    /// Sends what the module has room for; FERRY_DONE if that was all.
    ferry_status send();
    std::optional<Resource> retry() noexcept override;
    void dequeued() noexcept override;

    Endpoint* endpoint = nullptr;
    Header header{0};
    std::uint64_t size = 0;  // of the whole message
    Bytes rest;              // in `copy`, or borrowed
    support::Block copy;
    ferry_completion* on_release = nullptr;
    Continuation* next = nullptr;
    support::ListHook<PendingSend> hook;  // for its pool
};

}  // namespace ferry::core
