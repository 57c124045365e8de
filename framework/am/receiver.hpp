// Messages on their way in: checking, reassembly, handlers, and the answer that every request gets.
#pragma once

#include <bitset>

#include "core/layer.hpp"
#include "core/outbox.hpp"

namespace ferry::base {

/// A handler of ferry's own. If it takes requests, it must see to it that each is answered, now or later.
struct ServiceHandler {
    void (*run)(void* arg, Endpoint& endpoint, Header request, Bytes data) = nullptr;
    void* arg = nullptr;
    Header::Kind takes = Header::request;
};

class Inbox {
public:
    /// The user's request whose handler is running.
    struct OpenRequest {
        Endpoint* endpoint = nullptr;  // null if there is none, or it has had its reply
        Header tag{0};
        bool replied = false;
        std::uint64_t serial = 0;
    };

    Inbox(EndpointTable& endpoints, Outbox& outbox, CompletionDispatcher& completions, Scheduler& scheduler,
          support::Log& log);

    void set_handler(std::uint32_t id, ferry_handler handler, void* arg) {
        handlers_.at(id) = {handler, arg};
        refused_.reset(id);
        review_early();
    }
    void refuse(std::uint32_t id) {
        set_handler(id, nullptr, nullptr);
        refused_.set(id);
    }
    ServiceHandler& handler_of(Service service) {
        return services_.at(static_cast<std::uint32_t>(service) - FERRY_HANDLERS);
    }
    /// Makes Member(endpoint, tag, data) of `owner` the service's handler.
    template <auto Member, class Owner>
    void provide(Service service, Owner& owner, Header::Kind takes = Header::request) {
        handler_of(service) = {[](void* self, Endpoint& endpoint, Header tag, Bytes data) {
                                   (static_cast<Owner*>(self)->*Member)(endpoint, tag, data);
                               },
                               &owner, takes};
    }
    void set_layer(Layer& layer) { layer_ = &layer; }
    /// For the end of a worker: from now on a message that finds no handler is refused.
    void close() {
        closed_ = true;
        review_early();
    }
    /// For its next owner.
    void reopen() {
        closed_ = false;
        refused_.reset();
        handlers_ = {};
    }
    /// While the progress thread polls, the user's messages and completions wait with the completions.
    void set_in_progress_thread(bool inside) {
        completions_.set_postponing(inside);
        update_direct();
    }

    /// Whether early messages may have got their handler.
    [[nodiscard]] bool has_early_due() const { return early_due_; }
    /// Runs those. Returns how many things happened.
    int deliver_early() noexcept;
    /// Warns, once, of an early message that has waited for long. Until then a wait must not sleep for ever.
    void warn_of_early(support::Duration now);
    [[nodiscard]] bool owes_warning() const { return early_since_.has_value(); }

    /// The data of the latest message that a handler was given. It may be gone.
    [[nodiscard]] Bytes lent() const { return lent_; }
    /// In a child of fork(), whose interrupted poll may go on.
    void remove_handlers() { handlers_ = {}; }

    [[nodiscard]] std::uint64_t requests_handled() const { return open_.serial; }
    [[nodiscard]] OpenRequest& open_request() { return open_; }

    [[gnu::always_inline]] void deliver(Endpoint& endpoint, std::uint32_t tag, Bytes data) noexcept {
        if (tag < direct_below_ && handlers_[tag].run != nullptr) [[likely]] {
            endpoint.lane.counters->received.eager.add(data.size());
            const ferry_message message{data.data(),  data.size(), endpoint.peer, tag, FERRY_ONE_WAY,
                                        FERRY_MEDIUM, 0,           nullptr};
            lent_ = data;
            handlers_[tag].run(handlers_[tag].arg, &message);
        } else if (tag == static_cast<std::uint32_t>(Service::eager)) {
            const ServiceHandler& eager = services_[tag - FERRY_HANDLERS];
            eager.run(eager.arg, endpoint, Header{tag}, data);
        } else {
            deliver_other(endpoint, Header{tag}, data);
        }
    }

private:
    struct Handler {
        ferry_handler run = nullptr;
        void* arg = nullptr;
    };

    void update_direct() { direct_below_ = completions_.postponing() || !with_early_.empty() ? 0 : FERRY_HANDLERS; }
    void review_early() {
        if (!with_early_.empty()) {
            early_due_ = scheduler_.due = true;
        }
    }
    [[nodiscard]] bool lacks_handler(Header tag) const {
        return handlers_[tag.handler()].run == nullptr && !refused_[tag.handler()] && !closed_;
    }

    void deliver_other(Endpoint& endpoint, Header tag, Bytes data) noexcept;
    void assemble(Endpoint& endpoint, Header tag, Bytes piece);
    void dispatch(Endpoint& endpoint, Header tag, Bytes data);
    void dispatch_to_user(Endpoint& endpoint, Header tag, Bytes data);
    void keep_early(Endpoint& endpoint, Header tag, Bytes data);
    [[nodiscard]] bool has_too_many_early(const Endpoint& endpoint) const;
    void handle(Endpoint& endpoint, Header tag, Bytes data);
    void postpone(Endpoint& endpoint, Header tag, Bytes data);
    void take_answer(Endpoint& endpoint, Header tag, Bytes data);
    ferry_status run_handler(Endpoint& endpoint, Header tag, Bytes data);
    void turn_away(Endpoint& endpoint, Header tag, ferry_status why);

    std::uint32_t direct_below_ = FERRY_HANDLERS;
    Bytes lent_;
    OpenRequest open_;
    bool closed_ = false;
    bool early_due_ = false;
    std::vector<Endpoint*> with_early_;
    std::size_t early_bytes_ = 0;
    std::optional<support::Duration> early_since_;
    Layer* layer_ = nullptr;
    EndpointTable& endpoints_;
    Outbox& outbox_;
    CompletionDispatcher& completions_;
    Scheduler& scheduler_;
    support::Log& log_;
    std::array<Handler, FERRY_HANDLERS> handlers_{};
    std::bitset<FERRY_HANDLERS> refused_;
    std::array<ServiceHandler, static_cast<std::uint32_t>(Service::end) - FERRY_HANDLERS> services_{};
};

}  // namespace ferry::base
