#pragma once

#include "tag/peer.hpp"

namespace ferry::tag {

/// The parts of a worker that tag's senders and receivers use.
struct WorkerParts {
    core::Worker& worker;
    Peers& peers;
    rma::Transfers& transfers;
    device::Staging& staging;
    memory::DeviceFinder& finder;
};

/// What a send and a receive have in common. Most of it counts only for a message with an RTS. Its transfers and
/// device copies resume it.
struct Operation : core::Continuation {
    /// Keeps the first error, which the thread's last error explains.
    void fail(ferry_status error) noexcept;

    /// Takes note of a transfer or a device copy that has been started.
    void add_step(ferry_status started) { steps += started == FERRY_POSTED ? 1 : 0; }

    void end_step(ferry_status result) noexcept {
        if (result < 0) {
            fail(result);
        }
        --steps;
    }

    /// Gets or puts the range from `next` to `end`, a part at a time. It stops at one that cannot be registered.
    void move_by_rma(rma::Transfers& transfers, rma::Transfer::Kind kind, const RemoteBuffer& remote) noexcept;

    /// Takes in the path that the other end's transfers have used.
    void add_device_path(std::uint32_t path) {
        require(path <= static_cast<std::uint32_t>(DevicePath::staged));
        data_path.device_path = std::max(data_path.device_path, static_cast<DevicePath>(path));
    }

    void count(core::TaggedCounters& counters) const {
        if (data_path.device_path == DevicePath::none) [[likely]] {
            core::Counter& counter =
                counters.of(2 * data_path.streamed_bytes > message.size ? Protocol::streamed : message.protocol);
            counter.add(message.size);
            counter.staged_bytes += staged_bytes + data_path.streamed_bytes;
        } else {
            counters.device.add(data_path.device_path, message.size);
        }
    }

    /// Whether its buffer may travel from device to device within the node.
    [[nodiscard]] bool may_use_ipc() const {
        return buffer.device() != nullptr && peer->endpoint.lane.config().has_ipc();
    }
    [[nodiscard]] RemoteBuffer remote_buffer() const { return {exposed.key(), exposed.offset()}; }

    std::uint32_t id = UINT32_MAX;  // its index in its pool
    ferry_completion* completion = nullptr;
    device::Buffer buffer;
    Peer* peer = nullptr;
    Rts message{};
    // The range that is yet to be sent, read or awaited.
    std::uint64_t next = 0;
    std::uint64_t end = 0;
    std::uint64_t staged_bytes = 0;
    std::uint32_t steps = 0;  // transfers and device copies under way
    rma::DataPath data_path;
    ferry_status status = FERRY_DONE;
    rma::ExposedBuffer exposed;
    std::string reason;
};

/// Takes a record from a pool whose records peers know by their index.
template <class Record>
[[gnu::always_inline]] inline Record& take_numbered(support::Pool<Record>& pool) {
    const bool is_new = pool.spare() == nullptr;
    Record& record = pool.take();
    if (is_new) [[unlikely]] {
        record.id = static_cast<std::uint32_t>(pool.all().size() - 1);
    }
    return record;
}

/// The record that a peer's packet names, which must be in that stage. Null once the endpoint has been purged, since
/// the record may have ended.
template <class Record>
Record* find_record(support::Pool<Record>& pool, const Endpoint& endpoint, std::uint64_t id,
                    typename Record::Stage stage) {
    if (endpoint.is_purged()) {
        return nullptr;
    }
    require(id < pool.all().size() && pool.all()[id].stage == stage && pool.all()[id].peer == &peer_of(endpoint));
    return &pool.all()[id];
}

}  // namespace ferry::tag
