#pragma once

#include <unordered_map>

#include "device_copies.hpp"
#include "wake_socket.hpp"

namespace ferry::smcuda {

class Endpoint;
class Receiver;

/// What the endpoints of one port share.
struct PortState {
    /// For an addition to `device_copies`, `refused` or `being_helped`. The doorbell is one of the port's idle words,
    /// and a bit that no sender has set only costs a look at some rings.
    void note_own_work() {
        if (!std::exchange(has_own_work, true)) {
            segment.control_block(worker).doorbell |= 1U;
        }
    }
    const Segment& segment;
    const ferry_btl_upcalls& upcalls;
    std::uint32_t worker;
    WakeSocket socket;
    std::uint64_t share_from;
    DeviceCopies device_copies;
    kit::RefusedWriters refused{};
    std::vector<Endpoint*> being_helped{};
    bool has_own_work = false;
    std::size_t accessors = 0;  // endpoints that have claimed one
};

class Endpoint {
public:
    Endpoint(PortState& sender, Receiver& receiver, Remote& remote, std::uint32_t worker, void* link)
        : remote_{remote},
          port_{sender},
          receiver_{receiver},
          worker_{worker},
          link_{link},
          shared_copy_{remote.cross_memory(), permit_, sender.share_from} {}
    Endpoint(const Endpoint&) = delete;
    Endpoint& operator=(const Endpoint&) = delete;
    ~Endpoint();

    [[gnu::always_inline]] ferry_status send(std::uint32_t tag, const void* data, std::size_t size) noexcept {
        return writer_.try_write_line(tag, data, size) ? notify() : send_slow_path(tag, {}, kit::bytes_at(data, size));
    }

    [[gnu::always_inline]] ferry_status sendv(std::uint32_t tag, kit::Bytes header, kit::Bytes data) noexcept {
        return writer_.try_write_line(tag, header, data) ? notify() : send_slow_path(tag, header, data);
    }

    ferry_status reserve(std::size_t size, void*& buffer) noexcept {
        buffer = writer_ ? writer_.reserve(size) : nullptr;
        return buffer != nullptr ? FERRY_DONE : reserve_slow_path(size, buffer);
    }

    void commit(std::uint32_t tag, std::size_t size) noexcept {
        writer_.commit(tag, size);
        notify();
    }

    std::size_t room() noexcept {
        return writer_ ? writer_.room_for_records(FERRY_BTL_FRAGMENT_SIZE + kit::ring::line) : 0;
    }

    void disconnect();
    void pause(bool paused);

    ferry_status put(const ferry_btl_access& access) noexcept {
        if (access.size < unfenced_below_) [[likely]] {
            const kit::Hazard hazard{accessor_.get()->stamp, access.key->stamp};
            if (std::byte* const target =
                    remote_.find_on_heap(*access.key, access.offset, access.size, FERRY_ACCESS_WRITE)) [[likely]] {
                kit::copy(target, access.local, access.size);
                kit::complete_stores(access.flags);
                return FERRY_DONE;
            }
        }
        return copy_across(CrossMemory::Direction::to_peer, access);
    }

    ferry_status get(const ferry_btl_access& access) noexcept {
        if (access.size < unfenced_below_) [[likely]] {
            const kit::Hazard hazard{accessor_.get()->stamp, access.key->stamp};
            if (const std::byte* const target =
                    remote_.find_on_heap(*access.key, access.offset, access.size, FERRY_ACCESS_READ)) [[likely]] {
                kit::copy(access.local, target, access.size);
                kit::complete_loads();
                return FERRY_DONE;
            }
        }
        return copy_across(CrossMemory::Direction::from_peer, access);
    }

    ferry_status put_blocks(const ferry_btl_access& access, kit::Blocks blocks) noexcept {
        return copy_blocks(CrossMemory::Direction::to_peer, access, blocks);
    }

    ferry_status copy_rows(const ferry_btl_access& access, const ferry_btl_rows& rows, bool is_put) noexcept;

    ferry_status get_blocks(const ferry_btl_access& access, kit::Blocks blocks) noexcept {
        return copy_blocks(CrossMemory::Direction::from_peer, access, blocks);
    }

    ferry_status atomic(const ferry_btl_access& access, const ferry_atomic_args& atomic) noexcept {
        if (unfenced_below_ != 0) [[likely]] {
            const kit::Hazard hazard{accessor_.get()->stamp, access.key->stamp};
            if (std::byte* const word =
                    remote_.find_on_heap(*access.key, access.offset, access.size, FERRY_ACCESS_ATOMIC)) [[likely]] {
                return kit::apply_atomic(word, atomic);
            }
        }
        return atomic_counted(access, atomic);
    }

    ferry_status flush(void*) noexcept {  // NOLINT(readability-convert-member-functions-to-static)
        kit::complete_stores(FERRY_COMPLETE_REMOTE);
        return FERRY_DONE;
    }

    ferry_status map(const ferry_btl_key& key, void*& pointer) noexcept;

    /// Copies one piece of a shared copy that the peer has offered; false if none is left.
    bool help(CopyOffer& offer);
    [[nodiscard]] bool awaits_helper() const { return shared_copy_.awaits_helper(); }
    /// Completes the put or get that was posted.
    void finish_shared_copy(const ferry_btl_upcalls& upcalls);
    /// Returns once the peer will touch no more of the local memory of a shared copy.
    void stop_helper();

    [[nodiscard]] Remote& remote() const { return remote_; }
    [[nodiscard]] const kit::RingWriter& writer() const { return writer_; }
    [[nodiscard]] bool leads_to(std::uint64_t id, std::uint32_t worker) const {
        return remote_.address().id == id && worker_ == worker;
    }
    [[nodiscard]] Rejection rejection() const { return ring_ != nullptr ? ring_->rejected.load() : Rejection::none; }
    [[nodiscard]] void* link() const { return link_; }
    [[nodiscard]] bool is_closed() const { return closed_; }
    /// Unmaps this endpoint's parts of the peer's segment.
    void close();

private:
    // No fence is needed: a receiver that stops polling this ring runs a membarrier, see Receiver::stop_polling().
    ferry_status notify() noexcept {
        std::atomic_signal_fence(std::memory_order_seq_cst);
        return ring_->polled.load(std::memory_order_relaxed) != 0 ? FERRY_DONE : ring_doorbell();
    }

    ferry_status ring_doorbell() noexcept;
    void wake(std::uint32_t worker) noexcept;
    [[nodiscard]] bool helper_is_running() const;
    ferry_status send_slow_path(std::uint32_t tag, kit::Bytes header, kit::Bytes data) noexcept;
    ferry_status reserve_slow_path(std::size_t size, void*& buffer) noexcept;
    template <class Action>
    ferry_status counted(const ferry_btl_key& key, std::uint64_t offset, std::uint64_t size, std::uint32_t right,
                         Action action, bool only_copies = false) noexcept;
    ferry_status copy_across(CrossMemory::Direction direction, const ferry_btl_access& access) noexcept;
    ferry_status atomic_counted(const ferry_btl_access& access, const ferry_atomic_args& atomic) noexcept;
    ferry_status copy_blocks(CrossMemory::Direction direction, const ferry_btl_access& access,
                             kit::Blocks blocks) noexcept;
    [[nodiscard]] bool can_be_helped(const ferry_btl_access& access) const;
    ferry_status share_copy(bool by_cma, const ferry_btl_access& access);
    void open_ring();

    RingHeader* ring_ = nullptr;
    kit::RingWriter writer_;
    std::uint64_t unfenced_below_ = 0;  // size limit of the fence-free path; 0 without an accessor or membarrier
    ClaimedAccessor accessor_;
    Remote& remote_;
    PortState& port_;
    Receiver& receiver_;
    bool closed_ = false;
    std::uint32_t worker_;
    void* link_;
    Remote::Ring claimed_{};
    CopyPermit permit_;  // of the counted access under way
    SharedCopy shared_copy_;
    void* shared_copy_token_ = nullptr;
    ferry_btl_key shared_copy_key_{};
};

/// A port's endpoints, by link.
using Endpoints = std::unordered_map<void*, Endpoint>;

}  // namespace ferry::smcuda
