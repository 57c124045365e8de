#include "port.hpp"

namespace ferry::verbs {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::milliseconds management_interval = 1ms;
constexpr std::chrono::milliseconds qp_check_interval = 200ms;

template <class Iterator>
auto values_in(std::pair<Iterator, Iterator> range) {
    return std::views::values(std::ranges::subrange{range.first, range.second});
}

}  // namespace

Port::Port(const kit::Scope& scope, const Device& its_device, const Regions& its_regions, Queues& its_queues,
           ConnectionManager& its_cm, std::uint32_t its_worker, const ferry_btl_upcalls& its_upcalls)
    : device{its_device},
      regions{its_regions},
      queues{its_queues},
      cm{its_cm},
      worker{its_worker},
      upcalls{its_upcalls},
      receiver_{scope, device, queues, cm, worker, [this] { drain_cq(); }} {
    poller_.watch(queues.completions().descriptor());
    poller_.watch(bell_.descriptor());
    cm.thread().add(this, [this] { return service(); });
}

Port::~Port() { cm.thread().remove(this); }

// ---- Endpoints ----

Endpoint& Port::connect(const Route& route, std::uint32_t peer_worker, void* link) {
    const std::scoped_lock lock{mutex};
    if (free_numbers_.empty()) {
        to_purge_.reserve(std::bit_ceil(endpoints_.size() + 1));  // so that failing needs no memory
        endpoints_.emplace_back();
        free_numbers_.push_back(static_cast<std::uint32_t>(endpoints_.size() - 1));
    }
    auto made = std::make_unique<Endpoint>(*this, free_numbers_.back(), route, peer_worker, link);
    peers_by_link_.emplace(link, made->peer());
    by_peer_.emplace(made->peer(), made.get());
    Endpoint& endpoint = *(endpoints_[free_numbers_.back()] = std::move(made));
    free_numbers_.pop_back();
    ++live_endpoints_;
    activity_ = 1;
    endpoint.attempt([&] {
        endpoint.request_qp();
        cache.open_waiting(Clock::now());
    });
    return endpoint;
}

bool Port::release(void* link) {
    const std::scoped_lock lock{mutex};
    for (const PeerWorker peer : values_in(peers_by_link_.equal_range(link))) {
        if (Sender* const sender = receiver_.find(peer); sender != nullptr && sender->link == link) {
            sender->link = nullptr;
        }
        for (auto [next, end] = by_peer_.equal_range(peer); next != end;) {
            Endpoint& endpoint = *next->second;
            if (endpoint.link() != link) {
                ++next;
            } else if (endpoint.is_live()) {
                endpoint.abort();
                return false;
            } else {
                free_numbers_.push_back(endpoint.number());
                next = by_peer_.erase(next);
                endpoints_[free_numbers_.back()].reset();
            }
        }
    }
    peers_by_link_.erase(link);
    return true;
}

void Port::disconnect(PeerWorker peer, ferry_btl_connection connection) {
    receiver_.disconnect(peer, connection);
    cm.notify(worker, peer, {.kind = CmMessage::Kind::disconnect, .connection = connection});
    manage_soon();
}

void Port::purge_later(Endpoint& endpoint) noexcept {
    to_purge_.push_back(&endpoint);
    count_event();
}

void Port::set_all_failed(const char* reason) noexcept {
    for (Endpoint* const endpoint : std::views::values(by_peer_)) {
        endpoint->set_failed(reason, false);
    }
    count_event();
}

// ---- The work of any thread ----

void Port::manage_soon() noexcept {
    if (!needs_management_.load(std::memory_order_relaxed)) {
        needs_management_ = true;
        cm.thread().wake();
    }
}

std::chrono::milliseconds Port::service() noexcept {
    const bool checks_qps = device.is_soft_roce() && activity_ != 0;
    const bool check_is_due = checks_qps && Clock::now() >= next_qp_check_;
    if (check_is_due || needs_management_ || cm.has_events(worker)) {
        const std::unique_lock lock{mutex, std::try_to_lock};
        if (!lock) {
            return management_interval;
        }
        advance();
        if (check_is_due) {
            next_qp_check_ = Clock::now() + qp_check_interval;
            kit::guard([&] { receiver_.report_broken(); });
        }
        if (events_ != 0) {
            activity_ = 1;
            bell_.ring();
        }
    }
    return needs_management_ ? management_interval : checks_qps ? qp_check_interval : kit::ServiceThread::until_woken;
}

void Port::advance() noexcept {
    try {
        poll_cq();
        if (cm.has_events(worker)) [[unlikely]] {
            for (CmEvent& event : cm.take_events(worker)) {
                on_cm_event(event);
            }
            manage_soon();
            count_event();
            activity_ = 1;
        }
        if (needs_management_.load(std::memory_order_relaxed)) [[unlikely]] {
            manage_connections();
        }
    } catch (const std::exception& problem) {
        set_all_failed(problem.what());
    }
}

void Port::manage_connections() {
    const Clock::time_point now = Clock::now();
    if (now >= next_management_) {
        next_management_ = now + management_interval;
        drain_cq();
        receiver_.make_room(now);
        needs_management_ = cache.make_room(now) || receiver_.is_short();
    }
    cache.open_waiting(now);
    receiver_.open_waiting(now);
}

// Returns whether there may be more.
bool Port::poll_cq() {
    std::array<ibv_wc, Queues::batch> room;  // NOLINT(*-member-init)
    const std::span<ibv_wc> batch = queues.completions().poll(room);
    for (const ibv_wc& done : batch) {
        const Work kind = kind_in(done.wr_id);
        if (kind == Work::message_received) {
            on_receive(done);
        } else if (kind == Work::grant) {
            receiver_.on_grant_completed(done);
        } else if (Endpoint* const endpoint = endpoints_[Endpoint::number_in(done.wr_id)].get()) {
            endpoint->attempt(
                [&] { kind == Work::request ? endpoint->on_completion(done) : endpoint->on_grant(done); });
        }
        count_event();
    }
    return batch.size() == room.size();
}

// It ends, since no receive is posted again meanwhile.
void Port::drain_cq() {
    while (poll_cq()) {
    }
}

// A failed receive is ignored: its sender has abandoned the queue pair, and will reconnect or report the failure.
void Port::on_receive(const ibv_wc& done) {
    if (Sender* const sender = done.status == IBV_WC_SUCCESS ? receiver_.on_message(done.qp_num) : nullptr) [[likely]] {
        arrivals_.push_back({sender, sender->inbound.request, done.wr_id, done.byte_len,
                             (done.wc_flags & IBV_WC_WITH_IMM) != 0 ? std::optional{done.imm_data} : std::nullopt});
    } else {
        queues.repost({&done.wr_id, 1});
    }
}

void Port::on_cm_event(CmEvent& event) {
    if (!receiver_.on_cm_event(event)) {
        return;
    }
    if (event.is_from_sender()) {
        peer_events_.push_back(std::move(event));
        return;
    }
    // Its completions come first: an event must not make it post again what has been done.
    drain_cq();
    const auto endpoints = std::views::values(event.concerned_in(by_peer_));
    const auto meant =
        std::ranges::find_if(endpoints, [&](const Endpoint* each) { return each->has_made(event.request); });
    if (meant != endpoints.end()) {
        (*meant)->attempt([&] { (*meant)->on_answer(event); });
    } else if (event.kind == CmEvent::Kind::reclaimed) {
        cm.notify(worker, event.peer, {.kind = CmMessage::Kind::close, .request = event.request});
    }
}

// ---- The worker's ----

int Port::progress() noexcept {
    const std::scoped_lock lock{mutex};
    advance();
    if (events_ == 0) [[likely]] {
        return 0;
    }
    const int events = std::exchange(events_, 0);
    try {
        dispatch();
    } catch (const std::exception& problem) {
        set_all_failed(problem.what());
    }
    if (live_endpoints_ == 0 && !receiver_.has_connections() && events_ == 0) [[unlikely]] {
        activity_ = 0;
    }
    return events;
}

bool Port::arm() noexcept {
    const std::scoped_lock lock{mutex};
    bell_.silence();
    queues.completions().arm();
    advance();
    return events_ == 0;
}

void Port::dispatch() {
    if (!peer_events_.empty() || !to_purge_.empty()) [[unlikely]] {
        dispatch_ends();
        return;
    }
    dispatch_results();
    dispatch_arrivals();
}

// What another thread adds meanwhile counts as an event, and waits for the next call.
void Port::dispatch_results() {
    for (std::size_t left = results_.size(); left != 0; --left) {
        const auto [endpoint, token, result] = results_.front();
        results_.pop_front();
        const ferry_status status = endpoint->explain(result);
        if (token != nullptr) [[likely]] {
            call_up([&, token = token] { upcalls.completed(token, status); });
        } else if (endpoint->is_wanted()) {
            call_up([&, endpoint = endpoint] { upcalls.reached(endpoint->link(), endpoint, status); });
        }
    }
}

void Port::dispatch_arrivals() {
    for (std::size_t left = arrivals_.size(), count = 0; left != 0; left -= count) {
        count = std::min(left, Queues::batch);
        std::array<std::uint64_t, Queues::batch> ids;  // NOLINT(*-member-init)
        for (std::size_t index = 0; index < count; ++index) {
            const Arrival arrival = arrivals_[index];
            const std::byte* const data = queues.received(ids[index] = arrival.id);
            if (!arrival.tag) [[unlikely]] {
                accept(*arrival.sender, {data, arrival.size});
            } else if (void* const link = arrival.sender->link; link != nullptr) [[likely]] {
                call_up([&, tag = *arrival.tag] { kit::deliver(upcalls, link, tag, data, arrival.size); });
            }
        }
        queues.repost(std::span{ids}.first(count));
        for (std::size_t index = 0; index < count; ++index) {
            const Arrival arrival = arrivals_.front();
            arrivals_.pop_front();
            receiver_.on_consumed(*arrival.sender, arrival.request);
        }
    }
    if (receiver_.is_short()) [[unlikely]] {
        manage_soon();
    }
}

void Port::accept(Sender& sender, kit::Bytes introduction) {
    void* link = sender.link = nullptr;
    call_up([&] { upcalls.accept(upcalls.port, introduction.data(), introduction.size(), sender.peer.worker, &link); });
    if (link != nullptr) {
        peers_by_link_.emplace(link, sender.peer);
        sender.link = link;
    } else {
        disconnect(sender.peer, {0, kit::connection_in(introduction).own});
    }
}

// A peer's last messages come before its end. They are in the completion queue by now.
void Port::dispatch_ends() {
    const std::vector<CmEvent> events = std::exchange(peer_events_, {});
    const auto failed_before = static_cast<std::ptrdiff_t>(to_purge_.size());
    drain_cq();
    dispatch_results();
    dispatch_arrivals();

    const auto failed_meanwhile = static_cast<std::ptrdiff_t>(to_purge_.size());
    for (const CmEvent& event : events) {
        for (Endpoint* const endpoint : std::views::values(event.concerned_in(by_peer_))) {
            if (concerns(event, endpoint->link())) {
                endpoint->on_peer_event(event);
            }
        }
    }
    std::vector<Endpoint*> failed{to_purge_.begin(), to_purge_.begin() + failed_before};
    failed.insert(failed.end(), to_purge_.begin() + failed_meanwhile, to_purge_.end());
    to_purge_.erase(to_purge_.begin() + failed_meanwhile, to_purge_.end());
    to_purge_.erase(to_purge_.begin(), to_purge_.begin() + failed_before);
    for (Endpoint* const endpoint : failed) {
        endpoint->purge();
        dispatch_results();
        --live_endpoints_;
        endpoint->report_failure();
    }
    for (const CmEvent& event : events) {
        report_failed_senders(event);
    }
}

bool Port::concerns(const CmEvent& event, void* link) const {
    return !event.connection || kit::is_same_connection(kit::connection_of(upcalls, link), *event.connection);
}

// Reports the failure of senders to which this port has no endpoint: ferry replies on another rail, or could not
// connect.
void Port::report_failed_senders(const CmEvent& event) {
    if (!event.is_end()) {
        return;
    }
    std::vector<void*> gone;
    for (auto& [peer, sender] : receiver_.senders_in(event)) {
        if (sender.link != nullptr && concerns(event, sender.link)) {
            void* const link = std::exchange(sender.link, nullptr);
            if (std::ranges::count(values_in(by_peer_.equal_range(peer)), link, &Endpoint::link) == 0) {
                gone.push_back(link);
            }
        }
    }
    if (event.peer.worker == CmEvent::all_workers) {
        receiver_.forget_senders_in(event);
    }
    for (void* const link : gone) {
        call_up([&] { upcalls.failed(link, event.kind == CmEvent::Kind::finished ? 1 : 0, event.reason.c_str()); });
    }
}

}  // namespace ferry::verbs
