// An endpoint's connection setup, messages and failure. endpoint_rma.cpp has the one-sided operations, and
// endpoint_batch.cpp the coalescing of messages.
#include <algorithm>

#include <ferry/kit/devices.hpp>

#include "port.hpp"

namespace ferry::ofi {
namespace {

using namespace std::chrono_literals;
using Type = Request::Type;

constexpr std::string_view broken_off = "it has aborted the connection";
// The provider refuses a connect request until it has connected, and each attempt at a dead address may open a socket.
constexpr kit::Handshake::Backoff connect_backoff{
    .shortest = {}, .longest = Clock::duration::max(), .divisor = 8, .starts_after = 100ms};
constexpr Clock::duration socket_check_interval = 200ms;

std::uint16_t ahead(std::uint16_t count, std::uint16_t of) { return static_cast<std::uint16_t>(count - of); }

template <class Body>
Body read(kit::Bytes bytes) {
    if (bytes.size() != sizeof(Body)) {
        throw Error{FERRY_ERR_PROTOCOL, "a packet has the wrong length"};
    }
    Body body{};
    std::memcpy(&body, bytes.data(), sizeof body);
    return body;
}

}  // namespace

Endpoint::Endpoint(Port& port, std::uint32_t number, const Identity& peer, const std::string& name)
    : port_{port},
      number_{number},
      peer_{peer},
      peer_name_{name},
      keep_alive_{port.shared.peer_timeout, port.clock.now()},
      handshake_{connect_backoff, port.clock.last()} {
    watch_process();
    peer_address_ = port.rdm.add_peer(name);
}

Endpoint::~Endpoint() {
    drop_grants();
    port_.forget_process(process_.get());
}

void Endpoint::watch_process() {
    const Identity& own = port_.shared.own.identity;
    if (own.node == peer_.node) {
        process_ = kit::watch_process(own.process, peer_.process);
    }
    if (process_) {
        port_.watch_process(process_.get(), *this);
    }
}

// ---- Connecting ----

void Endpoint::connect(void* link) {
    link_ = link;
    if (state_ == State::unknown) {
        send_connect_request();
    }
    connect_was_posted_ = !peer_number_;
    reported_reached_ = !connect_was_posted_;
    if (state_ == State::ended) {
        reported_failure_ = false;
        schedule_report();
    }
}

void Endpoint::send_connect_request() {
    const Remote& own = port_.shared.own;
    Remote self{own.identity, {own.names.at(port_.worker)}};
    self.identity.worker = static_cast<std::uint16_t>(port_.worker);
    const std::vector<std::byte> introduction = kit::introduce(port_.upcalls, link_);
    const std::string body =
        self.encode().append(reinterpret_cast<const char*>(introduction.data()), introduction.size());
    state_ = State::connecting;
    send_control(Kind::connect_request, std::as_bytes(std::span{body}));
}

std::strong_ordering Endpoint::compare_request(std::uint32_t peer_number) const {
    if (peer_number_) {
        return peer_number <=> *peer_number_;
    }
    return state_ == State::ended ? std::strong_ordering::greater : std::strong_ordering::equal;
}

void Endpoint::supersede() {
    set_failed("it has closed the connection, and opened a new one");
    reset_connection();
}

void Endpoint::find_accepted_socket(std::uint64_t port) {
    connection_.find_accepted(port_.shared.own.names.at(port_.worker), peer_name_, static_cast<std::uint16_t>(port));
}

void Endpoint::on_connect_request(const Header& header, const Identity& peer, kit::Bytes introduction) {
    find_accepted_socket(peer.tcp_port);
    if (link_ == nullptr) {
        peer_introduction_.assign(introduction.begin(), introduction.end());
    }
    open(header.tag);
    send_control(state_ == State::open ? Kind::pong : Kind::abort, std::as_bytes(std::span{reason_}));
}

void Endpoint::open(std::uint32_t peer_number) {
    peer_number_ = peer_number;
    if (state_ < State::open) {
        state_ = State::open;
        keep_alive_.reset(port_.clock.last());
        connection_.forget_closed();
        if (link_ != nullptr) {
            schedule_report();
        }
        // After an earlier connection, the provider may have had a socket before the connect request.
        if (const std::uint64_t port =
                port_.shared.domain.device().quirks.runs_on_tcp ? connection_.find_made(peer_name_) : 0;
            port != 0 && port != told_port_) {
            send_control(Kind::socket_port, kit::bytes_of(port));
        }
    }
}

// Deferred until the first message, so that ferry keeps no state for a peer that only does RMA or probes a rail.
bool Endpoint::accept_peer() {
    void* link = nullptr;
    const std::vector<std::byte> introduction = std::move(peer_introduction_);
    ferry_status status = FERRY_DONE;
    port_.accepting = this;
    port_.call_up([&] {
        status =
            port_.upcalls.accept(port_.upcalls.port, introduction.data(), introduction.size(), peer_.worker, &link);
    });
    port_.accepting = nullptr;
    if (link != nullptr && port_.try_to_link(*this, link)) {
        link_ = link;
        return true;
    }
    abort(status == FERRY_ERR_CANCELLED || link != nullptr
              ? "its connection has ended"
              : "it has refused the connection; its own log gives the reason");
    reorder_queue_.clear();
    delivered_ = received_;
    return false;
}

// ---- Sending ----

// A failure is returned only after the upcall has reported it, since the upcall gives the better error text.
ferry_status Endpoint::status_when_not_open() const {
    return reported_failure_ ? explain(FERRY_ERR_PEER_FAILED) : FERRY_RETRY;
}

ferry_status Endpoint::room_for_message() {
    if (state_ != State::open) [[unlikely]] {
        return status_when_not_open();
    }
    if (ahead(sent_, peer_delivered_) >= peer_.window || !pending_.empty() ||
        (reserved_ == nullptr && !port_.has_requests())) [[unlikely]] {
        return port_.refuse_for_now();
    }
    if (reserved_ == nullptr) [[likely]] {
        reserved_ = &port_.rdm.take(*this, Type::packet);
    }
    return FERRY_DONE;
}

ferry_status Endpoint::sendv(std::uint32_t tag, kit::Bytes header, kit::Bytes data) {
    const std::scoped_lock lock{port_.mutex};
    const ferry_status status = room_for_message();
    if (status != FERRY_DONE) [[unlikely]] {
        return status;
    }
    if (is_in_burst(header.size() + data.size())) {
        add_to_batch(tag, header, data);
    } else {
        std::byte* const body = reserved_->buffer + sizeof(Header);
        kit::copy(body, header.data(), header.size());
        kit::copy(body + header.size(), data.data(), data.size());
        send_packet(*std::exchange(reserved_, nullptr), Kind::message, tag, header.size() + data.size());
    }
    last_send_ = burst_length_ != 0 && !is_batching_ ? Clock::now() : last_send_;
    return status;
}

ferry_status Endpoint::reserve(std::size_t, void*& buffer) {
    const std::scoped_lock lock{port_.mutex};
    const ferry_status status = room_for_message();
    if (status == FERRY_DONE) {
        buffer = reserved_->buffer + sizeof(Header);
    }
    return status;
}

void Endpoint::commit(std::uint32_t tag, std::size_t size) noexcept {
    const std::scoped_lock lock{port_.mutex};
    if (state_ == State::open) {
        attempt([&] { send_packet(*std::exchange(reserved_, nullptr), Kind::message, tag, size); });
    } else {
        ++sent_;  // the message is lost; counting it makes a later drain fail
    }
}

std::size_t Endpoint::room() noexcept {
    const std::scoped_lock lock{port_.mutex};
    // One packet of the window is left for the message's header.
    const std::size_t used = ahead(sent_, peer_delivered_) + 1U;
    return port_.shared.domain.device().quirks.runs_on_tcp && state_ == State::open && pending_.empty() &&
                   used < peer_.window
               ? (peer_.window - used) * (max_send_size() / 2)
               : 0;
}

void Endpoint::send_packet(Request& request, Kind kind, std::uint32_t tag, std::size_t size) {
    send_batch();
    const std::uint16_t sequence = sent_;
    if (kind == Kind::message) [[likely]] {
        ++sent_;
        port_.note_traffic();
    }
    // The batch may have failed the endpoint, which then takes back all its requests.
    if (request.owner == this) [[likely]] {
        post_packet(request, kind, tag, size, sequence);
    }
}

void Endpoint::post_packet(Request& request, Kind kind, std::uint32_t tag, std::size_t size, std::uint16_t sequence) {
    const auto padding = static_cast<std::uint8_t>(-size % 8);
    const Header header{peer_.context, peer_number_.value_or(0), tag, sequence, received_, delivered_, kind, padding};
    std::memcpy(request.buffer, &header, sizeof header);
    request.size = sizeof header + size + padding;
    acked_delivered_ = delivered_;
    submit(request);
}

void Endpoint::send_control(Kind kind, kit::Bytes body) {
    if (!sent_shutdown_) {
        sent_shutdown_ = kind == Kind::shutdown;
        Request& request = port_.rdm.take(*this, Type::packet);
        std::ranges::copy(body, request.buffer + sizeof(Header));
        connect_request_ = kind == Kind::connect_request && port_.shared.domain.device().quirks.runs_on_tcp
                               ? &request
                               : connect_request_;
        send_packet(request, kind, number_, body.size());
    }
}

void Endpoint::ping() {
    pinging_ = true;
    send_control(Kind::ping);
}

void Endpoint::submit(Request& request) {
    if (!pending_.empty() || !try_post(request)) [[unlikely]] {
        if (pending_.empty()) {
            port_.retry_later(*this);
        }
        pending_.push_back(&request);
    }
}

ssize_t Endpoint::post(Request& request) {
    if (&request == connect_request_) [[unlikely]] {
        ssize_t result = 0;
        connection_.while_connecting(peer_name_, [&](std::uint64_t port) {
            told_port_ = port;
            std::memcpy(request.buffer + sizeof(Header) + offsetof(Identity, tcp_port), &port, sizeof port);
            result = port_.rdm.post(request, peer_address_);
        });
        connect_request_ = result == -FI_EAGAIN ? connect_request_ : nullptr;
        return result;
    }
    // Hold RMA back once the socket is lost: the provider would reconnect, and access memory that the peer has
    // reclaimed after declaring us failed.
    const bool cut_off = request.type != Type::packet && connection_.is_lost();
    return cut_off ? -FI_EAGAIN : port_.rdm.post(request, peer_address_);
}

bool Endpoint::try_post(Request& request) {
    const ssize_t result = post(request);
    if (result == 0) [[likely]] {
        packets_posted_ += request.posted && request.type == Type::packet ? 1 : 0;
    } else if (result != -FI_EAGAIN) {
        packets_posted_ += request.type == Type::packet ? 1 : 0;
        on_completion(request, static_cast<int>(-result));
    }
    return result != -FI_EAGAIN;
}

void Endpoint::retry() {
    if (state_ == State::connecting && !handshake_.send_due(port_.clock.now())) {
        port_.retry_later(*this);
        return;
    }
    while (!pending_.empty()) {
        Request& request = *pending_.front();
        pending_.erase(pending_.begin());
        if (!try_post(request)) {
            pending_.insert(pending_.begin(), &request);
            port_.retry_later(*this);
            return;
        }
    }
    port_.note_room();
}

void Endpoint::on_completion(Request& request, int error) {
    const bool is_access = request.type != Type::packet;
    if (is_access && port_.shared.domain.means_bad_key(error)) {
        finish_access(request, FERRY_ERR_BAD_KEY);
        return;
    }
    if (is_access) {
        keep_alive_.reset(port_.clock.last());
        port_.note_access();
        finish_access(request, error == 0 ? FERRY_DONE : FERRY_ERR_PEER_FAILED);
    } else {
        --packets_posted_;
        port_.rdm.give_back(request);
        port_.note_room();
    }
    if (error != 0) [[unlikely]] {
        set_failed("libfabric cannot reach it at " + peer_.place() + ": " +
                   port_.shared.domain.library().describe(error));
    }
}

ferry_status Endpoint::drain(void* token) {
    const std::scoped_lock lock{port_.mutex};
    if (peer_received_ == sent_) {
        return FERRY_DONE;
    }
    if (state_ != State::open) {
        return status_when_not_open();
    }
    if (!pinging_) {
        ping();
    }
    if (state_ != State::open) {
        return status_when_not_open();
    }
    drains_.push_back({token, sent_});
    return FERRY_POSTED;
}

// ---- Receiving ----

void Endpoint::receive(const Header& header, kit::Bytes body) {
    on_acks(header);
    if (header.kind == Kind::message) [[likely]] {
        on_message(header, body);
    } else if (header.kind == Kind::batch) {
        on_batch(header, body);
    } else {
        on_control(header, body);
    }
}

// Applies a packet's acknowledgements. A reordered packet has old counts, which fall outside the window and are
// ignored.
void Endpoint::on_acks(const Header& header) {
    // While messages are unacknowledged, only a new acknowledgement counts as a sign of life.
    if ((header.received != peer_received_ || peer_received_ == sent_) && state_ != State::ended) [[likely]] {
        keep_alive_.reset(port_.clock.last());
    }
    if (ahead(header.received, peer_received_) <= ahead(sent_, peer_received_)) [[likely]] {
        peer_received_ = header.received;
    }
    if (header.delivered != peer_delivered_ &&
        ahead(header.delivered, peer_delivered_) <= ahead(sent_, peer_delivered_)) {
        peer_delivered_ = header.delivered;
        port_.note_room();
    }
    if (!drains_.empty()) [[unlikely]] {
        std::erase_if(drains_, [&](const Drain& drain) {
            const bool done = ahead(sent_, peer_received_) <= ahead(sent_, drain.count);
            if (done) {
                port_.complete(drain.token, FERRY_DONE, *this);
            }
            return done;
        });
    }
}

void Endpoint::on_message(const Header& header, kit::Bytes body) {
    port_.note_traffic();
    const std::size_t place = ahead(header.sent, delivered_);
    if (place == 0 && state_ == State::open && reorder_queue_.empty() && link_ != nullptr && reported_reached_ &&
        !paused_ && port_.may_call_up() && reinterpret_cast<std::uintptr_t>(body.data()) % 8 == 0) [[likely]] {
        ++received_;
        deliver(header.tag, body);
        return;
    }
    if (state_ == State::ended) {
        return;
    }
    if (place >= port_.shared.own.identity.window || (place < reorder_queue_.size() && reorder_queue_[place])) {
        throw Error{FERRY_ERR_PROTOCOL, "a message is a duplicate, or lies beyond the receive window"};
    }
    reorder_queue_.resize(std::max(reorder_queue_.size(), place + 1));
    reorder_queue_[place] = BufferedMessage{header.tag, {body.begin(), body.end()}};
    while (ahead(received_, delivered_) < reorder_queue_.size() && reorder_queue_[ahead(received_, delivered_)]) {
        ++received_;
    }
    schedule_report();
}

void Endpoint::deliver(std::uint32_t tag, kit::Bytes data) {
    ++delivered_;
    port_.count_event();
    port_.call_up([&, link = link_] { kit::deliver(port_.upcalls, link, tag, data.data(), data.size()); });
    if (2U * ahead(delivered_, acked_delivered_) >= port_.shared.own.identity.window && state_ == State::open)
        [[unlikely]] {
        send_control(Kind::credit);
    }
}

void Endpoint::on_control(const Header& header, kit::Bytes body) {
    open(header.tag);
    if (header.kind == Kind::shutdown && sent_shutdown_) {
        // Keep the pending queue: it may hold our shutdown packet, which the peer is waiting for.
        state_ = State::ended;
        finished_ = true;
        drop_grants();
    } else if (header.kind == Kind::shutdown) {
        set_failed("it has destroyed its context", true);
        send_control(Kind::shutdown);
    } else if (header.kind == Kind::abort) {
        set_failed({reinterpret_cast<const char*>(body.data()), body.size()});
    } else if (state_ != State::open) {
        // The peer has missed our abort, and would wait forever.
        if (header.kind == Kind::ping && !finished_ && pending_.empty()) {
            send_control(Kind::abort, std::as_bytes(std::span{broken_off}));
        }
    } else if (header.kind == Kind::ping) {
        send_control(Kind::pong);
    } else if (header.kind == Kind::pong) {
        pinging_ = false;
        if (!drains_.empty()) {
            ping();
        }
    } else if (header.kind == Kind::socket_port) {
        find_accepted_socket(read<std::uint64_t>(body));
    } else if (header.kind == Kind::access_notice) {
        port_.note_access();
    } else if (header.kind == Kind::key_query) {
        on_key_query(read<RegionId>(body));
    } else if (header.kind == Kind::release) {
        on_release(read<RegionId>(body));
    } else if (header.kind == Kind::recall) {
        on_recall(read<RegionId>(body));
    } else if (header.kind == Kind::key_reply) {
        on_key_reply(read<RegionInfo>(body));
    }
}

void Endpoint::schedule_report() {
    if (!reporting_) {
        port_.report_later(*this);
        reporting_ = true;
    }
}

void Endpoint::report() {
    reporting_ = false;
    if (!reported_reached_ && !reported_failure_) {
        reported_reached_ = state_ != State::connecting;
        const bool lost = state_ == State::ended && !peer_number_;
        reported_failure_ = lost;
        const ferry_status status = lost                ? explain(FERRY_ERR_PEER_FAILED)
                                    : reported_reached_ ? FERRY_DONE
                                                        : FERRY_RETRY;
        port_.call_up([&] { port_.upcalls.reached(link_, this, status); });
    }
    while (reported_reached_ && !reported_failure_ && received_ != delivered_ && (!paused_ || state_ == State::ended) &&
           (link_ != nullptr || accept_peer())) {
        const BufferedMessage next = std::move(reorder_queue_.front().value());
        reorder_queue_.pop_front();
        deliver(next.tag, next.data);
    }
    // If the endpoint failed during this call, its completions must be reported first, in the next round.
    if (state_ == State::ended && !reporting_ && !reset_pending_ && accesses_ == 0 && link_ != nullptr &&
        !std::exchange(reported_failure_, true)) {
        port_.call_up([&, finished = finished_] { port_.upcalls.failed(link_, finished ? 1 : 0, reason_.c_str()); });
    }
}

void Endpoint::pause(bool paused) {
    const std::scoped_lock lock{port_.mutex};
    if (std::exchange(paused_, paused) && !paused) {
        schedule_report();
    }
}

// ---- Timers, failure and shutdown ----

void Endpoint::tick(Clock::duration now) {
    const Clock::duration timeout = port_.shared.peer_timeout;
    if (state_ == State::connecting && keep_alive_.expired(now)) {
        set_failed("nothing at " + peer_.place() + " has answered as that rank within " +
                   kit::describe_timeout(timeout));
    } else if (state_ == State::connecting && handshake_.turned_late(now)) {
        schedule_report();
    }
    if (state_ == State::ended && keep_alive_.expired(now) && (!pending_.empty() || accesses_ != 0)) {
        purge_requests(true);  // unsendable control packets, and accesses that never complete
    }
    check_socket(keep_alive_.silence(now));
    if (state_ != State::open) {
        return;
    }
    // A pidfd reports a neighbour's exit, and its socket or a ping reveals an abort, so its silence is no failure.
    const bool is_watched = process_ && port_.shared.own.identity.shares_network_with(peer_) &&
                            (connection_.is_known() || !port_.shared.domain.device().quirks.runs_on_tcp);
    if (keep_alive_.expired(now, is_watched)) {
        abort(("there was no response from " + peer_.place() + " for " + kit::describe_timeout(timeout)).c_str());
    } else if (pending_.empty() && keep_alive_.ping_due(now)) {
        ping();
    }
    release_idle_holds();
}

// Fails only at the second check that finds the socket lost, so that the peer's last packets or exit are seen first.
void Endpoint::check_socket(Clock::duration silence) {
    socket_checked_at_ = std::min(socket_checked_at_, silence);
    if (state_ == State::open && silence >= socket_checked_at_ + socket_check_interval) {
        socket_checked_at_ = silence;
        if (std::exchange(seen_lost_, connection_.is_lost())) {
            set_failed("the connection to " + peer_.place() + " was lost");
        }
    }
}

void Endpoint::on_process_exit() {
    port_.forget_process(process_.get());
    process_ = {};
    process_ended_ = true;
    set_failed("its process has ended");
    if (!reset_pending_) {
        purge_requests(true);
    }
}

void Endpoint::reset_connection() {
    if (!reset_pending_) {
        return;
    }
    connection_.reset();
    port_.poll_until([&] { return !connection_.is_known() || connection_.is_lost(); });
    reset_pending_ = false;
    drop_grants();
    if (connection_.is_known() || process_ended_) {
        purge_requests(true);
    }
    schedule_failure_report();
}

bool Endpoint::shut_down() {
    if (state_ == State::open) {
        attempt([&] { send_control(Kind::shutdown); });
    }
    // While connecting, wait until the request is late: a peer that is about to reply must find the endpoint open.
    return state_ == State::connecting
               ? handshake_.is_late()
               : state_ != State::open && (!finished_ || (pending_.empty() && packets_posted_ == 0));
}

void Endpoint::disconnect() {
    const std::scoped_lock lock{port_.mutex};
    reported_failure_ = true;
    if (finished_ && accesses_ == 0) {
        return;  // the peer may be waiting for our shutdown packet
    }
    abort("it has closed the connection");
    reset_connection();
    // If no socket could be reset, the provider may still be using the buffers of posted accesses, so wait for them.
    const Clock::time_point deadline = Clock::now() + port_.shared.peer_timeout;
    for (pollfd ended{process_.get(), POLLIN, 0};
         accesses_ != 0 && Clock::now() < deadline && poll(&ended, 1, 1) == 0;) {
        port_.poll_until([&] { return accesses_ == 0; });
    }
    purge_requests(true);
}

void Endpoint::release() {
    abort("it has closed the connection");
    link_ = nullptr;
    released_ = reported_failure_ = true;
    reorder_queue_.clear();
    delivered_ = received_;
}

bool Endpoint::try_to_close(Clock::duration now) {
    if (is_live() || link_ != nullptr || received_ != delivered_ || reporting_ || reset_pending_ || is_batching_) {
        return false;
    }
    const bool is_lost = connection_.is_lost();
    const bool peer_knows =
        is_lost || process_ended_ || (finished_ && keep_alive_.silence(now) >= kit::Handshake::late_after);
    // Without a link, it tells a later connect that the peer has finished.
    const bool is_useless = peer_knows && (released_ || !finished_);
    if (!is_useless && !keep_alive_.expired(now, process_ && !peer_knows)) {
        return false;
    }
    reserved_ = nullptr;
    purge_requests(true);
    // Some providers crash if an address goes while an operation uses it.
    if (is_lost || !has_abandoned_posts_) {
        port_.rdm.remove_peer(peer_name_);
    }
    return true;
}

void Endpoint::abort(const char* reason) noexcept {
    const bool was_open = state_ == State::open;
    kit::guard([&] {
        if (was_open && pending_.empty()) {
            send_control(Kind::abort, std::as_bytes(std::span{broken_off}));
        }
    });
    kit::guard([&] { set_failed(reason); });
}

void Endpoint::set_failed(std::string reason, bool orderly) {
    if (state_ == State::ended) {
        return;
    }
    state_ = State::ended;
    finished_ = orderly;
    reason_ = std::move(reason);
    keep_alive_.reset(port_.clock.last());  // from now on it times the clean-up
    reset_pending_ = !orderly;
    if (reset_pending_) {
        port_.reset_later(*this);
    } else {
        drop_grants();
    }
    purge_requests(false);
    for (const Drain& drain : std::exchange(drains_, {})) {
        port_.complete(drain.token, FERRY_ERR_PEER_FAILED, *this);
    }
    schedule_failure_report();
}

void Endpoint::schedule_failure_report() {
    if (link_ != nullptr || received_ != delivered_) {
        schedule_report();
    }
}

ferry_status Endpoint::explain(ferry_status status) const {
    return status == FERRY_ERR_PEER_FAILED ? kit::fail(status, reason_.c_str()) : status;
}

}  // namespace ferry::ofi
