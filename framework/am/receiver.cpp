#include "am/receiver.hpp"

#include "am/frame.hpp"

namespace ferry::am {
namespace {

// When all early messages exceed the first, each peer that has more than the second is paused.
constexpr std::size_t most_early_bytes = std::size_t{16} << 20U;
constexpr std::size_t early_bytes_per_peer = std::size_t{64} << 10U;
constexpr std::chrono::seconds warning_after{10};
// A sender that floods and never polls must not fill the pending queue with refusals.
constexpr std::size_t most_queued_refusals = 64;

std::size_t cost_of(const EarlyMessage& message) { return 128 + message.data.size(); }

// The error for a message of ours that the peer has dropped. Only a Long has another reason than a missing handler.
ferry_status dropped_by(ferry_peer peer, Header refusal) {
    if (refusal.status() != FERRY_ERR_NO_HANDLER) {
        return support::fail(refusal.status(),
                             "a Long for handler {} did not land, between this worker and {}: {}. Its region must stay "
                             "registered until then",
                             refusal.handler(), core::describe(peer), support::status_name(refusal.status()));
    }
    return support::fail(FERRY_ERR_NO_HANDLER, "{} has no handler {}, and refused a message for it",
                         core::describe(peer), refusal.handler());
}

bool runs_handler(Endpoint& endpoint, Header header) {
    const core::RequestSlot* const slot = header.kind() == Header::reply ? endpoint.credits.find(header) : nullptr;
    const bool is_awaited = slot != nullptr && slot->continuation == nullptr && !slot->replied;
    return header.kind() != Header::answer && header.status() == FERRY_DONE &&
           (header.kind() != Header::reply || is_awaited);
}

}  // namespace

// ---- From the module to the handler ----

// A header below `fast_below_` is that of a whole one-way message with no frame.
[[gnu::always_inline]] inline void Receiver::receive(Endpoint& endpoint, Header header, Bytes data) {
    const std::uint32_t id = header.bits();
    if (id < fast_below_ && handlers_[id].run != nullptr && !worker_.is_deferring()) [[likely]] {
        endpoint.lane.counters->received.eager.add(data.size());
        const ferry_message message{data.data(),  data.size(), endpoint.peer, id, FERRY_ONE_WAY,
                                    FERRY_MEDIUM, 0,           nullptr};
        current_data_ = data;
        handlers_[id].run(handlers_[id].arg, &message);
    } else {
        receive_slowly(endpoint, header, data);
    }
}

[[gnu::noinline]] void Receiver::receive_slowly(Endpoint& endpoint, Header header, Bytes data) {
    if (worker_.is_deferring()) [[unlikely]] {
        defer(endpoint, header, data);
    } else if ((lacks_handler(header) || !state_of(endpoint).early.empty()) && runs_handler(endpoint, header))
        [[unlikely]] {
        keep_early(endpoint, header, data);
    } else {
        handle(endpoint, header, data);
    }
}

[[gnu::noinline]] void Receiver::defer(Endpoint& endpoint, Header header, Bytes data) {
    auto later = [this, &endpoint, header, copy = std::vector<std::byte>{data.begin(), data.end()}] {
        if (endpoint.is_discarded()) {
            return;
        }
        if (const ferry_status status = support::guard([&] { receive_slowly(endpoint, header, copy); }); status < 0) {
            endpoint.set_failed(status);
        }
    };
    worker_.defer(std::move(later), data.size());
}

[[gnu::always_inline]] inline ferry_status Receiver::run_handler(Endpoint& endpoint, Header header, Bytes data) {
    const Handler& handler = handlers_[header.handler()];
    if (handler.run == nullptr) [[unlikely]] {
        if (closed_) {
            worker_.resources.log.warn(
                fmt::format("a worker is being destroyed with a message for handler {}, which is not set; set it, and "
                            "progress, before destroying the worker",
                            header.handler()));
        }
        return FERRY_ERR_NO_HANDLER;
    }
    ferry_message message{data.data(),  data.size(), endpoint.peer, header.handler(), header.kind(),
                          FERRY_MEDIUM, 0,           nullptr};
    if (const ferry_status status = header.is_framed() ? unframe(endpoint, header, message) : FERRY_DONE; status < 0)
        [[unlikely]] {
        return status;
    }
    if (message.category != FERRY_LONG) {
        endpoint.lane.counters->received.add(header.is_fragment(), message.size);
    }
    current_data_ = data;
    handler.run(handler.arg, &message);
    return FERRY_DONE;
}

void Receiver::handle(Endpoint& endpoint, Header header, Bytes data) {
    if (header.kind() == Header::request) {
        open_ = {&endpoint, header, false, open_.serial + 1};
        ++worker_.send_epoch;
        const ferry_status status = run_handler(endpoint, header, data);
        if (std::exchange(open_.endpoint, nullptr) != nullptr) {
            endpoint.answer(header, status);
        }
        open_.replied = false;
    } else if (header.kind() == Header::one_way) {
        // With a status, it is the peer's refusal of a message of ours.
        if (header.status() < 0) {
            endpoint.complete(nullptr, dropped_by(endpoint.peer, header));
        } else if (const ferry_status status = run_handler(endpoint, header, data);
                   status < 0 && endpoint.queued_messages() < most_queued_refusals) {
            endpoint.send_or_queue({header.handler(), Header::one_way, 0, status}, {});
        }
    } else if (const core::RequestSlot* const slot = endpoint.slot_for(header)) {
        ferry_status status = FERRY_DONE;
        if (header.kind() == Header::answer) {
            status = header.status() < 0 ? dropped_by(endpoint.peer, header) : FERRY_DONE;
        } else if (slot->continuation == nullptr) {  // it has one if it was cancelled
            status = run_handler(endpoint, header, data);
            if (status == FERRY_ERR_NO_HANDLER) {
                support::fail(status, "{} replied to handler {}, which this worker has not set",
                              core::describe(endpoint.peer), header.handler());
            }
        }
        endpoint.close_request(header.slot(), status);
    }
}

// ---- Messages that wait for their handler ----

// Messages are ordered, so those that follow an early one wait too.
void Receiver::keep_early(Endpoint& endpoint, Header header, Bytes data) {
    EndpointState& state = state_of(endpoint);
    with_early_.reserve(with_early_.size() + 1);
    const std::size_t cost = cost_of(state.early.emplace_back(EarlyMessage{header, {data.begin(), data.end()}}));
    early_bytes_ += cost;
    state.early_bytes += cost;
    if (state.early.size() == 1) {
        early_since_ = with_early_.empty() ? support::Clock::now().time_since_epoch() : early_since_;
        with_early_.push_back(&endpoint);
        fast_below_ = 0;
        endpoint.set_undelivered(true);
    }
    if (header.kind() == Header::reply) {
        endpoint.credits.find(header)->replied = true;
    }
    if (has_too_many_early(endpoint) && !endpoint.has_failed()) {
        endpoint.pause(true);
    }
}

bool Receiver::has_too_many_early(const Endpoint& endpoint) const {
    return early_bytes_ > most_early_bytes && state_of(endpoint).early_bytes > early_bytes_per_peer;
}

void Receiver::deliver_early_later() {
    if (!with_early_.empty() && !early_due_) {
        worker_.defer([this] { deliver_early(); });
        early_due_ = true;
    }
}

void Receiver::discard(Endpoint& endpoint) {
    if (!state_of(endpoint).early.empty()) {
        deliver_early_later();
    }
}

// The purge has left the request of an early reply open.
void Receiver::drop(Endpoint& endpoint, Header header) noexcept {
    if (header.kind() == Header::reply && endpoint.credits.find(header) != nullptr) {
        endpoint.close_request(header.slot(), endpoint.status());
    }
}

void Receiver::deliver_early() noexcept {
    early_due_ = false;
    for (Endpoint* endpoint : with_early_) {
        EndpointState& state = state_of(*endpoint);
        while (!state.early.empty() && (endpoint->is_discarded() || !lacks_handler(state.early.front().header))) {
            const EarlyMessage message = std::move(state.early.front());
            state.early.pop_front();
            early_bytes_ -= cost_of(message);
            state.early_bytes -= cost_of(message);
            if (endpoint->is_discarded()) {
                drop(*endpoint, message.header);
            } else if (const ferry_status status =
                           support::guard([&] { handle(*endpoint, message.header, message.data); });
                       status < 0) {
                endpoint->set_failed(status);
            }
        }
    }
    for (Endpoint* endpoint : with_early_) {
        if (!has_too_many_early(*endpoint)) {
            endpoint->pause(false);
        }
        endpoint->set_undelivered(!state_of(*endpoint).early.empty());
    }
    std::erase_if(with_early_, [](const Endpoint* endpoint) { return state_of(*endpoint).early.empty(); });
    if (with_early_.empty()) {
        early_since_.reset();
        fast_below_ = FERRY_HANDLERS;
    }
}

// ---- For the user and the worker ----

Receiver::Receiver(core::Worker& worker) : worker_{worker} {
    worker.add_layer(*this);
    worker.set_user_handler<&Receiver::receive>(*this, "an active message");
}

void Receiver::set_handler(std::uint32_t id, ferry_handler handler, void* arg) {
    deliver_early_later();
    handlers_.at(id) = {handler, arg};
    refused_.reset(id);
}

void Receiver::refuse(std::uint32_t id) {
    set_handler(id, nullptr, nullptr);
    refused_.set(id);
}

void Receiver::add_endpoint(Endpoint& endpoint) {
    endpoint.states[EndpointState::slot] = std::make_unique<EndpointState>();
}

void Receiver::check(support::Duration now) {
    if (early_since_ && now - *early_since_ > warning_after) {
        early_since_.reset();
        const Endpoint& endpoint = *with_early_.front();
        worker_.resources.log.warn(fmt::format(
            "a message from {} waits for handler {}, and blocks that peer's later messages; set the handler",
            core::describe(endpoint.peer), state_of(endpoint).early.front().header.handler()));
    }
}

void Receiver::report(const Endpoint* endpoint, core::PendingReport& pending) {
    if (endpoint == nullptr) {
        return;
    }
    if (const std::list<EarlyMessage>& early = state_of(*endpoint).early; !early.empty()) {
        pending.add(fmt::format("holds a message for handler {}, which is not set", early.front().header.handler()),
                    early.size());
    }
    pending.add("waits for the answer to a request", endpoint->credits.spent(false));
}

void Receiver::close() {
    closed_ = true;
    deliver_early_later();
}

void Receiver::reset() {
    closed_ = false;
    refused_.reset();
    handlers_ = {};
}

}  // namespace ferry::am
