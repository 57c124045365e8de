#include "base/inbox.hpp"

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

bool holds_credit(const Link& link, Tag tag) { return tag.slot() < link.claims.size() && link.claims[tag.slot()].open; }

bool awaits_reply(const Link& link, Tag tag) {
    return holds_credit(link, tag) && link.claims[tag.slot()].continuation == nullptr &&
           !link.claims[tag.slot()].replied;
}

}  // namespace

Inbox::Inbox(Links& links, Outbox& outbox, Reporter& reporter, Chores& chores, support::Log& log)
    : links_{links}, outbox_{outbox}, reporter_{reporter}, chores_{chores}, log_{log} {
    handler_of(Service::echo) = {
        [](void* arg, Link& link, Tag request, Bytes) { static_cast<Outbox*>(arg)->answer(link, request, FERRY_DONE); },
        &outbox};
}

void Inbox::deliver_other(Link& link, Tag tag, Bytes data) noexcept {
    try {
        if (tag.is_piece()) [[unlikely]] {
            assemble(link, tag, data);
        } else {
            dispatch(link, tag, data);
        }
    } catch (const std::exception&) {
        links_.condemn(link, support::status_of_exception());
    }
}

void Inbox::assemble(Link& link, Tag tag, Bytes piece) {
    if (!link.assembly.bytes) {
        std::uint64_t size = 0;
        if (piece.size() >= sizeof size) {
            std::memcpy(&size, piece.data(), sizeof size);
        }
        if (size - 1 >= FERRY_MAX_MESSAGE + largest_frame) {
            throw_malformed("the start of a message of an impossible size");
        }
        link.assembly = outbox_.blocks.take(size);
        link.assembly_rest = {link.assembly.bytes.get(), size};
        piece = piece.subspan(sizeof size);
    }
    if (piece.size() > link.assembly_rest.size()) {
        throw_malformed("more of a message than it had announced");
    }
    support::copy(link.assembly_rest.data(), piece.data(), piece.size());
    link.assembly_rest = link.assembly_rest.subspan(piece.size());
    if (link.assembly_rest.empty()) {
        support::Block whole = std::move(link.assembly);
        dispatch(link, tag, {whole.bytes.get(), link.assembly_rest.data()});
        outbox_.blocks.give_back(std::move(whole));
    }
}

[[gnu::always_inline]] inline void Inbox::dispatch(Link& link, Tag tag, Bytes data) {
    if (!tag.is_service()) {
        if (reporter_.postponing()) [[unlikely]] {
            postpone(link, tag, data);
        } else {
            dispatch_to_user(link, tag, data);
        }
    } else if (tag.kind() == Tag::answer) {
        take_answer(link, tag, data);
    } else if (const std::uint32_t index = tag.handler() - FERRY_HANDLERS;
               index < services_.size() && tag.kind() == services_[index].takes) {
        services_[index].run(services_[index].arg, link, tag, data);
    } else {
        throw_malformed("a message for a service that does not exist");
    }
}

void Inbox::postpone(Link& link, Tag tag, Bytes data) {
    auto later = [this, &link, tag, copy = std::vector<std::byte>{data.begin(), data.end()}] {
        if (const ferry_status status = support::guard([&] { dispatch_to_user(link, tag, copy); }); status < 0) {
            links_.condemn(link, status);
        }
    };
    reporter_.postpone(std::move(later), data.size());
}

void Inbox::dispatch_to_user(Link& link, Tag tag, Bytes data) {
    // Messages are ordered, so all that follow an early one wait too. What runs no handler need not.
    if ((lacks_handler(tag) || !link.early.empty()) && tag.kind() != Tag::answer && tag.status() == FERRY_DONE &&
        (tag.kind() != Tag::reply || awaits_reply(link, tag))) [[unlikely]] {
        keep_early(link, tag, data);
    } else {
        handle(link, tag, data);
    }
}

void Inbox::keep_early(Link& link, Tag tag, Bytes data) {
    with_early_.reserve(with_early_.size() + 1);
    const std::size_t cost = cost_of(link.early.emplace_back(EarlyMessage{tag, {data.begin(), data.end()}}));
    early_bytes_ += cost;
    link.early_bytes += cost;
    if (link.early.size() == 1) {
        early_since_ = with_early_.empty() ? support::coarse_now() : early_since_;
        with_early_.push_back(&link);
        update_direct();
    }
    if (tag.kind() == Tag::reply) {
        link.claims[tag.slot()].replied = true;
    }
    if (has_too_many_early(link) && !link.failure) {
        Links::pause(link, true);
    }
}

bool Inbox::has_too_many_early(const Link& link) const {
    return early_bytes_ > most_early_bytes && link.early_bytes > early_bytes_per_peer;
}

int Inbox::deliver_early() noexcept {
    int events = 0;
    early_due_ = false;
    for (Link* link : with_early_) {
        for (; !link->early.empty() && !lacks_handler(link->early.front().tag); ++events) {
            const EarlyMessage message = std::move(link->early.front());
            link->early.pop_front();
            early_bytes_ -= cost_of(message);
            link->early_bytes -= cost_of(message);
            if (const ferry_status status = support::guard([&] { handle(*link, message.tag, message.data); });
                status < 0) {
                links_.condemn(*link, status);
            }
        }
    }
    for (Link* link : with_early_) {
        if (!has_too_many_early(*link)) {
            Links::pause(*link, false);
        }
        if (link->early.empty() && link->failure) {
            links_.put_back(*link);
        }
    }
    std::erase_if(with_early_, [](const Link* link) { return link->early.empty(); });
    early_since_ = with_early_.empty() ? std::nullopt : early_since_;
    update_direct();
    return events;
}

void Inbox::warn_of_early(support::Duration now) {
    if (early_since_ && now - *early_since_ > warning_after) {
        early_since_.reset();
        const Link& link = *with_early_.front();
        log_.warn(fmt::format(
            "a message from {} waits for handler {}, and that peer's later ones wait behind it; set the handler",
            describe(link.peer), link.early.front().tag.handler()));
    }
}

void Inbox::handle(Link& link, Tag tag, Bytes data) {
    if (tag.kind() == Tag::request) {
        open_ = {&link, tag, false, open_.serial + 1};
        const ferry_status status = run_handler(link, tag, data);
        if (std::exchange(open_.link, nullptr) != nullptr) {
            outbox_.answer(link, tag, status);
        }
        open_.replied = false;
    } else if (tag.kind() == Tag::one_way) {
        if (tag.status() < 0) {
            reporter_.finish(nullptr, link.peer, dropped_by(link.peer, tag.handler(), tag.status()));
        } else if (const ferry_status status = run_handler(link, tag, data); status < 0) {
            turn_away(link, tag, status);
        }
    } else if (!holds_credit(link, tag)) {
        if (!link.failure) {
            throw_malformed("an answer to no request");
        }
    } else if (tag.kind() == Tag::answer) {
        outbox_.close_claim(link, tag.slot(),
                            tag.status() < 0 ? dropped_by(link.peer, tag.handler(), tag.status()) : FERRY_DONE);
    } else {
        const bool cancelled = link.claims[tag.slot()].continuation != nullptr;
        const ferry_status status = cancelled ? FERRY_DONE : run_handler(link, tag, data);
        if (status == FERRY_ERR_NO_HANDLER) {
            support::fail(status, "{} replied to handler {}, which this worker has not set", describe(link.peer),
                          tag.handler());
        }
        outbox_.close_claim(link, tag.slot(), status);
    }
}

[[gnu::always_inline]] inline void Inbox::take_answer(Link& link, Tag tag, Bytes data) {
    if (!holds_credit(link, tag)) [[unlikely]] {
        if (link.failure) {
            return;
        }
        throw_malformed("an answer to no request");
    }
    const ferry_status status = tag.status();
    if (status < 0) [[unlikely]] {
        support::fail(status, "the target reports: {}", support::status_name(status));
    } else if (const std::span<std::byte> room = link.claims[tag.slot()].answer; room.size() == data.size()) {
        support::copy(room.data(), data.data(), data.size());
    } else {
        throw_malformed("an answer of the wrong size");
    }
    outbox_.close_claim(link, tag.slot(), status);
}

[[gnu::always_inline]] inline ferry_status Inbox::run_handler(Link& link, Tag tag, Bytes data) {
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
    ferry_message message{data.data(), data.size(), link.peer, tag.handler(), tag.kind(), FERRY_MEDIUM, 0, nullptr};
    if (const ferry_status status = tag.is_framed() ? layer_->unframe(link, tag, message) : FERRY_DONE; status < 0)
        [[unlikely]] {
        return status;
    }
    if (message.category != FERRY_LONG) {
        MessageTallies& received = link.lane.tallies->received;
        (tag.is_piece() ? received.streamed : received.eager).add(message.size);
    }
    lent_ = data;
    handler.run(handler.arg, &message);
    return FERRY_DONE;
}

void Inbox::turn_away(Link& link, Tag tag, ferry_status why) {
    // A sender that floods and never listens must not fill the backlog with refusals.
    constexpr std::size_t enough = 64;
    if (link.backlog.size() < enough) {
        outbox_.insist(link, Tag::refusal(tag.handler(), why), {});
    }
}

}  // namespace ferry::base
