// A session's life and its messages. endpoint_access.cpp has the one-sided operations.
#include <algorithm>

#include <ferry/kit/devices.hpp>

#include "port.hpp"

namespace ferry::ofi {
namespace {

using namespace std::chrono_literals;
using Type = Request::Type;

constexpr std::string_view broken_off = "it has broken off the connection";
// The provider refuses a connect request until it has connected, and each attempt at a dead address may open a socket.
constexpr kit::Handshake::Backoff connect_backoff{
    .shortest = {}, .longest = Clock::duration::max(), .divisor = 8, .starts_after = 100ms};
constexpr Clock::duration between_looks = 200ms;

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
      keep_alive_{port.commons.peer_timeout, port.clock.now()},
      handshake_{connect_backoff, port.clock.last()} {
    watch_process();
    peer_address_ = port.channel.add_peer(name);
}

void Endpoint::watch_process() {
    const Identity& own = port_.commons.own.identity;
    if (own.node == peer_.node) {
        process_ = kit::watch_process(own.process, peer_.process);
    }
    if (process_) {
        port_.watch_process(process_.get(), *this);
    }
}

// ---- Beginning ----

void Endpoint::adopt(void* link) {
    link_ = link;
    if (state_ == State::unknown) {
        greet();
    }
    answered_posted_ = !peer_number_;
    told_reached_ = !answered_posted_;
    if (state_ == State::ended) {
        told_end_ = false;
        want_report();
    }
}

void Endpoint::greet() {
    const Remote& own = port_.commons.own;
    Remote self{own.identity, {own.names.at(port_.worker)}};
    self.identity.worker = static_cast<std::uint16_t>(port_.worker);
    const kit::Bytes context = port_.commons.scope.context_address();
    const std::string hello = self.encode().append(reinterpret_cast<const char*>(context.data()), context.size());
    state_ = State::greeting;
    say(Kind::hello, std::as_bytes(std::span{hello}));
}

void Endpoint::greeted(const Header& header, const Identity& peer, kit::Bytes context_address) {
    connection_.find_accepted(port_.commons.own.names.at(port_.worker), peer_name_,
                              static_cast<std::uint16_t>(peer.tcp_port));
    if (link_ == nullptr) {
        introduction_.assign(context_address.begin(), context_address.end());
    }
    open(header.tag);
    say(state_ == State::open ? Kind::pong : Kind::abort, std::as_bytes(std::span{reason_}));
}

void Endpoint::open(std::uint32_t peer_number) {
    peer_number_ = peer_number;
    if (state_ < State::open) {
        state_ = State::open;
        keep_alive_.reset(port_.clock.last());
        connection_.forget_closed();
        if (link_ != nullptr) {
            want_report();
        }
    }
}

// Only with the first message, so that ferry hears nothing of a peer that merely accesses memory or tries a rail.
bool Endpoint::introduce() {
    void* link = nullptr;
    const std::vector<std::byte> address = std::move(introduction_);
    ferry_status status = FERRY_DONE;
    port_.call_up([&] {
        status = port_.upcalls.accept(port_.upcalls.port, address.data(), address.size(), peer_.worker, &link);
    });
    if (status < 0 && status != FERRY_ERR_PEER_FAILED) {
        abort("it has turned this process away, and printed why");
        return false;
    }
    link_ = link;
    return true;
}

// ---- Sending ----

// An end is first told through an upcall, which has the better words for it.
ferry_status Endpoint::refusal() const { return told_end_ ? explain(FERRY_ERR_PEER_FAILED) : FERRY_RETRY; }

ferry_status Endpoint::room_for_message() {
    if (state_ != State::open) [[unlikely]] {
        return refusal();
    }
    if (ahead(sent_, peer_delivered_) >= peer_.window || !stalled_.empty() ||
        (reserved_ == nullptr && !port_.has_requests())) [[unlikely]] {
        return port_.refuse_for_now();
    }
    if (reserved_ == nullptr) [[likely]] {
        reserved_ = &port_.channel.take(*this, Type::packet);
    }
    return FERRY_DONE;
}

ferry_status Endpoint::sendv(std::uint32_t tag, kit::Bytes header, kit::Bytes data) {
    const std::scoped_lock lock{port_.door};
    const ferry_status status = room_for_message();
    if (status == FERRY_DONE) [[likely]] {
        std::byte* const body = reserved_->buffer + sizeof(Header);
        kit::copy(body, header.data(), header.size());
        kit::copy(body + header.size(), data.data(), data.size());
        send_packet(*std::exchange(reserved_, nullptr), Kind::message, tag, header.size() + data.size());
    }
    return status;
}

ferry_status Endpoint::reserve(std::size_t, void*& buffer) {
    const std::scoped_lock lock{port_.door};
    const ferry_status status = room_for_message();
    if (status == FERRY_DONE) {
        buffer = reserved_->buffer + sizeof(Header);
    }
    return status;
}

void Endpoint::commit(std::uint32_t tag, std::size_t size) noexcept {
    const std::scoped_lock lock{port_.door};
    if (state_ == State::open) {
        attempt([&] { send_packet(*std::exchange(reserved_, nullptr), Kind::message, tag, size); });
    } else {
        ++sent_;  // and lost, which a drain must know
    }
}

void Endpoint::send_packet(Request& request, Kind kind, std::uint32_t tag, std::size_t size) {
    const auto padding = static_cast<std::uint8_t>(-size % 8);
    const Header header{peer_.context, peer_number_.value_or(0), tag, sent_, received_, delivered_, kind, padding};
    std::memcpy(request.buffer, &header, sizeof header);
    request.size = sizeof header + size + padding;
    told_delivered_ = delivered_;
    sent_ = static_cast<std::uint16_t>(sent_ + (kind == Kind::message ? 1 : 0));
    submit(request);
}

void Endpoint::say(Kind kind, kit::Bytes body) {
    if (!said_bye_) {
        said_bye_ = kind == Kind::bye;
        Request& request = port_.channel.take(*this, Type::packet);
        std::ranges::copy(body, request.buffer + sizeof(Header));
        hello_ = kind == Kind::hello && port_.commons.domain.device().quirks.runs_on_tcp ? &request : hello_;
        send_packet(request, kind, number_, body.size());
    }
}

void Endpoint::ping() {
    pinging_ = true;
    say(Kind::ping);
}

void Endpoint::submit(Request& request) {
    if (!stalled_.empty() || !try_post(request)) [[unlikely]] {
        if (stalled_.empty()) {
            port_.retry_later(*this);
        }
        stalled_.push_back(&request);
    }
}

ssize_t Endpoint::post(Request& request) {
    if (&request == hello_) [[unlikely]] {
        ssize_t result = 0;
        connection_.while_connecting(peer_name_, [&](std::uint64_t port) {
            std::memcpy(request.buffer + sizeof(Header) + offsetof(Identity, tcp_port), &port, sizeof port);
            result = port_.channel.post(request, peer_address_);
        });
        hello_ = result == -FI_EAGAIN ? hello_ : nullptr;
        return result;
    }
    // The provider would reconnect, and reach memory that a peer which has given us up has taken back.
    const bool cut_off = request.type != Type::packet && connection_.is_lost();
    return cut_off ? -FI_EAGAIN : port_.channel.post(request, peer_address_);
}

bool Endpoint::try_post(Request& request) {
    const ssize_t result = post(request);
    if (result == 0) [[likely]] {
        packets_posted_ += request.posted && request.type == Type::packet ? 1 : 0;
    } else if (result != -FI_EAGAIN) {
        packets_posted_ += request.type == Type::packet ? 1 : 0;
        finished(request, static_cast<int>(-result));
    }
    return result != -FI_EAGAIN;
}

void Endpoint::retry() {
    if (state_ == State::greeting && !handshake_.send_due(port_.clock.now())) {
        port_.retry_later(*this);
        return;
    }
    while (!stalled_.empty()) {
        Request& request = *stalled_.front();
        stalled_.erase(stalled_.begin());
        if (!try_post(request)) {
            stalled_.insert(stalled_.begin(), &request);
            port_.retry_later(*this);
            return;
        }
    }
    port_.note_room();
}

void Endpoint::finished(Request& request, int error) {
    const bool is_access = request.type != Type::packet;
    if (is_access && (error == FI_EACCES || error == FI_EKEYREJECTED || error == FI_ENOKEY || error == FI_EINVAL)) {
        finish_access(request, FERRY_ERR_BAD_KEY);
        return;
    }
    if (is_access) {
        keep_alive_.reset(port_.clock.last());
        finish_access(request, error == 0 ? FERRY_DONE : FERRY_ERR_PEER_FAILED);
    } else {
        --packets_posted_;
        port_.channel.give_back(request);
        port_.note_room();
    }
    if (error != 0) [[unlikely]] {
        end("libfabric cannot reach it at " + peer_.place() + ": " + port_.commons.domain.library().describe(error));
    }
}

ferry_status Endpoint::drain(void* token) {
    const std::scoped_lock lock{port_.door};
    if (peer_received_ == sent_) {
        return FERRY_DONE;
    }
    if (state_ != State::open) {
        return refusal();
    }
    if (!pinging_) {
        ping();
    }
    if (state_ != State::open) {
        return refusal();
    }
    drains_.push_back({token, sent_});
    return FERRY_POSTED;
}

// ---- Receiving ----

void Endpoint::receive(const Header& header, kit::Bytes body) {
    take_counts(header);
    if (header.kind == Kind::message) [[likely]] {
        take_message(header, body);
    } else {
        take_control(header, body);
    }
}

// A packet that was overtaken has old counts, which lie outside what is under way.
void Endpoint::take_counts(const Header& header) {
    // While messages are missing, a peer that answers is of no use.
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

void Endpoint::take_message(const Header& header, kit::Bytes body) {
    const std::size_t place = ahead(header.sent, delivered_);
    if (place == 0 && state_ == State::open && held_.empty() && link_ != nullptr && told_reached_ && !paused_ &&
        port_.may_call_up() && reinterpret_cast<std::uintptr_t>(body.data()) % 8 == 0) [[likely]] {
        ++received_;
        deliver(header.tag, body);
        return;
    }
    if (state_ == State::ended) {
        return;
    }
    if (place >= port_.commons.own.identity.window || (place < held_.size() && held_[place])) {
        throw Error{FERRY_ERR_PROTOCOL, "a message came twice, or beyond the window"};
    }
    held_.resize(std::max(held_.size(), place + 1));
    held_[place] = Held{header.tag, {body.begin(), body.end()}};
    while (ahead(received_, delivered_) < held_.size() && held_[ahead(received_, delivered_)]) {
        ++received_;
    }
    want_report();
}

void Endpoint::deliver(std::uint32_t tag, kit::Bytes data) {
    ++delivered_;
    port_.count_event();
    port_.call_up([&, link = link_] { kit::deliver(port_.upcalls, link, tag, data.data(), data.size()); });
    if (2U * ahead(delivered_, told_delivered_) >= port_.commons.own.identity.window && state_ == State::open)
        [[unlikely]] {
        say(Kind::credit);
    }
}

void Endpoint::take_control(const Header& header, kit::Bytes body) {
    open(header.tag);
    if (header.kind == Kind::bye && said_bye_) {
        // What is still to be posted includes the bye that the peer waits for.
        state_ = State::ended;
        finished_ = true;
        drop_grants();
    } else if (header.kind == Kind::bye) {
        end("it has destroyed its context", true);
        say(Kind::bye);
    } else if (header.kind == Kind::abort) {
        end({reinterpret_cast<const char*>(body.data()), body.size()});
    } else if (state_ != State::open) {
        // The peer has missed the end, and would wait for ever.
        if (header.kind == Kind::ping && !finished_ && stalled_.empty()) {
            say(Kind::abort, std::as_bytes(std::span{broken_off}));
        }
    } else if (header.kind == Kind::ping) {
        say(Kind::pong);
    } else if (header.kind == Kind::pong) {
        pinging_ = false;
        if (!drains_.empty()) {
            ping();
        }
    } else if (header.kind == Kind::inquiry) {
        take_inquiry(read<KeyName>(body));
    } else if (header.kind == Kind::release) {
        take_release(read<KeyName>(body));
    } else if (header.kind == Kind::recall) {
        take_recall(read<KeyName>(body));
    } else if (header.kind == Kind::verdict) {
        take_verdict(read<Verdict>(body));
    }
}

void Endpoint::want_report() {
    if (!reporting_) {
        port_.report_later(*this);
        reporting_ = true;
    }
}

void Endpoint::report() {
    reporting_ = false;
    if (!told_reached_ && !told_end_) {
        told_reached_ = state_ != State::greeting;
        const bool lost = state_ == State::ended && !peer_number_;
        told_end_ = lost;
        const ferry_status status = lost ? explain(FERRY_ERR_PEER_FAILED) : told_reached_ ? FERRY_DONE : FERRY_RETRY;
        port_.call_up([&] { port_.upcalls.reached(link_, this, status); });
    }
    while (told_reached_ && !told_end_ && received_ != delivered_ && (!paused_ || state_ == State::ended) &&
           (link_ != nullptr || introduce())) {
        const Held next = std::move(held_.front().value());
        held_.pop_front();
        deliver(next.tag, next.data);
    }
    // An end that came about just now has completions to go first.
    if (state_ == State::ended && !reporting_ && !severing_ && accesses_ == 0 && link_ != nullptr &&
        !std::exchange(told_end_, true)) {
        port_.call_up([&, finished = finished_] { port_.upcalls.failed(link_, finished ? 1 : 0, reason_.c_str()); });
    }
}

void Endpoint::pause(bool paused) {
    const std::scoped_lock lock{port_.door};
    if (std::exchange(paused_, paused) && !paused) {
        want_report();
    }
}

// ---- Ending ----

void Endpoint::tick(Clock::duration now) {
    const Clock::duration timeout = port_.commons.peer_timeout;
    if (state_ == State::greeting && keep_alive_.expired(now)) {
        end("nothing at " + peer_.place() + " has answered as that rank within " + kit::describe_timeout(timeout));
    } else if (state_ == State::greeting && handshake_.turned_late(now)) {
        want_report();
    }
    if (state_ == State::ended && keep_alive_.expired(now) && (!stalled_.empty() || accesses_ != 0)) {
        abandon_requests(true);  // last words that nobody will take, and accesses that the provider never completes
    }
    watch_connection(keep_alive_.silence(now));
    if (state_ != State::open) {
        return;
    }
    // A neighbour that is merely stopped has not failed. If it has broken off, its socket or a ping will tell.
    const bool certain = process_ && port_.commons.own.identity.shares_network_with(peer_) &&
                         (connection_.is_known() || !port_.commons.domain.device().quirks.runs_on_tcp);
    if (keep_alive_.expired(now, certain)) {
        abort(("there was no sign of life at " + peer_.place() + " for " + kit::describe_timeout(timeout)).c_str());
    } else if (stalled_.empty() && keep_alive_.ping_due(now)) {
        ping();
    }
    release_idle_holds();
}

// It takes two looks, so that the peer's last packets and the end of its process come first.
void Endpoint::watch_connection(Clock::duration silence) {
    looked_at_ = std::min(looked_at_, silence);
    if (state_ == State::open && silence >= looked_at_ + between_looks) {
        looked_at_ = silence;
        if (std::exchange(seen_lost_, connection_.is_lost())) {
            end("the connection to " + peer_.place() + " was lost");
        }
    }
}

void Endpoint::process_ended() {
    process_ = {};
    process_ended_ = true;
    end("its process has ended");
    if (!severing_) {
        abandon_requests(true);
    }
}

void Endpoint::sever() {
    if (!severing_) {
        return;
    }
    connection_.reset();
    port_.poll_until([&] { return !connection_.is_known() || connection_.is_lost(); });
    severing_ = false;
    drop_grants();
    if (connection_.is_known() || process_ended_) {
        abandon_requests(true);
    }
    want_end_report();
}

bool Endpoint::leave() {
    if (state_ == State::open) {
        attempt([&] { say(Kind::bye); });
    }
    // A peer that is about to answer a hello must find someone there.
    return state_ == State::greeting
               ? handshake_.is_late()
               : state_ != State::open && (!finished_ || (stalled_.empty() && packets_posted_ == 0));
}

void Endpoint::disconnect() {
    const std::scoped_lock lock{port_.door};
    told_end_ = true;
    abort("it has given up the connection");
    sever();
    // Where no socket could be reset, the provider may still be using their buffers.
    const Clock::time_point deadline = Clock::now() + port_.commons.peer_timeout;
    for (pollfd ended{process_.get(), POLLIN, 0};
         accesses_ != 0 && Clock::now() < deadline && poll(&ended, 1, 1) == 0;) {
        port_.poll_until([&] { return accesses_ == 0; });
    }
    abandon_requests(true);
}

void Endpoint::abort(const char* reason) noexcept {
    const bool was_open = state_ == State::open;
    kit::guard([&] {
        if (was_open && stalled_.empty()) {
            say(Kind::abort, std::as_bytes(std::span{broken_off}));
        }
    });
    kit::guard([&] { end(reason); });
}

void Endpoint::end(std::string reason, bool in_good_order) {
    if (state_ == State::ended) {
        return;
    }
    state_ = State::ended;
    finished_ = in_good_order;
    reason_ = std::move(reason);
    keep_alive_.reset(port_.clock.last());  // from now on it times the clean-up
    severing_ = !in_good_order;
    if (severing_) {
        port_.sever_later(*this);
    } else {
        drop_grants();
    }
    abandon_requests(false);
    for (const Drain& drain : std::exchange(drains_, {})) {
        port_.complete(drain.token, FERRY_ERR_PEER_FAILED, *this);
    }
    want_end_report();
}

void Endpoint::want_end_report() {
    if (link_ != nullptr || received_ != delivered_) {
        want_report();
    }
}

ferry_status Endpoint::explain(ferry_status status) const {
    return status == FERRY_ERR_PEER_FAILED ? kit::fail(status, reason_.c_str()) : status;
}

}  // namespace ferry::ofi
