#pragma once

#include <bitset>
#include <list>

#include "core/core.hpp"

namespace ferry::am {

using core::Bytes;
using core::Endpoint;
using core::Header;

/// A message that has arrived before its handler was set, or behind one that has.
struct EarlyMessage {
    Header header;
    std::vector<std::byte> data;
};

/// What am keeps for one endpoint.
struct EndpointState : core::LayerState {
    static constexpr std::size_t slot = 1;

    std::list<EarlyMessage> early;  // the oldest first
    std::size_t early_bytes = 0;
    std::uint32_t long_puts = 0;  // under way
};

inline EndpointState& state_of(const Endpoint& endpoint) { return endpoint.state<EndpointState>(); }

/// Runs the user's handlers, and sees to it that each request gets a reply or an answer.
class Receiver final : public core::Layer {
public:
    /// The request whose handler is running.
    struct OpenRequest {
        Endpoint* endpoint = nullptr;  // null if there is none, or it has had its reply
        Header header{0};
        bool replied = false;
        std::uint64_t serial = 0;
    };

    explicit Receiver(core::Worker& worker);

    void set_handler(std::uint32_t id, ferry_handler handler, void* arg);
    /// Makes the id's messages fail at their senders, rather than wait for a handler.
    void refuse(std::uint32_t id);
    /// For a child of fork(), which may return into the poll that it was made in.
    void remove_handlers() { handlers_ = {}; }

    [[nodiscard]] OpenRequest& open_request() { return open_; }
    /// The data of the latest message that a handler was given. It may be gone.
    [[nodiscard]] Bytes current_data() const { return current_data_; }

    void add_endpoint(Endpoint& endpoint) override;
    void discard(Endpoint& endpoint) override;
    void check(support::Duration now) override;
    [[nodiscard]] bool needs_check() const override { return early_since_.has_value(); }
    void report(const Endpoint* endpoint, core::PendingReport& pending) override;
    void close() override;
    void reset() override;

private:
    struct Handler {
        ferry_handler run = nullptr;
        void* arg = nullptr;
    };

    [[nodiscard]] bool lacks_handler(Header header) const {
        return handlers_[header.handler()].run == nullptr && !refused_[header.handler()] && !closed_;
    }

    void receive(Endpoint& endpoint, Header header, Bytes data);
    void receive_slowly(Endpoint& endpoint, Header header, Bytes data);
    void defer(Endpoint& endpoint, Header header, Bytes data);
    void handle(Endpoint& endpoint, Header header, Bytes data);
    ferry_status run_handler(Endpoint& endpoint, Header header, Bytes data);

    void keep_early(Endpoint& endpoint, Header header, Bytes data);
    [[nodiscard]] bool has_too_many_early(const Endpoint& endpoint) const;
    void deliver_early_later();
    static void drop(Endpoint& endpoint, Header header) noexcept;
    void deliver_early() noexcept;

    std::uint32_t fast_below_ = FERRY_HANDLERS;  // 0 while any message is early
    Bytes current_data_;
    core::Worker& worker_;
    OpenRequest open_;
    bool closed_ = false;
    bool early_due_ = false;
    std::vector<Endpoint*> with_early_;
    std::size_t early_bytes_ = 0;
    std::optional<support::Duration> early_since_;  // until the warning has been given
    std::array<Handler, FERRY_HANDLERS> handlers_{};
    std::bitset<FERRY_HANDLERS> refused_;
};

}  // namespace ferry::am
