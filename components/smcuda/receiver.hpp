// The rings into one worker. A few busy rings are polled: every poll reads them, and their senders only write. The
// other senders also ring the worker's doorbell, so the cost of an idle poll does not grow with the number of peers.
#pragma once

#include <list>
#include <optional>

#include "endpoint.hpp"

namespace ferry::smcuda {

inline constexpr const char* given_up_text =
    "it has closed the connection: it removed this process, or had an error of its own";

class Receiver {
public:
    Receiver(const PortState& port, Endpoints& endpoints, bool expects_answers)
        : expects_answers_{expects_answers},
          control_block_{port.segment.control_block(port.worker)},
          handlers_{port.upcalls.handlers},
          upcalls_{port.upcalls},
          segment_{port.segment},
          socket_{port.socket},
          endpoints_{endpoints} {}
    Receiver(const Receiver&) = delete;
    Receiver& operator=(const Receiver&) = delete;
    /// Marks the segment closed, and wakes the senders that may be waiting for this worker.
    ~Receiver();

    [[nodiscard, gnu::always_inline]] bool is_quiet() const {
        for (const InboundRing* inbound : polled_) {
            if (inbound->reader.ready()) {
                return false;
            }
            // After a message of ours, an answer is more likely than a burst.
            if (inbound->reply_writer->writer().position() != inbound->sent_before_last) {
                inbound->reader.expect_read();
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

    /// See ferry_btl_operations::idle_words.
    [[nodiscard]] int idle_words(std::span<ferry_btl_idle_word> words) const;

    void pause(void* link, bool paused);
    /// Tells the link's sender that this end has given up. False if it has no ring here.
    bool disconnect(void* link);
    /// Lets go of the link's ring.
    void release(void* link);
    /// Slow-path work, called every few milliseconds.
    int check();
    /// Asks senders to wake this worker; false if there is work already.
    bool prepare_to_sleep();
    /// Delivers all messages from an endpoint's peer. If its context has ended, lets go of all that context's rings.
    int drain_rings_of(const Endpoint& endpoint, bool has_ended);

private:
    // A larger batch would outrun the program's posted receives, and an unexpected message costs three times as much.
    static constexpr int max_per_poll = 32;

    struct InboundRing {
        [[nodiscard]] RingHeader& header() const { return *slot.at<RingHeader>(); }

        kit::RingReader reader;
        void* link;
        Endpoint* reply_writer;
        std::uint64_t recent;  // messages since the last check, or since polling last stopped
        kit::Mapping slot;
        std::uint64_t number;
        std::uint64_t sender_id;
        std::uint32_t sender_worker;
        const std::byte* sent_before_last = nullptr;  // the reply writer's position at the last arrival
        bool is_polled = false;
        bool reported = false;
        bool handler_replied = false;
    };

    // Messages often get a reply, so prefetch the reply's cache line for writing. The polling peer soon takes the line
    // back, so prefetch before the handlers only if a handler sent the last reply, and otherwise after them.
    [[gnu::always_inline]] int read_and_prefetch_reply(InboundRing& inbound) noexcept {
        const kit::RingWriter& reply_writer = inbound.reply_writer->writer();
        const std::byte* const before = inbound.sent_before_last = reply_writer.position();
        if (inbound.handler_replied) {
            reply_writer.expect_write();
        }
        const int count = read(inbound);
        inbound.handler_replied = reply_writer.position() != before;
        if (!inbound.handler_replied && expects_answers_) {
            reply_writer.expect_write();
        }
        return count;
    }

    [[gnu::always_inline]] int read(InboundRing& inbound) noexcept {
        const auto deliver = [&](std::uint32_t tag, const void* data, std::size_t size) {
            handlers_[tag % FERRY_BTL_HANDLERS](inbound.link, tag, data, size);
        };
        const int count = inbound.reader.drain(max_per_poll, deliver,
                                               [&] { socket_.wake(inbound.sender_id, inbound.sender_worker); });
        inbound.recent += static_cast<std::uint64_t>(count);
        return count;
    }
    int read_all(InboundRing& inbound);
    int poll_doorbell() noexcept;
    int accept_new_rings();
    int accept_ring(kit::Mapping slot, std::uint64_t number);
    void tell_sender(RingHeader& ring, Rejection rejection) const;
    int reject(RingHeader& ring, std::uint64_t number);
    int retry_accept();
    void release(const InboundRing& inbound);
    void start_polling(InboundRing& inbound);
    void stop_polling(bool all);

    std::vector<InboundRing*> polled_;
    bool expects_answers_;
    ControlBlock& control_block_;
    const ferry_btl_handler* handlers_;
    const ferry_btl_upcalls& upcalls_;
    const Segment& segment_;
    const WakeSocket& socket_;
    Endpoints& endpoints_;
    std::list<InboundRing> inbound_rings_;
    std::array<std::vector<InboundRing*>, 64> by_doorbell_bit_;
    std::uint64_t next_to_accept_ = 0;  // encoded as ControlBlock::newest_ring is
    std::optional<std::chrono::steady_clock::time_point> stuck_since_;
    std::uint64_t sleep_count_ = 0;
    bool barriers_work_ = true;
};

}  // namespace ferry::smcuda
