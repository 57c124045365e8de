#pragma once

#include <algorithm>
#include <list>
#include <optional>

#include "core/counters.hpp"
#include "core/header.hpp"
#include "core/scheduler.hpp"
#include "support/blocks.hpp"
#include "support/error.hpp"
#include "support/list.hpp"
#include "wireup/directory.hpp"

namespace ferry::base {

using kit::Bytes;

class Worker;
struct Transfer;

/// A step of ferry's own that waits for something. A module's token is one of these.
struct Continuation {
    /// With an error, the thread's last error explains it.
    void (*resume)(Continuation& self, ferry_status status) noexcept;
};

/// Takes the place of one that no longer wants to hear.
inline Continuation nobody{[](Continuation&, ferry_status) noexcept {}};

/// One module's way to one worker.
struct Lane {
    enum class State : std::uint8_t { ready, connecting, late, lost };

    [[nodiscard]] const EndpointConfig& config() const { return *contact->config; }
    [[nodiscard]] const Tuning& tuning() const { return contact->module->tuning; }

    void* btl_endpoint = nullptr;
    const ferry_btl_operations* operations = nullptr;
    Counters* counters = nullptr;
    std::uint32_t key_offset = 0;
    const Attachment* contact = nullptr;
    State state = State::ready;
    bool is_rail = false;  // of the route, so that it may take the main lane's place
};

/// The way that an endpoint's packets take: the main lane's own calls, or those that add a checksum.
struct Wire {
    void* btl_endpoint = nullptr;
    decltype(ferry_btl_operations::send) send = nullptr;
    decltype(ferry_btl_operations::reserve) reserve = nullptr;
    decltype(ferry_btl_operations::commit) commit = nullptr;
};

/// Who waits for a request. With neither waiter, it has been cancelled or nobody asked.
struct RequestSlot {
    ferry_completion* completion = nullptr;
    Continuation* continuation = nullptr;
    std::span<std::byte> answer{};  // where a service's answer lands
    bool open = true;
    bool for_service = false;
    bool replied = false;  // the reply has arrived, and waits for its handler
};

/// A message, or the rest of one, that waits for room. With `marker`, it is only a place in the queue.
struct PendingSend {
    Header tag;
    Bytes rest;
    std::uint64_t size_to_announce = 0;  // of a streamed message, until its first piece has left
    support::Block copy{};
    ferry_completion* lender = nullptr;
    Continuation* marker = nullptr;
};

/// A message that has arrived before its handler was set, or behind one that has.
struct EarlyMessage {
    Header tag;
    std::vector<std::byte> data;
};

/// All that a worker keeps about one other worker.
struct Endpoint {
    /// Whether a message may go to the module now.
    [[nodiscard]] bool clear() const { return send_below != 0; }

    /// What a message gets while the endpoint is not clear.
    ferry_status not_clear() {
        refused_while_reserved = refused_while_reserved || reserved;
        return failure ? refuse() : FERRY_RETRY;
    }
    void update_clearance() {
        send_below =
            failure || connecting || reserved || !backlog.empty() ? 0 : lane.config().capabilities.eager_limit + 1;
    }

    [[gnu::always_inline]] ferry_status send(Header tag, Bytes data) {
        const ferry_status status = wire.send(wire.btl_endpoint, tag.bits(), data.data(), data.size());
        if (status == FERRY_DONE) [[likely]] {
            ++packets_sent;
            return FERRY_DONE;
        }
        return status < 0 ? name_peer(status) : status;
    }
    [[gnu::always_inline]] ferry_status reserve(std::size_t size, void*& buffer) const {
        const ferry_status status = wire.reserve(wire.btl_endpoint, size, &buffer);
        return status < 0 ? name_peer(status) : status;
    }
    void commit(Header tag, std::size_t size) {
        wire.commit(wire.btl_endpoint, tag.bits(), size);
        ++packets_sent;
    }

    /// Adds to a module's error what the module cannot know.
    [[nodiscard, gnu::cold]] ferry_status name_peer(ferry_status status) const noexcept;

    /// The error that a failed endpoint gives to everything.
    [[nodiscard]] ferry_status refuse() const {
        support::set_last_error(failure ? failure->what() : "");
        return failure ? failure->status() : FERRY_DONE;
    }

    std::uint64_t send_below = 0;
    ferry_peer peer{};
    std::uint64_t owner = 0;  // the id of the peer's context
    Wire wire;                // from the end of connecting
    std::uint64_t packets_sent = 0;
    std::uint64_t packets_received = 0;
    const Shortcuts* shortcuts = nullptr;
    Lane lane;
    Worker* worker = nullptr;
    void* channel = nullptr;      // what the layer above keeps about the peer
    Endpoint* sibling = nullptr;  // to another worker of the same rank
    bool connecting = false;      // messages wait in the backlog, and the main lane is not yet settled
    bool reserved = false;
    bool refused_while_reserved = false;
    bool unsettled = false;  // a put or atomic has completed that may not be remotely complete

    std::vector<RequestSlot> slots;  // by credit
    std::vector<std::uint16_t> free_credits;
    // The user's, and the services'. Apart, because a Long reply may need an emulated put while all the user's are
    // spent.
    std::array<std::uint32_t, 2> credits_spent{};
    std::list<PendingSend> backlog;
    support::List<Transfer> transfers;    // the oldest first
    std::array<std::uint32_t, 2> legs{};  // of staged transfers: our own, and those that serve the peer
    bool staging_explained = false;

    // The streamed message that is arriving.
    support::Block assembly;
    std::span<std::byte> assembly_rest;

    std::list<EarlyMessage> early;  // the oldest first
    std::size_t early_bytes = 0;
    bool paused = false;  // its modules deliver nothing, because too many early messages wait

    const Route* route = nullptr;
    std::list<Lane> other_lanes;
    std::vector<const Lane*> stripes;     // those that share large transfers with the main one
    std::byte* checked_packet = nullptr;  // the latest reservation of a wire that adds checksums
    std::string lost_attempts;
    std::optional<Error> error_for_flush;  // of an operation that had no completion
    std::optional<Error> failure;
    bool failure_raised = false;
    bool raise_due = false;  // the error handler has yet to hear of the failure
    bool heard_out = false;  // its module has delivered the peer's last message
    bool ended = false;      // it has failed, and the peer's last message has been handled
    bool finished = false;   // the peer closed in good order
};

}  // namespace ferry::base
