#include "am/receiver.hpp"

#include "support/copy.hpp"

namespace ferry::base {
namespace {

using support::error;

// Beyond the first from all peers, each that has more than the second is paused.
constexpr std::size_t most_early_bytes = std::size_t{16} << 20U;
constexpr std::size_t early_bytes_per_peer = std::size_t{64} << 10U;
constexpr std::chrono::seconds warning_after{10};

std::size_t cost_of(const EarlyMessage& message) { return 128 + message.data.size(); }

[[noreturn, gnu::cold]] void throw_malformed(const char* what) { throw error(FERRY_ERR_PROTOCOL, "it sent {}", what); }

// Only a Long has another reason than the lack of a handler.
ferry_status dropped_by(ferry_peer peer, std::uint32_t handler, ferry_status why) {
    if (why != FERRY_ERR_NO_HANDLER) {
        return support::fail(why,
                             "a Long for handler {} did not land, between this worker and {}: {}. Its region must stay "
                             "registered until then",
                             handler, describe(peer), support::status_name(why));
    }
    return support::fail(FERRY_ERR_NO_HANDLER, "{} has no handler {}, and refused a message for it", describe(peer),
                         handler);
}

bool holds_credit(const Endpoint& endpoint, Header tag) {
    return tag.slot() < endpoint.slots.size() && endpoint.slots[tag.slot()].open;
}

bool awaits_reply(const Endpoint& endpoint, Header tag) {
    return holds_credit(endpoint, tag) && endpoint.slots[tag.slot()].continuation == nullptr &&
           !endpoint.slots[tag.slot()].replied;
}

}  // namespace

Inbox::Inbox(EndpointTable& endpoints, Outbox& outbox, CompletionDispatcher& completions, Scheduler& scheduler,
             support::Log& log)
    : endpoints_{endpoints}, outbox_{outbox}, completions_{completions}, scheduler_{scheduler}, log_{log} {
    handler_of(Service::echo) = {[](void* arg, Endpoint& endpoint, Header request, Bytes) {
                                     static_cast<Outbox*>(arg)->answer(endpoint, request, FERRY_DONE);
                                 },
                                 &outbox};
}

void Inbox::deliver_other(Endpoint& endpoint, Header tag, Bytes data) noexcept {
    try {
        if (tag.is_piece()) [[unlikely]] {
            assemble(endpoint, tag, data);
        } else {
            dispatch(endpoint, tag, data);
        }
    } catch (const std::exception&) {
        endpoints_.set_failed(endpoint, support::status_of_exception());
    }
}

void Inbox::assemble(Endpoint& endpoint, Header tag, Bytes piece) {
    if (!endpoint.assembly.bytes) {
        std::uint64_t size = 0;
        if (piece.size() >= sizeof size) {
            std::memcpy(&size, piece.data(), sizeof size);
        }
        if (size - 1 >= FERRY_MAX_MESSAGE + largest_frame) {
            throw_malformed("the start of a message of an impossible size");
        }
        endpoint.assembly = outbox_.blocks.take(size);
        endpoint.assembly_rest = {endpoint.assembly.bytes.get(), size};
        piece = piece.subspan(sizeof size);
    }
    if (piece.size() > endpoint.assembly_rest.size()) {
        throw_malformed("more of a message than it had announced");
    }
    support::copy(endpoint.assembly_rest.data(), piece.data(), piece.size());
    endpoint.assembly_rest = endpoint.assembly_rest.subspan(piece.size());
    if (endpoint.assembly_rest.empty()) {
        support::Block whole = std::move(endpoint.assembly);
        dispatch(endpoint, tag, {whole.bytes.get(), endpoint.assembly_rest.data()});
        outbox_.blocks.give_back(std::move(whole));
    }
}

[[gnu::always_inline]] inline void Inbox::dispatch(Endpoint& endpoint, Header tag, Bytes data) {
    if (!tag.is_service()) {
        if (completions_.postponing()) [[unlikely]] {
            postpone(endpoint, tag, data);
        } else {
            dispatch_to_user(endpoint, tag, data);
        }
    } else if (tag.kind() == Header::answer) {
        take_answer(endpoint, tag, data);
    } else if (const std::uint32_t index = tag.handler() - FERRY_HANDLERS;
               index < services_.size() && tag.kind() == services_[index].takes) {
        services_[index].run(services_[index].arg, endpoint, tag, data);
    } else {
        throw_malformed("a message for a service that does not exist");
    }
}

void Inbox::postpone(Endpoint& endpoint, Header tag, Bytes data) {
    auto later = [this, &endpoint, tag, copy = std::vector<std::byte>{data.begin(), data.end()}] {
        if (const ferry_status status = support::guard([&] { dispatch_to_user(endpoint, tag, copy); }); status < 0) {
            endpoints_.set_failed(endpoint, status);
        }
    };
    completions_.postpone(std::move(later), data.size());
}

void Inbox::dispatch_to_user(Endpoint& endpoint, Header tag, Bytes data) {
    // Messages are ordered, so all that follow an early one wait too. What runs no handler need not.
    if ((lacks_handler(tag) || !endpoint.early.empty()) && tag.kind() != Header::answer && tag.status() == FERRY_DONE &&
        (tag.kind() != Header::reply || awaits_reply(endpoint, tag))) [[unlikely]] {
        keep_early(endpoint, tag, data);
    } else {
        handle(endpoint, tag, data);
    }
}

void Inbox::keep_early(Endpoint& endpoint, Header tag, Bytes data) {
    with_early_.reserve(with_early_.size() + 1);
    const std::size_t cost = cost_of(endpoint.early.emplace_back(EarlyMessage{tag, {data.begin(), data.end()}}));
    early_bytes_ += cost;
    endpoint.early_bytes += cost;
    if (endpoint.early.size() == 1) {
        early_since_ = with_early_.empty() ? support::coarse_now() : early_since_;
        with_early_.push_back(&endpoint);
        update_direct();
    }
    if (tag.kind() == Header::reply) {
        endpoint.slots[tag.slot()].replied = true;
    }
    if (has_too_many_early(endpoint) && !endpoint.failure) {
        EndpointTable::pause(endpoint, true);
    }
}

bool Inbox::has_too_many_early(const Endpoint& endpoint) const {
    return early_bytes_ > most_early_bytes && endpoint.early_bytes > early_bytes_per_peer;
}

int Inbox::deliver_early() noexcept {
    int events = 0;
    early_due_ = false;
    for (Endpoint* endpoint : with_early_) {
        for (; !endpoint->early.empty() && !lacks_handler(endpoint->early.front().tag); ++events) {
            const EarlyMessage message = std::move(endpoint->early.front());
            endpoint->early.pop_front();
            early_bytes_ -= cost_of(message);
            endpoint->early_bytes -= cost_of(message);
            if (const ferry_status status = support::guard([&] { handle(*endpoint, message.tag, message.data); });
                status < 0) {
                endpoints_.set_failed(*endpoint, status);
            }
        }
    }
    for (Endpoint* endpoint : with_early_) {
        if (!has_too_many_early(*endpoint)) {
            EndpointTable::pause(*endpoint, false);
        }
        if (endpoint->early.empty() && endpoint->failure) {
            endpoints_.put_back(*endpoint);
        }
    }
    std::erase_if(with_early_, [](const Endpoint* endpoint) { return endpoint->early.empty(); });
    early_since_ = with_early_.empty() ? std::nullopt : early_since_;
    update_direct();
    return events;
}

void Inbox::warn_of_early(support::Duration now) {
    if (early_since_ && now - *early_since_ > warning_after) {
        early_since_.reset();
        const Endpoint& endpoint = *with_early_.front();
        log_.warn(fmt::format(
            "a message from {} waits for handler {}, and that peer's later ones wait behind it; set the handler",
            describe(endpoint.peer), endpoint.early.front().tag.handler()));
    }
}

void Inbox::handle(Endpoint& endpoint, Header tag, Bytes data) {
    if (tag.kind() == Header::request) {
        open_ = {&endpoint, tag, false, open_.serial + 1};
        const ferry_status status = run_handler(endpoint, tag, data);
        if (std::exchange(open_.endpoint, nullptr) != nullptr) {
            outbox_.answer(endpoint, tag, status);
        }
        open_.replied = false;
    } else if (tag.kind() == Header::one_way) {
        if (tag.status() < 0) {
            completions_.finish(nullptr, endpoint.peer, dropped_by(endpoint.peer, tag.handler(), tag.status()));
        } else if (const ferry_status status = run_handler(endpoint, tag, data); status < 0) {
            turn_away(endpoint, tag, status);
        }
    } else if (!holds_credit(endpoint, tag)) {
        if (!endpoint.failure) {
            throw_malformed("an answer to no request");
        }
    } else if (tag.kind() == Header::answer) {
        outbox_.close_request(endpoint, tag.slot(),
                              tag.status() < 0 ? dropped_by(endpoint.peer, tag.handler(), tag.status()) : FERRY_DONE);
    } else {
        const bool cancelled = endpoint.slots[tag.slot()].continuation != nullptr;
        const ferry_status status = cancelled ? FERRY_DONE : run_handler(endpoint, tag, data);
        if (status == FERRY_ERR_NO_HANDLER) {
            support::fail(status, "{} replied to handler {}, which this worker has not set", describe(endpoint.peer),
                          tag.handler());
        }
        outbox_.close_request(endpoint, tag.slot(), status);
    }
}

[[gnu::always_inline]] inline void Inbox::take_answer(Endpoint& endpoint, Header tag, Bytes data) {
    if (!holds_credit(endpoint, tag)) [[unlikely]] {
        if (endpoint.failure) {
            return;
        }
        throw_malformed("an answer to no request");
    }
    const ferry_status status = tag.status();
    if (status < 0) [[unlikely]] {
        support::fail(status, "the target reports: {}", support::status_name(status));
    } else if (const std::span<std::byte> room = endpoint.slots[tag.slot()].answer; room.size() == data.size()) {
        support::copy(room.data(), data.data(), data.size());
    } else {
        throw_malformed("an answer of the wrong size");
    }
    outbox_.close_request(endpoint, tag.slot(), status);
}

[[gnu::always_inline]] inline ferry_status Inbox::run_handler(Endpoint& endpoint, Header tag, Bytes data) {
    const Handler& handler = handlers_[tag.handler()];
    if (handler.run == nullptr) [[unlikely]] {
        if (closed_) {
            log_.warn(
                fmt::format("a worker ends with a message for handler {}, which is not set; set it, and progress, "
                            "before destroying the worker",
                            tag.handler()));
        }
        return FERRY_ERR_NO_HANDLER;
    }
    ferry_message message{data.data(), data.size(), endpoint.peer, tag.handler(), tag.kind(), FERRY_MEDIUM, 0, nullptr};
    if (const ferry_status status = tag.is_framed() ? layer_->unframe(endpoint, tag, message) : FERRY_DONE; status < 0)
        [[unlikely]] {
        return status;
    }
    if (message.category != FERRY_LONG) {
        MessageCounters& received = endpoint.lane.counters->received;
        (tag.is_piece() ? received.streamed : received.eager).add(message.size);
    }
    lent_ = data;
    handler.run(handler.arg, &message);
    return FERRY_DONE;
}

void Inbox::turn_away(Endpoint& endpoint, Header tag, ferry_status why) {
    // A sender that floods and never listens must not fill the backlog with refusals.
    constexpr std::size_t enough = 64;
    if (endpoint.backlog.size() < enough) {
        outbox_.send_or_queue(endpoint, Header::refusal(tag.handler(), why), {});
    }
}

}  // namespace ferry::base
