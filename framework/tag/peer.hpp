#pragma once

#include "device/buffer.hpp"
#include "rma/exposed_buffer.hpp"
#include "tag/eager_credits.hpp"
#include "tag/hash_queue.hpp"
#include "tag/wire.hpp"

namespace ferry::protocol {

struct UnexpectedMessage;
struct Send;

/// What the protocols keep about one other worker.
struct Channel {
    /// A shorter stretch is not worth a get or put of its own.
    [[nodiscard]] std::uint64_t smallest_direct() const {
        return std::max(endpoint.lane.tuning().rdma_from, endpoint.lane.config().capabilities.eager_limit);
    }

    base::Endpoint& endpoint;
    std::uint64_t one_packet_below;  // an eager message with its tag; 0 if another protocol is forced
    EagerCredits allowance;
    EagerWindow window;
    bool in_order_128;
    bool aborted = false;
    bool streaming = false;
    std::uint32_t exchanges = 0;  // sends and matched receives under way
    std::uint32_t longs = 0;      // whose puts are under way
    std::uint64_t runts_in_flight = 0;
    support::List<Send> heads_out{};
    support::List<Send> bodies_out{};
    support::List<Slot<UnexpectedMessage>> heads_in{};
};

/// A send, or a matched receive, that takes more than one packet. Its transfers resume it.
struct Rendezvous : base::Continuation {
    /// Keeps the first error, which the thread's last error explains.
    void fail(ferry_status error) noexcept;

    /// Takes note of what the other end says.
    void learn(std::uint32_t path) {
        require(path <= static_cast<std::uint32_t>(base::DevicePath::staged));
        device_path = std::max(device_path, static_cast<base::DevicePath>(path));
    }
    void count(base::TaggedCounters& counters) const {
        if (device_path == base::DevicePath::none) [[likely]] {
            counters.add(message.protocol, message.size, staged_bytes);
        } else {
            counters.device.add(device_path, message.size);
        }
    }
    /// Whether its buffer may travel from device to device.
    [[nodiscard]] bool may_use_ipc() const {
        return buffer.device() != nullptr && channel->endpoint.lane.config().shares_devices();
    }
    [[nodiscard]] RemoteBuffer offer() const { return {loan.key(), loan.offset()}; }
    void end_transfer(ferry_status result) noexcept {
        if (result < 0) {
            fail(result);
        }
        --transfers;
    }

    std::uint32_t id = UINT32_MAX;  // its index in its pool
    ferry_completion* completion = nullptr;
    Buffer buffer;
    Channel* channel = nullptr;
    Rts message{};
    // What is yet to be sent, read or awaited.
    std::uint64_t next = 0;
    std::uint64_t end = 0;
    std::uint64_t staged_bytes = 0;
    std::uint32_t transfers = 0;  // and copies to or from a device
    base::DevicePath device_path = base::DevicePath::none;
    ferry_status status = FERRY_DONE;
    base::ExposedBuffer loan;
    std::string reason;
};

/// A record from a pool whose records are known to peers by their index.
template <class Record>
[[gnu::always_inline]] inline Record& take_numbered(support::Pool<Record>& pool) {
    const bool is_new = pool.spare() == nullptr;
    Record& record = pool.take();
    if (is_new) [[unlikely]] {
        record.id = static_cast<std::uint32_t>(pool.all().size() - 1);
    }
    return record;
}

/// A worker's channels, and what senders and receivers both do on them.
class Channels {
public:
    Channels(base::Worker& its_worker, const base::Worker::ContextResources& shared, const bootstrap::Job& job);
    Channels(const Channels&) = delete;
    Channels& operator=(const Channels&) = delete;

    static Channel* find(const base::Endpoint& endpoint) { return static_cast<Channel*>(endpoint.channel); }
    Channel& of(base::Endpoint& endpoint) { return endpoint.channel != nullptr ? *find(endpoint) : add(endpoint); }

    void signal(Channel& channel, Service service, Bytes data, ferry_status status = FERRY_DONE) noexcept {
        ++words_sent;
        worker.outbox.send_control(channel.endpoint, base::Header::signal(service, status), data);
    }

    /// Asks for so much more allowance, unless a question is on its way.
    void ask(Channel& channel, std::uint64_t shortfall);
    /// For a message whose payload no longer needs room here; its cost is 0 if it was only announced.
    void settle(Channel& channel, std::uint64_t cost) noexcept {
        if (channel.window.settle(cost)) [[unlikely]] {
            repay(channel);
        }
    }
    void abort(Channel& channel);

    /// Gets or puts what the exchange has left, a stretch at a time. It stops short at one that cannot be registered.
    void move_directly(Rendezvous& exchange, base::Transfer::Kind kind, const RemoteBuffer& offer) const noexcept;

    base::Worker& worker;
    const base::Worker::ContextResources commons;
    std::uint64_t words_sent = 0;  // that a peer waits for, and which a flush must therefore follow

private:
    Channel& add(base::Endpoint& endpoint);
    void repay(Channel& channel) noexcept;
    void serve_ask(base::Endpoint& endpoint, base::Header tag, Bytes data);
    void serve_allow(base::Endpoint& endpoint, base::Header tag, Bytes data);

    bootstrap::Job job_;
    std::uint64_t share_;
    std::uint64_t reserve_;
    std::deque<Channel> channels_;
};

}  // namespace ferry::protocol
