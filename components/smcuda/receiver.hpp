// The rings into one worker. A few busy ones are hot: they are read at every poll, and their senders do nothing
// but write. The others' senders ring the door's bell, so an idle poll does not grow with the number of peers.
#pragma once

#include <list>
#include <optional>
#include <unordered_map>

#include "endpoint.hpp"

namespace ferry::smcuda {

class Receiver {
public:
    Receiver(const Segment& segment, std::uint32_t worker, const ferry_btl_upcalls& upcalls, const WakeSocket& socket,
             bool expects_answers)
        : expects_answers_{expects_answers},
          control_block_{segment.control_block(worker)},
          upcalls_{upcalls},
          segment_{segment},
          socket_{socket} {}
    Receiver(const Receiver&) = delete;
    Receiver& operator=(const Receiver&) = delete;
    /// Tells those who may be waiting for this worker that it is gone.
    ~Receiver();

    [[nodiscard, gnu::always_inline]] bool is_quiet() const {
        for (const InboundRing* inbound : polled_) {
            if (inbound->reader.ready()) {
                return false;
            }
        }
        return control_block_.doorbell.load(std::memory_order_relaxed) == 0;
    }

    [[gnu::always_inline]] int poll() noexcept {
        int events = 0;
        for (InboundRing* inbound : polled_) {
            if (inbound->reader.ready()) {
                events += read_and_prefetch_reply(*inbound);
            }
        }
        return control_block_.doorbell.load(std::memory_order_relaxed) == 0 ? events : events + poll_doorbell();
    }

    /// Tells of the endpoint that leads back over a link.
    void set_reply_endpoint(void* link, Endpoint& reply_endpoint) { reply_endpoints_[link] = &reply_endpoint; }

    void pause(void* link, bool paused);
    /// Every few milliseconds.
    int check();
    /// Asks senders to wake this worker; false if there is work already.
    bool prepare_to_sleep();
    /// Delivers all that a context has sent. If it has ended, its rings give their pages back.
    int drain_rings_of(std::uint64_t sender_id, bool has_ended);

private:
    struct InboundRing {
        [[nodiscard]] RingHeader& header() const { return *slot.at<RingHeader>(); }

        kit::RingReader reader;
        void* link;
        Endpoint* reply_endpoint;
        std::uint64_t recent;  // messages since it last changed between hot and cold, or was checked
        kit::Mapping slot;
        std::uint64_t number;
        std::uint64_t sender_id;
        std::uint32_t sender_worker;
        bool is_polled = false;
        bool reported = false;
        bool handler_replied = false;
    };

    // A message is often answered, so the line for that is taken from the peer early. The peer soon takes it back, so
    // this comes before the handlers only if they gave the last answer.
    [[gnu::always_inline]] int read_and_prefetch_reply(InboundRing& inbound) noexcept {
        const kit::RingWriter& reply_endpoint = inbound.reply_endpoint->writer();
        const std::byte* const before = reply_endpoint.position();
        if (inbound.handler_replied) {
            reply_endpoint.expect_write();
        }
        const int count = read(inbound);
        inbound.handler_replied = reply_endpoint.position() != before;
        if (!inbound.handler_replied && expects_answers_) {
            reply_endpoint.expect_write();
        }
        return count;
    }

    int read(InboundRing& inbound) noexcept;
    int read_all(InboundRing& inbound);
    int poll_doorbell() noexcept;
    int accept_new_rings();
    int accept_ring(kit::Mapping slot, std::uint64_t number);
    int reject(RingHeader& ring);
    int retry_accept();
    void release(const InboundRing& inbound);
    void start_polling(InboundRing& inbound);
    void stop_polling(bool all);

    std::vector<InboundRing*> polled_;
    bool expects_answers_;
    ControlBlock& control_block_;
    const ferry_btl_upcalls& upcalls_;
    const Segment& segment_;
    const WakeSocket& socket_;
    std::list<InboundRing> inbound_rings_;
    std::unordered_map<void*, Endpoint*> reply_endpoints_;
    std::array<std::vector<InboundRing*>, 64> by_doorbell_bit_;
    std::uint64_t next_to_accept_ = 0;  // as in Door::newest_ring
    std::optional<std::chrono::steady_clock::time_point> stuck_since_;
    std::uint64_t sleep_count_ = 0;
    bool barriers_work_ = true;
};

}  // namespace ferry::smcuda
