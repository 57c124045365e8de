#include "port.hpp"

#include <algorithm>

#include <ferry/kit/devices.hpp>

namespace ferry::ofi {
namespace {

using namespace std::chrono_literals;

// Puts and gets move a little with each poll and show nothing for it, so a timer would throttle them.
constexpr Clock::duration awake_after_access = 20ms;
constexpr int most_polls_in_a_row = 256;

}  // namespace

Port::Port(const Commons& its_commons, Channel& its_channel, std::uint32_t its_worker,
           const ferry_btl_upcalls& its_upcalls)
    : commons{its_commons}, channel{its_channel}, worker{its_worker}, upcalls{its_upcalls} {
    for (const int each : {channel.descriptor(), bell_.descriptor(), timer_.descriptor()}) {
        if (each >= 0) {
            poller_.watch(each);
        }
    }
    commons.ports.reserve(commons.ports.size() + 1);
    commons.keeper.add(this, [this] {
        if (!attended_.exchange(false, std::memory_order_relaxed)) {
            stand_in();
        }
        return kit::ServiceThread::usual_pause;
    });
    commons.ports.push_back(this);
}

Port::~Port() {
    commons.keeper.remove(this);
    std::erase(commons.ports, this);
    say_goodbye();
}

// Without it, a peer could not tell an orderly end from a crash.
void Port::say_goodbye() {
    const Clock::time_point start = Clock::now();
    commons.goodbye_deadline = commons.goodbye_deadline.value_or(start + kit::longest_goodbye);
    const Clock::time_point deadline = std::max(*commons.goodbye_deadline, start + 3 * kit::ServiceThread::usual_pause);
    while (std::ranges::count(sessions_, false, &Endpoint::leave) != 0 && Clock::now() < deadline) {
        if (!move()) {
            keep_time();
            std::this_thread::sleep_for((Clock::now() - start) / 8);
        }
    }
}

Endpoint& Port::session_with(const Identity& peer, const std::string& name) {
    activity_ = 1;
    // Names are padded to one length in an address.
    std::pair key{peer.context, name.substr(0, name.find_last_not_of('\0') + 1)};
    if (const auto known = by_name_.find(key); known != by_name_.end()) {
        return *known->second;
    }
    const auto number = static_cast<std::uint32_t>(sessions_.size());
    severing_.reserve(std::bit_ceil(number + 1));  // so that ending a session cannot fail
    Endpoint& made = *sessions_.emplace_back(std::make_unique<Endpoint>(*this, number, peer, name));
    by_name_.emplace(std::move(key), &made);
    return made;
}

Endpoint& Port::connect(const Remote& remote, std::uint32_t peer_worker, void* link) {
    const std::scoped_lock lock{door};
    Endpoint& session = session_with(remote.identity, remote.names.at(peer_worker));
    session.adopt(link);
    return session;
}

void Port::arrived(kit::Bytes packet) {
    Header header{};
    if (packet.size() < sizeof header) [[unlikely]] {
        return;
    }
    std::memcpy(&header, packet.data(), sizeof header);
    if (header.token != commons.own.identity.context || header.padding > packet.size() - sizeof header) [[unlikely]] {
        return;
    }
    const kit::Bytes body = packet.subspan(sizeof header, packet.size() - sizeof header - header.padding);
    if (header.kind == Kind::hello) [[unlikely]] {
        greeted(header, body);
    } else if (header.session < sessions_.size()) [[likely]] {
        Endpoint& session = *sessions_[header.session];
        session.attempt([&] { session.receive(header, body); });
    }
}

void Port::greeted(const Header& header, kit::Bytes body) {
    try {
        const Remote peer = Remote::decode(body);
        Endpoint& session = session_with(peer.identity, peer.names.at(0));
        session.attempt(
            [&] { session.greeted(header, peer.identity, body.subspan(sizeof(Identity) + peer.identity.name_size)); });
    } catch (const std::exception& problem) {
        commons.scope.warn(std::string{"cannot answer a peer that made contact through ofi: "} + problem.what());
    }
}

void Port::finished(Request& request, int error) {
    Endpoint& session = *request.owner;
    session.attempt([&] { session.finished(request, error); });
}

bool Port::move() {
    // The provider may accept a connection in any poll.
    if (commons.domain.device().quirks.runs_on_tcp) {
        kit::occupy_standard_streams();
    }
    const bool moved = channel.poll(*this);
    if (const std::uint64_t recalls = commons.domain.recalls(); std::exchange(recalls_seen_, recalls) != recalls)
        [[unlikely]] {
        for (const auto& session : sessions_) {
            session->attempt([&] { session->recall_holds(); });
        }
    }
    if (!stalled_.empty()) [[unlikely]] {
        for (Endpoint* session : std::exchange(stalled_, {})) {
            session->attempt([&] { session->retry(); });
        }
    }
    if (!severing_.empty()) [[unlikely]] {
        sever_ended();
    }
    return moved;
}

void Port::poll_until(const std::function<bool()>& condition) {
    const bool could_call_up = std::exchange(may_call_up_, false);
    for (int polls = 0; polls < most_polls_in_a_row && !condition(); ++polls) {
        channel.poll(*this);
    }
    may_call_up_ = could_call_up;
}

void Port::sever_ended() {
    while (!severing_.empty()) {
        Endpoint& session = *severing_.back();
        severing_.pop_back();
        session.attempt([&] { session.sever(); });
    }
}

// By index, because an upcall may add to both lists.
void Port::tell_ferry() {
    for (std::size_t told = 0, reported = 0; told < completions_.size() || reported < reporting_.size();) {
        if (told < completions_.size()) {
            const Completion done = completions_[told++];
            const ferry_status status = done.status < 0 ? done.endpoint->explain(done.status) : done.status;
            call_up([&] { upcalls.completed(done.token, status); });
        } else {
            Endpoint& session = *reporting_[reported++];
            session.attempt([&] { session.report(); });
        }
        ++events_;
    }
    completions_.clear();
    reporting_.clear();
}

int Port::progress() noexcept {
    const std::scoped_lock lock{door};
    return poll_and_tell();
}

int Port::poll_and_tell() {
    // The worker seldom polls an inactive port, so the progress thread goes on looking for connect requests.
    attended_.store(activity_.load(std::memory_order_relaxed) != 0, std::memory_order_relaxed);
    may_call_up_ = true;
    move();
    if (has_news()) {
        tell_ferry();
        busy_ = true;
    }
    may_call_up_ = false;
    return std::exchange(events_, 0);
}

int Port::check() noexcept {
    const std::scoped_lock lock{door};
    keep_time();
    return has_news() ? poll_and_tell() : 0;
}

void Port::keep_time() {
    const Clock::duration now = clock.now();
    if (now - last_tick_ < kit::ServiceThread::usual_pause / 4 || sessions_.empty()) {
        return;
    }
    last_tick_ = now;
    events_ += std::exchange(lacked_requests_, false) ? 1 : 0;
    std::array<epoll_event, 16> room{};
    const auto ended = processes_.ready(room);
    // Their last words come first.
    for (int polls = 0; !ended.empty() && polls < most_polls_in_a_row && (move() || polls < 4); ++polls) {
    }
    for (const epoll_event& event : ended) {
        Endpoint& session = *static_cast<Endpoint*>(event.data.ptr);
        session.attempt([&] { session.process_ended(); });
    }
    for (const auto& session : sessions_) {
        session->attempt([&] { session->tick(clock.last()); });
    }
    sever_ended();
    activity_ = has_news() || !stalled_.empty() || std::ranges::any_of(sessions_, &Endpoint::is_live) ? 1 : 0;
}

void Port::stand_in() noexcept {
    const std::unique_lock lock{door, std::try_to_lock};
    if (!lock) {
        return;
    }
    // One step of a connection or a transfer often leads to the next, with no completion to show for it.
    for (int polls = 0, quiet = 0; polls < most_polls_in_a_row && quiet < 2; ++polls) {
        quiet = move() ? 0 : quiet + 1;
    }
    keep_time();
    if (has_news()) {
        bell_.ring();
    }
}

bool Port::arm() noexcept {
    const std::scoped_lock lock{door};
    bell_.silence();
    if (channel.descriptor() < 0) {
        move();
    }
    if (has_news() || !channel.may_sleep()) {
        return false;
    }
    const Clock::time_point now = Clock::now();
    last_busy_ = std::exchange(busy_, false) ? now : last_busy_;
    last_access_ = std::exchange(accessed_, false) ? now : last_access_;
    if (channel.descriptor() < 0 && now < last_access_ + awake_after_access) {
        return false;
    }
    // Nothing announces that the provider has room again.
    const bool polls = channel.descriptor() < 0 || !stalled_.empty();
    if (std::exchange(timer_set_, polls) || polls) {
        const Clock::duration idle = now - last_busy_;
        const Clock::duration longest = std::clamp<Clock::duration>(idle / 8, 5ms, 80ms);
        timer_.set(polls ? std::clamp<Clock::duration>(idle / 4, 100us, longest) : 0ns);
    }
    return true;
}

}  // namespace ferry::ofi
