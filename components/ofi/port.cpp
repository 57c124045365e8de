#include "port.hpp"

#include <algorithm>

#include <ferry/kit/devices.hpp>

namespace ferry::ofi {
namespace {

using namespace std::chrono_literals;

constexpr int max_polls_in_a_row = 256;
// About what a few messages take by themselves, so a batch leaves no later than a long burst would have.
constexpr Clock::duration longest_batch_delay = 30us;

// Names are padded to one length in an address.
Endpoint::Key key_of(const Identity& peer, const std::string& name) {
    return {peer.context, name.substr(0, name.find_last_not_of('\0') + 1)};
}

}  // namespace

Port::Port(const ModuleState& its_shared, RdmEndpoint& its_rdm, std::uint32_t its_worker,
           const ferry_btl_upcalls& its_upcalls)
    : shared{its_shared}, rdm{its_rdm}, worker{its_worker}, upcalls{its_upcalls} {
    for (const int each : {rdm.descriptor(), bell_.descriptor(), timer_.descriptor()}) {
        if (each >= 0) {
            poller_.watch(each);
        }
    }
    shared.batch_timers.watch(batch_timer_.descriptor());
    shared.ports.reserve(shared.ports.size() + 1);
    shared.progress_thread.add(this, [this] {
        run_for_service_thread();
        return kit::ServiceThread::usual_pause;
    });
    shared.ports.push_back(this);
}

Port::~Port() {
    shared.progress_thread.remove(this);
    std::erase(shared.ports, this);
    shut_down();
}

void Port::run_for_service_thread() noexcept {
    if (std::uint64_t expiries = 0; read(batch_timer_.descriptor(), &expiries, sizeof expiries) > 0) {
        // The worker may be on this thread's core, and then needs it to release the lock.
        if (const std::unique_lock lock{mutex, std::try_to_lock}; lock) {
            send_batches();
        } else {
            batch_timer_.set(longest_batch_delay);
        }
    } else if (!polled_by_worker_.exchange(false, std::memory_order_relaxed)) {
        progress_async();
    }
}

void Port::send_batch_soon(Endpoint& endpoint) {
    with_batch_.push_back(&endpoint);
    if (with_batch_.size() == 1) {
        batch_timer_.set(longest_batch_delay);
    }
}

void Port::send_batches() {
    if (!with_batch_.empty()) {
        batch_timer_.set(0ns);
    }
    for (Endpoint* endpoint : with_batch_) {
        endpoint->attempt([&] { endpoint->end_batching(); });
    }
    with_batch_.clear();
}

// Exchanges shutdown packets, so that peers can tell an orderly close from a crash.
void Port::shut_down() {
    const Clock::time_point start = Clock::now();
    shared.shutdown_deadline = shared.shutdown_deadline.value_or(start + kit::shutdown_timeout);
    const Clock::time_point deadline = std::max(*shared.shutdown_deadline, start + 3 * kit::ServiceThread::usual_pause);
    while (std::ranges::count(all_endpoints(), false, &Endpoint::shut_down) != 0 && Clock::now() < deadline) {
        if (!poll_provider()) {
            run_timers();
            std::this_thread::sleep_for((Clock::now() - start) / 8);
        }
    }
}

Endpoint* Port::newest_endpoint(const Endpoint::Key& key) {
    const auto known = newest_.find(key);
    return known != newest_.end() ? known->second : nullptr;
}

Endpoint& Port::add_endpoint(const Identity& peer, const Endpoint::Key& key) {
    to_reset_.reserve(std::bit_ceil(endpoints_.size() + 1));  // so that set_failed cannot run out of memory
    const std::uint32_t number = ++last_number_;
    return *(newest_[key] = &endpoints_.try_emplace(number, *this, number, peer, key.second).first->second);
}

Endpoint& Port::connect(const Remote& remote, std::uint32_t peer_worker, void* link) {
    const std::scoped_lock lock{mutex};
    note_traffic();
    const Endpoint::Key key = key_of(remote.identity, remote.names.at(peer_worker));
    const bool answers = accepting != nullptr && accepting->link() == nullptr && accepting->key() == key;
    Endpoint* const known = answers ? accepting : newest_endpoint(key);
    Endpoint& endpoint =
        answers || (known != nullptr && known->takes_link()) ? *known : add_endpoint(remote.identity, key);
    const auto entry = by_link_.emplace(link, &endpoint);
    try {
        endpoint.connect(link);
    } catch (const std::exception&) {
        by_link_.erase(entry);
        endpoint.release();
        throw;
    }
    return endpoint;
}

bool Port::try_to_link(Endpoint& endpoint, void* link) {
    if (endpoint.link() != nullptr) {
        return endpoint.link() == link;
    }
    const auto [first, last] = by_link_.equal_range(link);
    if (std::any_of(first, last, [&](const auto& entry) { return entry.second->key() == endpoint.key(); })) {
        return false;
    }
    by_link_.emplace(link, &endpoint);
    return true;
}

bool Port::release(void* link) {
    const std::scoped_lock lock{mutex};
    while (const auto known = by_link_.extract(link)) {
        known.mapped()->release();
    }
    return true;
}

void Port::free_unused_endpoints(Clock::duration now) {
    for (auto next = endpoints_.begin(); next != endpoints_.end();) {
        if (Endpoint& endpoint = next->second; endpoint.try_to_close(now)) {
            std::erase(to_retry_, &endpoint);
            std::erase(to_reset_, &endpoint);
            if (const Endpoint::Key key = endpoint.key(); newest_endpoint(key) == &endpoint) {
                newest_.erase(key);
            }
            next = endpoints_.erase(next);
        } else {
            ++next;
        }
    }
}

void Port::on_packet(kit::Bytes packet) {
    Header header{};
    if (packet.size() < sizeof header) [[unlikely]] {
        return;
    }
    std::memcpy(&header, packet.data(), sizeof header);
    if (header.token != shared.own.identity.context || header.padding > packet.size() - sizeof header) [[unlikely]] {
        return;
    }
    const kit::Bytes body = packet.subspan(sizeof header, packet.size() - sizeof header - header.padding);
    if (header.kind == Kind::connect_request) [[unlikely]] {
        on_connect_request(header, body);
    } else if (const auto known = endpoints_.find(header.endpoint); known != endpoints_.end()) [[likely]] {
        Endpoint& endpoint = known->second;
        endpoint.attempt([&] { endpoint.receive(header, body); });
    }
}

void Port::on_connect_request(const Header& header, kit::Bytes body) {
    note_traffic();
    const ferry_status status = kit::guard([&] {
        const Remote peer = Remote::decode(body);
        const Endpoint::Key key = key_of(peer.identity, peer.names.at(0));
        Endpoint* known = newest_endpoint(key);
        // In a loop, since a reset polls.
        for (; known != nullptr && std::is_gt(known->compare_request(header.tag)); known = newest_endpoint(key)) {
            newest_.erase(key);
            known->attempt([&] { known->supersede(); });
        }
        if (known == nullptr || std::is_eq(known->compare_request(header.tag))) {
            Endpoint& endpoint = known != nullptr ? *known : add_endpoint(peer.identity, key);
            endpoint.attempt([&] {
                endpoint.on_connect_request(header, peer.identity,
                                            body.subspan(sizeof(Identity) + peer.identity.name_size));
            });
        }
    });
    if (status < 0 && status != FERRY_ERR_PEER_FAILED) {
        shared.scope.warn(std::string{"cannot accept a peer's connection through ofi: "} + kit::host().last_error());
    }
}

void Port::on_completion(Request& request, int error) {
    Endpoint& endpoint = *request.owner;
    endpoint.attempt([&] { endpoint.on_completion(request, error); });
}

bool Port::poll_provider() {
    // The provider may accept a connection in any poll, and its socket must not become descriptor 0, 1 or 2.
    if (shared.domain.device().quirks.runs_on_tcp) {
        kit::occupy_standard_streams();
    }
    ++polls_;
    send_batches();
    // If a stale EAGAIN is left there, libfabric 1.17 never closes a socket whose peer has gone before its first byte.
    errno = 0;
    const bool moved = rdm.poll(*this);
    if (const std::uint64_t recalls = shared.domain.recalls(); std::exchange(recalls_seen_, recalls) != recalls)
        [[unlikely]] {
        for (Endpoint& endpoint : all_endpoints()) {
            endpoint.attempt([&] { endpoint.recall_holds(); });
        }
    }
    if (!to_retry_.empty()) [[unlikely]] {
        for (Endpoint* endpoint : std::exchange(to_retry_, {})) {
            endpoint->attempt([&] { endpoint->retry(); });
        }
    }
    if (!to_reset_.empty()) [[unlikely]] {
        reset_failed_connections();
    }
    return moved;
}

void Port::poll_until(const std::function<bool()>& condition) {
    const bool could_call_up = std::exchange(may_call_up_, false);
    for (int polls = 0; polls < max_polls_in_a_row && !condition(); ++polls) {
        rdm.poll(*this);
    }
    may_call_up_ = could_call_up;
}

void Port::reset_failed_connections() {
    while (!to_reset_.empty()) {
        Endpoint& endpoint = *to_reset_.back();
        to_reset_.pop_back();
        endpoint.attempt([&] { endpoint.reset_connection(); });
    }
}

// By index, because an upcall may add to both lists.
void Port::dispatch_upcalls() {
    for (std::size_t completed = 0, reported = 0; completed < completions_.size() || reported < to_report_.size();) {
        if (completed < completions_.size()) {
            const Completion done = completions_[completed++];
            const ferry_status status = done.status < 0 ? done.endpoint->explain(done.status) : done.status;
            call_up([&] { upcalls.completed(done.token, status); });
        } else {
            Endpoint& endpoint = *to_report_[reported++];
            endpoint.attempt([&] { endpoint.report(); });
        }
        ++events_;
    }
    completions_.clear();
    to_report_.clear();
}

int Port::progress() noexcept {
    const std::scoped_lock lock{mutex};
    return poll_and_dispatch();
}

int Port::poll_and_dispatch() {
    // The worker seldom polls an inactive port, so the service thread goes on looking for connect requests.
    polled_by_worker_.store(activity_.load(std::memory_order_relaxed) != 0, std::memory_order_relaxed);
    may_call_up_ = dispatching_ = true;
    poll_provider();
    if (has_events()) {
        dispatch_upcalls();
        busy_ = true;
    }
    send_batches();  // of the handlers
    may_call_up_ = dispatching_ = false;
    return std::exchange(events_, 0);
}

int Port::check() noexcept {
    const std::scoped_lock lock{mutex};
    run_timers();
    return has_events() ? poll_and_dispatch() : 0;
}

void Port::run_timers() {
    const Clock::duration now = clock.now();
    if (now - last_tick_ < kit::ServiceThread::usual_pause / 4 || (endpoints_.empty() && activity_ == 0)) {
        return;
    }
    last_tick_ = now;
    events_ += std::exchange(lacked_requests_, false) ? 1 : 0;
    // Such an error names no peer. If it has lost a packet, that peer's silence fails it.
    kit::guard([&] {
        while (const std::optional<std::string> problem = rdm.take_async_error()) {
            shared.scope.note(std::string{shared.domain.device().name()} + " reports: " + *problem);
        }
    });
    std::array<epoll_event, 16> room{};
    const auto ended = processes_.ready(room);
    // Receive the last packets of exited processes before failing their endpoints.
    for (int polls = 0; !ended.empty() && polls < max_polls_in_a_row && (poll_provider() || polls < 4); ++polls) {
    }
    for (const epoll_event& event : ended) {
        Endpoint& endpoint = *static_cast<Endpoint*>(event.data.ptr);
        endpoint.attempt([&] { endpoint.on_process_exit(); });
    }
    for (Endpoint& endpoint : all_endpoints()) {
        endpoint.attempt([&] { endpoint.tick(clock.last()); });
    }
    reset_failed_connections();
    if (!dispatching_ && completions_.empty()) {
        kit::guard([&] { free_unused_endpoints(clock.last()); });
    }
    last_traffic_ = std::exchange(had_traffic_, false) ? now : last_traffic_;
    // On TCP each poll is a system call, so a port that is not in use counts as inactive even with live endpoints.
    const bool is_dormant = shared.domain.device().quirks.runs_on_tcp && now - last_traffic_ > awake_after_access;
    activity_ =
        has_events() || !to_retry_.empty() || (!is_dormant && std::ranges::any_of(all_endpoints(), &Endpoint::is_live))
            ? 1
            : 0;
}

void Port::progress_async() noexcept {
    const std::unique_lock lock{mutex, std::try_to_lock};
    if (!lock) {
        return;
    }
    // Poll until two polls in a row are empty: a step of a connect or a transfer often enables the next without a
    // completion.
    for (int polls = 0, quiet = 0; polls < max_polls_in_a_row && quiet < 2; ++polls) {
        quiet = poll_provider() ? 0 : quiet + 1;
    }
    run_timers();
    if (has_events()) {
        bell_.ring();
    }
}

bool Port::arm() noexcept {
    const std::scoped_lock lock{mutex};
    bell_.silence();
    send_batches();
    if (rdm.descriptor() < 0) {
        poll_provider();
    }
    if (has_events() || !rdm.may_sleep()) {
        return false;
    }
    const Clock::time_point now = Clock::now();
    last_busy_ = std::exchange(busy_, false) ? now : last_busy_;
    last_access_ = std::exchange(accessed_, false) ? now : last_access_;
    if (rdm.descriptor() < 0 && now < last_access_ + awake_after_access) {
        return false;
    }
    // No descriptor signals that the provider has room again, so pending requests need the timer.
    const bool polls = rdm.descriptor() < 0 || !to_retry_.empty();
    if (std::exchange(timer_set_, polls) || polls) {
        const Clock::duration idle = now - last_busy_;
        const Clock::duration longest = std::clamp<Clock::duration>(idle / 8, 5ms, 80ms);
        timer_.set(polls ? std::clamp<Clock::duration>(idle / 4, 100us, longest) : 0ns);
    }
    return true;
}

}  // namespace ferry::ofi
