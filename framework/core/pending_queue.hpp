// Operations that an endpoint has accepted but cannot issue yet.
//
// The queue has a FIFO list for each resource. So an operation that waits for a credit does not hold up the answer
// that would return the peer's credit. A list is tried only after its resource has been signalled, and only as far as
// its first operation that still cannot go.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <utility>

#include "support/list.hpp"

namespace ferry::core {

/// What an operation waits for, in order of priority. A module's event signals all from message_room to bulk_room.
enum class Resource : std::uint8_t {
    message_room,  // for ordered messages; no other packet is sent while one waits
    request_room,  // a credit, and room for the packet; one list, or requests would shuttle between two
    packet_room,   // for short runs of fragments
    rma_room,      // for the module's puts, gets, atomics and flushes
    bulk_room,     // for long streams of fragments
    staging_buffer,
    device_staging_buffer,  // apart, since the transfer of one may need one on the host
    peer_staging_buffer     // for work that serves the peer, which must not wait behind work that waits for the peer
};

class PendingOperation {
public:
    /// Issues what it can, and gives the resource that it still waits for. It must not run the user's code.
    virtual std::optional<Resource> retry() noexcept = 0;
    /// Runs when the operation has left the queue. It may complete the operation, and reuse its record.
    virtual void dequeued() noexcept = 0;

    support::ListHook<PendingOperation> hook;

protected:
    ~PendingOperation() = default;
};

class PendingQueue {
public:
    [[nodiscard]] bool empty() const { return size_ == 0; }
    /// The oldest that waits for a resource; null if there is none.
    [[nodiscard]] PendingOperation* first(Resource resource) const {
        return lists_[static_cast<std::size_t>(resource)].first();
    }

    void push(Resource resource, PendingOperation& operation) {
        lists_[static_cast<std::size_t>(resource)].push_back(operation);
        ++size_;
    }

    /// Signals the resources from `from` to `to`.
    void wake(Resource from, Resource to) {
        woken_ |= (2U << static_cast<unsigned>(to)) - (1U << static_cast<unsigned>(from));
    }

    /// Retries what has been woken. Returns how many operations have moved on.
    int run() noexcept {
        int events = 0;
        const unsigned woken = std::exchange(woken_, 0);
        for (unsigned index = 0; woken >> index != 0; ++index) {
            while (PendingOperation* const operation = (woken >> index & 1U) != 0 ? lists_[index].first() : nullptr) {
                const std::optional<Resource> awaited = operation->retry();
                if (awaited == static_cast<Resource>(index)) {
                    break;
                }
                lists_[index].remove(*operation);
                --size_;
                ++events;
                awaited ? push(*awaited, *operation) : operation->dequeued();
            }
        }
        return events;
    }

private:
    std::size_t size_ = 0;
    unsigned woken_ = 0;
    std::array<support::List<PendingOperation>, static_cast<std::size_t>(Resource::peer_staging_buffer) + 1> lists_;
};

}  // namespace ferry::core
