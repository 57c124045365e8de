#pragma once

#include <deque>
#include <mutex>
#include <vector>

#include <ferry/kit/btl.hpp>
#include <ferry/kit/ring.hpp>

namespace ferry::self {

/// The messages from one worker to another, or to itself.
struct Ring {
    Ring(std::uint32_t from, std::size_t size) : records{-1, 0, size}, sender{from} {}

    [[nodiscard]] std::span<std::byte> span() const { return {records.data(), records.size()}; }

    kit::RingControl control{};
    kit::Mapping records;
    std::uint32_t sender;
    std::atomic<bool> disconnected{false};
};

/// The receiver's state for one ring.
struct InboundRing {
    kit::RingReader reader;
    Ring* ring;
    void* link;
};

/// The state of a worker's port that other workers' threads access.
struct ControlBlock {
    void wake() {
        if (sleeps.load(std::memory_order_relaxed) && sleeps.exchange(false)) [[unlikely]] {
            doorbell.ring();
        }
    }

    kit::ActivityWord activity{0};  // set once a ring leads to or from this worker; RMA needs no polling
    std::atomic<std::size_t> ring_count{0};
    std::atomic<bool> sleeps{false};
    kit::Bell doorbell;
    std::mutex mutex;
    std::deque<Ring> rings;
};

class Endpoint {
public:
    Endpoint(kit::Scope scope, std::span<ControlBlock> controls, std::uint32_t sender, std::uint32_t receiver,
             std::size_t ring_size, kit::RefusedWriters& refused, std::vector<InboundRing>& inbound_rings, void* link)
        : control_{controls[receiver]},
          own_control_{controls[sender]},
          same_worker_{sender == receiver},
          scope_{scope},
          sender_{sender},
          ring_size_{ring_size},
          refused_{refused},
          inbound_rings_{inbound_rings},
          link_{link} {}

    ferry_status reserve(std::size_t size, void*& buffer) {
        if (!writer_) [[unlikely]] {
            open_ring();
        }
        buffer = writer_.reserve(size);
        if (buffer == nullptr) [[unlikely]] {
            refused_.add(writer_);
            notify();
        }
        return buffer != nullptr ? FERRY_DONE : FERRY_RETRY;
    }

    void commit(std::uint32_t tag, std::size_t size) noexcept {
        writer_.commit(tag, size);
        notify();
    }

    void disconnect() {
        if (!writer_) {
            open_ring();
        }
        ring_->disconnected = true;
        control_.doorbell.ring();
    }

    void pause(bool paused) const {
        if (const auto inbound = std::ranges::find(inbound_rings_, link_, &InboundRing::link);
            inbound != inbound_rings_.end()) {
            inbound->reader.pause(paused);
        }
    }

    [[nodiscard]] ferry_status put(const ferry_btl_access& access) const noexcept {
        return with_region(access, FERRY_ACCESS_WRITE, [&](void* target) {
            kit::copy(target, access.local, access.size);
            kit::complete_stores(access.flags);
            return FERRY_DONE;
        });
    }

    [[nodiscard]] ferry_status get(const ferry_btl_access& access) const noexcept {
        return with_region(access, FERRY_ACCESS_READ, [&](const void* target) {
            kit::copy(access.local, target, access.size);
            kit::complete_loads();
            return FERRY_DONE;
        });
    }

    [[nodiscard]] ferry_status atomic(const ferry_btl_access& access, const ferry_atomic_args& atomic) const noexcept {
        return with_region(access, FERRY_ACCESS_ATOMIC, [&](void* word) { return kit::apply_atomic(word, atomic); });
    }

    ferry_status flush(void*) const noexcept {  // NOLINT(readability-convert-member-functions-to-static)
        kit::complete_stores(FERRY_COMPLETE_REMOTE);
        return FERRY_DONE;
    }

    ferry_status map(const ferry_btl_key& key, void*& pointer) const noexcept {
        return kit::host().resolve(scope_.native(), &key, 0, key.size, 0, &pointer);
    }

private:
    template <class Action>
    [[nodiscard]] ferry_status with_region(const ferry_btl_access& access, std::uint32_t right, Action action) const {
        void* target = nullptr;
        ferry_status status =
            kit::host().acquire(scope_.native(), sender_, access.key, access.offset, access.size, right, &target);
        status = status == FERRY_DONE ? action(target) : status;
        kit::host().release(scope_.native(), sender_);
        return status;
    }

    void notify() {
        // Pairs with the store in Port::arm(), so that one of the two sees the other.
        if (!same_worker_) {
            std::atomic_thread_fence(std::memory_order_seq_cst);
        }
        control_.wake();
    }

    void open_ring() {
        const std::scoped_lock lock{control_.mutex};
        Ring& ring = control_.rings.emplace_back(sender_, ring_size_);
        control_.activity = 1;
        own_control_.activity = 1;  // the sender polls for room
        control_.ring_count = control_.rings.size();
        writer_ = {ring.control, ring.span()};
        ring_ = &ring;
    }

    kit::RingWriter writer_;
    ControlBlock& control_;
    ControlBlock& own_control_;
    bool same_worker_;
    kit::Scope scope_;
    std::uint32_t sender_;
    std::size_t ring_size_;
    kit::RefusedWriters& refused_;
    std::vector<InboundRing>& inbound_rings_;
    void* link_;
    Ring* ring_ = nullptr;
};

}  // namespace ferry::self
