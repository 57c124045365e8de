// How connections end for good, and how their endpoints are freed.
//
// Removal in order: the remover waits until it is idle with the peer, flushes, and sends a goodbye. The peer answers
// with its own. Neither side accepts a new operation after its goodbye, so each has then had all the other's messages.
// The remover drains its last replies and disconnects. Removal at once only disconnects.
//
// A failed endpoint is retired when it is removed, when a new connection takes its place, or when its end has been
// reported and nobody keeps its peer. It is then purged, released by its modules, and freed once nothing holds it.
#pragma once

#include "core/endpoint.hpp"

namespace ferry::core {

class Departures {
public:
    explicit Departures(Worker& worker) : worker_{worker} {}

    ferry_status remove(std::uint32_t rank, ferry_removal how, ferry_completion* completion);
    /// For a failed endpoint that is replaceable.
    void retire(Endpoint& endpoint) noexcept;
    /// For an endpoint whose peer has opened a new connection.
    void supersede(Endpoint& endpoint);
    /// For an endpoint whose peer's last message has been handled.
    void on_end(Endpoint& endpoint);
    /// For a new connection: drops the messages that are left from earlier ones, unless those ended in order.
    void discard_earlier(ferry_peer peer);

    void serve_hello(Endpoint&, Header, Bytes) {}
    void serve_goodbye(Endpoint& endpoint, Header header, Bytes data);

    [[nodiscard]] bool has_removals() const { return !removals_.empty(); }
    /// Whether the worker's polls must call run().
    [[nodiscard]] bool is_due() const { return has_removals() || !closing_.empty(); }
    /// Returns how many things happened.
    int run() noexcept;
    /// Frees some of the endpoints that were held when they were released.
    void check() noexcept;
    /// For the end of a worker: turns each removal into one at once, and cancels its completion.
    void cancel_removals();
    void for_each_completion(const CompletionVisitor& visit);

private:
    struct Removal : Continuation {
        /// Each stage takes all the endpoints, and begins when the steps of the one before have ended.
        enum class Stage : std::uint8_t { finishing, saying_goodbye, draining, closing, purging };

        void fail(ferry_status status) noexcept;

        Stage stage = Stage::finishing;
        std::uint32_t rank = 0;
        std::vector<Endpoint*> endpoints;
        std::size_t next = 0;     // the endpoint that the stage has reached
        std::uint32_t steps = 0;  // flushes and drains under way
        std::optional<Error> failure;
        ferry_completion* completion = nullptr;
        bool cancelled = false;
    };

    bool advance(Removal& removal);
    bool run_stage(Removal& removal, Endpoint& endpoint);
    static void say_goodbye(Endpoint& endpoint) noexcept;
    void close(Endpoint& endpoint);
    void mute(Endpoint& endpoint) noexcept;
    void discard(Endpoint& endpoint);
    bool release(Endpoint& endpoint) noexcept;
    bool free(Endpoint& endpoint) noexcept;
    template <class Visit>
    void for_each_retired(Visit visit);

    Worker& worker_;
    std::list<Removal> removals_;
    support::List<Endpoint> closing_;  // retired, and not yet released
    support::List<Endpoint> held_;     // released, and not yet freed
    std::size_t muted_ = 0;            // endpoints that a module may still deliver to
};

}  // namespace ferry::core
