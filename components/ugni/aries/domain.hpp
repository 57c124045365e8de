#pragma once

#include <functional>
#include <list>
#include <span>

#include "connection.hpp"
#include "schedule.hpp"

namespace ferry::aries {

inline constexpr std::uint64_t largest_fma = 65536;
inline constexpr std::uint64_t largest_get = 1U << 20U;
inline constexpr std::uint32_t get_alignment = 4;

struct Post {
    /// FMA copies a put's data at once. The BTE reads it later, so it needs registered memory, as does the destination
    /// of any get. A fence completes after all earlier posts and sends.
    enum class Type { fma_put, bte_put, fma_get, bte_get, amo, fence };

    Type type;
    void* cookie;
    bool global = true;     // report it only once it has taken effect
    void* local = nullptr;  // for an AMO, where the old value goes, if anywhere
    MemoryHandle local_memory{};
    std::uint64_t remote = 0;
    MemoryHandle remote_memory{};
    std::uint64_t length = 0;
    Amo amo{};
};

/// A domain's connection to one NIC.
class Endpoint {
public:
    Endpoint(NicId target, void* its_cookie) : cookie{its_cookie}, connection_{target} {}

    [[nodiscard]] bool lost() const { return lost_; }
    [[nodiscard]] bool closed_in_order() const { return connection_.state() == Connection::State::closed; }

    void* cookie;

private:
    friend class Domain;

    struct Operation {
        Packet::Header header;
        std::optional<Post> post{};  // none for a message, a credit or a datagram
        std::vector<std::byte> copy{};
        std::uint64_t packets = 0;  // packets that await a response
        Status status = Status::success;
        bool reported = false;
    };

    Connection connection_;
    std::map<std::uint64_t, Operation> operations_;
    std::deque<Packet::Header> due_;             // waiting for room on the connection
    std::map<std::uint64_t, Packet> responses_;  // received, and being delayed by the schedule
    Status late_error_ = Status::success;        // the error of an operation that had already completed locally
    bool lost_ = false;
};

/// One thread's communication domain on a NIC. Transfers advance only in tick().
class Domain {
public:
    /// A completion. One without a cookie reports a lost endpoint, after the completions of all its posts.
    struct Event {
        Endpoint* endpoint;
        void* cookie;
        Status status;
    };

    Domain(Nic& nic, std::uint32_t index, std::size_t local_queue_size, Schedule schedule);

    Endpoint& bind(NicId target, void* cookie);

    /// Returns Status::no_resource if the local completion queue is full, or at random under a hostile schedule.
    Status post(Endpoint& endpoint, const Post& post);
    /// The same random refusal, for a driver that is about to send.
    bool is_short_of_resources() { return schedule_.one_in(16); }

    /// The caller keeps within the mailbox's credits.
    void send(Endpoint& endpoint, MailboxId mailbox, std::uint64_t sequence, Nic::Message message);
    void return_credits(Endpoint& endpoint, MailboxId mailbox, std::uint64_t released);
    void send_datagram(Endpoint& endpoint, std::uint32_t domain, std::vector<std::byte> data);

    /// Sends a last datagram at once, and fails the endpoint.
    void unbind(Endpoint& endpoint, std::uint32_t domain, std::vector<std::byte> data);

    /// For a lost endpoint whose completions have been taken.
    void destroy(Endpoint& endpoint);

    void tick();
    /// Collects responses, and detects NICs that have gone while nothing was in flight.
    void check_connections();
    std::optional<Event> next_event();
    Nic::Arrivals take_arrivals();

    [[nodiscard]] int descriptor() const { return poller_.descriptor(); }
    /// False while further ticks have work.
    bool arm();

private:
    using Operation = Endpoint::Operation;

    [[nodiscard]] Status validate(const Post& post) const;
    Operation& add(Endpoint& endpoint, Operation operation);
    void launch(Endpoint& endpoint, Operation& operation);
    void queue_packet(Endpoint& endpoint, Operation& operation, const Packet::Header& header, std::uint64_t delay);
    static void transmit_due(Endpoint& endpoint);
    void receive_responses(Endpoint& endpoint);
    void on_response(Endpoint& endpoint, std::uint64_t response);
    void report(Endpoint& endpoint, Operation& operation);
    void release_fences(Endpoint& endpoint);
    void set_failed(Endpoint& endpoint);
    void after(std::uint64_t delay, std::function<void()> step) { scheduled_.emplace(now_ + delay, std::move(step)); }

    Nic& nic_;
    std::uint32_t index_;
    std::size_t local_queue_size_;
    Schedule schedule_;
    kit::Poller poller_;
    std::list<Endpoint> endpoints_;
    std::multimap<std::uint64_t, std::function<void()>> scheduled_;
    std::deque<Event> events_;
    std::size_t posts_ = 0;  // posts whose completions have not been taken
    std::uint64_t now_ = 0;
    std::uint64_t serial_ = 0;
};

}  // namespace ferry::aries
