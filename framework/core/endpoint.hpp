#pragma once

#include <list>
#include <memory>

#include "core/completion_dispatcher.hpp"
#include "core/credits.hpp"
#include "core/lane.hpp"
#include "core/layer.hpp"
#include "core/packet.hpp"
#include "core/pending_queue.hpp"
#include "core/scheduler.hpp"
#include "support/blocks.hpp"

namespace ferry::core {

class Worker;

/// One worker's connection to another. It is made at first contact, and outlasts its failure until Departures frees it.
/// endpoint.cpp has connecting and failure, and endpoint_send.cpp the sends that do not go at once.
class Endpoint {
public:
    Endpoint(Worker& its_worker, std::shared_ptr<wireup::Process> its_process, std::uint32_t peer_worker,
             ferry_btl_connection connection);
    Endpoint(const Endpoint&) = delete;
    Endpoint& operator=(const Endpoint&) = delete;
    ~Endpoint() = default;

    template <class State>
    [[nodiscard]] State& state() const {
        return static_cast<State&>(*std::get<State::slot>(states));
    }

    // ---- Messages: ordered, and cut into fragments if need be ----

    /// Whether a packet may go to the module now.
    [[nodiscard]] bool can_send() const { return send_below_ != 0; }
    /// Whether a message of this size may go now, in one packet.
    [[nodiscard]] bool can_send(std::size_t size) const { return size < send_below_; }
    /// Whether try_send() may accept a message. While the endpoint connects, it queues a few.
    [[nodiscard]] bool accepts(std::size_t size) const { return can_send() || may_queue_while_connecting(size); }
    /// Throws if the endpoint has failed, or a message to it is reserved.
    Endpoint& usable() {
        if (!can_send() && (failure_ || reserved_)) [[unlikely]] {
            throw_unusable();
        }
        return *this;
    }

    /// Copies the data, or returns FERRY_RETRY.
    ferry_status try_send(Header header, Bytes data) {
        return can_send(data.size()) ? send_packet(header, data) : try_send_slowly(header, data);
    }

    /// Never returns FERRY_RETRY. Given a `on_release`, it may borrow the data and return FERRY_POSTED.
    ferry_status send_or_queue(Header header, Bytes data, ferry_completion* on_release = nullptr) {
        const ferry_status status = can_send(data.size()) ? send_packet(header, data) : FERRY_RETRY;
        return status != FERRY_RETRY ? status : queue_message(header, data, on_release, false);
    }

    /// For a message that the peer waits for. If it cannot be sent or queued, the endpoint fails, so the peer learns.
    [[gnu::always_inline]] void send_control(Header header, Bytes data) noexcept {
        if (!can_send(data.size()) || send_packet(header, data) != FERRY_DONE) [[unlikely]] {
            send_control_slowly(header, data);
        }
    }

    /// Counts a message of the user's that has been accepted.
    void count_message(std::size_t size) const {
        lane.counters->sent.add(size > lane.capabilities().eager_limit, size);
    }

    [[nodiscard]] std::size_t queued_messages() const { return queued_messages_; }
    /// FERRY_DONE if no message is queued. Otherwise FERRY_POSTED, and `next` resumes when those have left.
    ferry_status after_queued_messages(Continuation& next);

    // ---- Packets: straight to the module, for a caller who has checked can_send() ----

    [[gnu::always_inline]] ferry_status send_packet(Header header, Bytes data) {
        return count_packet(functions.send(functions.target, header.bits(), data.data(), data.size()));
    }

    [[gnu::always_inline]] ferry_status send_packet(Header header, Bytes prefix, Bytes data) {
        return count_packet(
            functions.sendv(functions.target, header.bits(), prefix.data(), prefix.size(), data.data(), data.size()));
    }

    [[gnu::always_inline]] ferry_status reserve_packet(std::size_t size, void*& buffer) const {
        const ferry_status status = functions.reserve(functions.target, size, &buffer);
        return status < 0 ? name_peer(status) : status;
    }

    void commit_packet(Header header, std::size_t size) {
        functions.commit(functions.target, header.bits(), size);
        ++packets_sent;
    }

    /// The fragmenter: sends the bytes from `next` to `end` until the module has no room, and advances `next`. Each
    /// packet begins with `prefix`, and fill(offset, span) writes the rest.
    template <class Fill>
    ferry_status send_fragments(Header header, Bytes prefix, std::uint64_t& next, std::uint64_t end,
                                std::uint64_t alignment, Fill fill) {
        const std::uint64_t capacity =
            std::min(lane.capabilities().max_send_size - prefix.size(), lane.module().tuning.fragment_size);
        while (next < end) {
            const std::uint64_t size = next_fragment(end - next, capacity, capacity >= alignment ? alignment : 1);
            void* room = nullptr;
            if (const ferry_status status = reserve_packet(prefix.size() + size, room); status != FERRY_DONE) {
                return status;
            }
            kit::copy_short(room, prefix.data(), prefix.size());
            fill(next, std::span{static_cast<std::byte*>(room) + prefix.size(), size});
            commit_packet(header, prefix.size() + size);
            next += size;
        }
        return FERRY_DONE;
    }

    // ---- Requests ----

    /// Spends a credit: FERRY_POSTED, FERRY_RETRY or an error.
    ferry_status request(std::uint32_t handler, Bytes data, const RequestSlot& slot) {
        const std::optional<Header> header = credits.next_request(handler);
        return header ? open_request(try_send(*header, data), *header, slot) : FERRY_RETRY;
    }

    /// The same for one packet, which build(memory) writes in place.
    template <class Build>
    [[gnu::always_inline]] ferry_status request(std::uint32_t handler, std::size_t size, const RequestSlot& slot,
                                                Build build) {
        if (!can_send()) [[unlikely]] {
            return refuse_send();
        }
        const std::optional<Header> header = credits.next_request(handler);
        void* room = nullptr;
        const ferry_status status = header ? reserve_packet(size, room) : FERRY_RETRY;
        if (status != FERRY_DONE) [[unlikely]] {
            return status;
        }
        build(static_cast<std::byte*>(room));
        commit_packet(*header, size);
        return open_request(status, *header, slot);
    }

    /// Ends a request of the peer's.
    [[gnu::always_inline]] void answer(Header request, ferry_status status, Bytes data = {}) noexcept {
        send_control(request.answered(status), data);
    }

    /// Ends a request of ours, and returns its credit.
    [[gnu::always_inline]] void close_request(std::uint32_t index, ferry_status status) noexcept {
        const RequestSlot& slot = credits.slots()[index];
        credits.release(index);
        wake(Resource::request_room);
        if (slot.continuation != nullptr) {
            slot.continuation->resume(*slot.continuation, status);
        } else {
            complete(slot.completion, status);
        }
    }

    /// Takes back a request that was never sent, with no callback.
    void withdraw_request(std::uint32_t index) noexcept {
        if (ferry_completion* const completion = credits.slots()[index].completion) {
            remove_pending(*completion);
        }
        credits.release(index);
    }

    /// Makes the answers to the open requests of `from` resume `to`, and store no data. Returns their number.
    std::uint32_t abandon_requests(const Continuation& from, Continuation& to) noexcept;

    /// The slot that an answer or a reply is for. Null if the endpoint has failed, and so ended the request itself.
    RequestSlot* slot_for(Header answer) {
        RequestSlot* const slot = credits.find(answer);
        if (slot == nullptr && !failure_) [[unlikely]] {
            throw_malformed("an answer that matches no request");
        }
        return slot;
    }

    // ---- The pending queue ----

    /// For an operation that has just found the resource exhausted.
    void wait_for(Resource resource, PendingOperation& operation) noexcept;
    [[nodiscard]] bool has_pending(Resource resource) const { return pending_.first(resource) != nullptr; }

    /// Signals a resource; the operations that wait for it are retried in the current or next poll.
    void wake(Resource resource) noexcept {
        if (has_pending(resource)) [[unlikely]] {
            wake(resource, resource);
        }
    }

    // ---- Completion and failure ----

    /// Completes an operation with this peer. With an error, the thread's last error explains it.
    void complete(ferry_completion* completion, ferry_status status) const noexcept {
        completions_.complete(completion, peer, status);
    }

    [[nodiscard]] bool is_connecting() const { return connecting_; }
    [[nodiscard]] bool has_failed() const { return failure_.has_value(); }
    /// Whether its purge has begun. From then on, nothing more is expected of the peer.
    [[nodiscard]] bool is_purged() const { return purged_; }
    /// Whether the peer has closed in good order, which counts as a failure too.
    [[nodiscard]] bool peer_finished() const { return peer_finished_; }
    [[nodiscard]] bool is_retired() const { return retired_; }
    [[nodiscard]] bool is_removed() const { return removed_; }
    /// Whether the messages from it that the program has not taken are to be dropped.
    [[nodiscard]] bool is_discarded() const {
        return failure_ && (discarded_ || (!peer_finished_ && additions_at_failure_ != 0 && is_added_again()));
    }

    /// Makes a peer outside the job aware of this connection, unless a packet has done that.
    void say_hello();
    /// Nobody waits for a hello, so a flush need not either.
    [[nodiscard]] bool has_sent_only_hello() const { return said_hello_ && packets_sent <= 1; }

    /// FERRY_DONE, or the failure, with its text as the thread's last error.
    [[nodiscard]] ferry_status status() const { return failure_ ? publish_failure() : FERRY_DONE; }

    /// Fails the endpoint with the error that a call has just returned, and disconnects it.
    void set_failed(ferry_status status) noexcept;

    /// Stops or resumes the delivery of the peer's messages, in the modules that can.
    void pause(bool paused);
    /// While a layer holds messages that it has not delivered, the user is not told of the peer's end.
    void set_undelivered(bool any) noexcept;

    /// The lane to the NIC that is the key's atomic domain; null if there is none from here.
    Lane* atomic_lane(const ferry_btl_key& key);

    const ferry_peer peer;
    const std::uint64_t context_id;  // the peer's, and the owner in its keys
    Worker& worker;
    SendFunctions functions;  // set once it has connected
    std::uint64_t packets_sent = 0;
    std::uint64_t packets_received = 0;
    const wireup::FastPaths* fast_paths;  // all empty unless it is connected
    bool needs_flush = false;             // a put or atomic has completed that may not be remotely complete
    Lane lane;                            // the main one, which carries all messages
    std::array<std::unique_ptr<LayerState>, 3> states;
    RequestCredits credits;
    const wireup::Route* route = nullptr;  // null if the peer was gone at first contact
    std::vector<const Lane*> stripes;      // the lanes that share large transfers with the main one
    const std::shared_ptr<wireup::Process> process;
    /// References that a layer keeps though it is not busy with the endpoint. They keep it from being freed.
    std::size_t holds = 0;
    support::ListHook<Endpoint> hook;  // for Departures

private:
    friend class Departures;
    friend class EndpointTable;
    friend class Worker;
    friend class PendingSend;
    friend struct Checksums;

    ferry_status count_packet(ferry_status status) {
        if (status == FERRY_DONE) [[likely]] {
            ++packets_sent;
            return FERRY_DONE;
        }
        return status < 0 ? name_peer(status) : status;
    }

    ferry_status open_request(ferry_status sent, Header header, const RequestSlot& slot) {
        if (sent != FERRY_DONE) [[unlikely]] {
            return sent;
        }
        credits.spend(header, slot);
        add_pending(slot.completion);
        return FERRY_POSTED;
    }

    void update_send_limit() {
        send_below_ = failure_ || connecting_ || said_goodbye_ || reserved_ || queued_messages_ != 0
                          ? 0
                          : lane.capabilities().eager_limit + 1;
    }

    // endpoint_send.cpp
    [[nodiscard]] bool may_queue_while_connecting(std::size_t size) const;
    [[nodiscard]] bool fits_one_packet(Header header, std::size_t size) const;
    ferry_status refuse_send();
    [[noreturn, gnu::cold]] void throw_unusable() const;
    [[nodiscard, gnu::cold]] ferry_status name_peer(ferry_status status) const noexcept;
    ferry_status try_send_slowly(Header header, Bytes data);
    void send_control_slowly(Header header, Bytes data) noexcept;
    ferry_status queue_message(Header header, Bytes data, ferry_completion* on_release, bool may_refuse);
    void wake(Resource from, Resource to) noexcept;
    void wake_for_room() noexcept { wake(Resource::message_room, Resource::bulk_room); }
    [[nodiscard]] std::ptrdiff_t queued_one_way_messages() const;

    // endpoint.cpp
    void connect(const wireup::Route& its_route);
    Lane open_lane(const wireup::Attachment& attachment);
    Lane& add_lane(const wireup::Attachment& attachment);
    void add_lane_through(const Interface& interface);
    void lane_connected(const void* btl_endpoint, ferry_status status);
    void choose_main_lane();
    [[nodiscard]] bool modules_had_events() const;
    [[nodiscard, gnu::cold]] ferry_status publish_failure() const;
    /// With `raise`, the purge also tells the error handler.
    void set_failed(Error failure, bool raise) noexcept;
    void peer_ended(bool finished, const char* reason) noexcept;
    void disconnect();
    void purge();
    void cancel_requests();
    void link_to(Interface& interface);
    /// Whether all its modules can release it, so that another endpoint can take its place.
    [[nodiscard]] bool is_replaceable() const;
    /// Whether the program has added the peer since the failure, and the peer's context may still exist.
    [[nodiscard]] bool is_added_again() const;

    std::uint64_t send_below_ = 0;  // 0 while no packet may be sent
    Endpoint* next_in_bucket_ = nullptr;
    CompletionDispatcher& completions_;
    Scheduler& scheduler_;
    PendingQueue pending_;
    std::size_t queued_messages_ = 0;

    bool connecting_ = false;  // the main lane is not chosen yet
    bool reserved_ = false;
    bool refused_while_reserved_ = false;
    bool blocked_ = false;  // it is in Scheduler::blocked
    bool paused_ = false;
    bool has_undelivered_ = false;

    support::Block reassembly_;  // of the fragmented message that is arriving
    std::span<std::byte> reassembly_rest_;
    std::byte* checked_packet_ = nullptr;  // the latest reservation, if packets have checksums

    std::list<Lane> other_lanes_;
    std::string lost_lanes_;  // why each could not connect

    std::optional<Error> failure_;
    bool failure_raised_ = false;  // the error handler has been told, or will be, or need not be
    bool raise_due_ = false;
    bool all_received_ = false;  // a module has delivered the peer's last message
    bool peer_finished_ = false;
    bool purged_ = false;
    bool ended_ = false;  // it has been purged, and the peer's last message has been handled
    bool end_announced_ = false;

    ferry_btl_connection connection_;
    std::vector<Interface*> linked_;  // those whose modules know it as a link
    std::list<Endpoint>::iterator place_;
    std::uint64_t additions_at_failure_ = 0;
    bool said_hello_ = false;
    bool is_leaving_ = false;  // a removal in order will say goodbye
    bool said_goodbye_ = false;
    bool heard_goodbye_ = false;
    bool removed_ = false;  // by the program
    bool muted_ = false;    // its packets are dropped
    bool retired_ = false;  // it is no longer in the table
    bool discarded_ = false;
};

/// "rank 3", or "worker 1 of rank 3".
std::string describe(ferry_peer peer);

}  // namespace ferry::core
