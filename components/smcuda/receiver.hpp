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
          door_{segment.door(worker)},
          upcalls_{upcalls},
          segment_{segment},
          socket_{socket} {}
    Receiver(const Receiver&) = delete;
    Receiver& operator=(const Receiver&) = delete;
    /// Tells those who may be waiting for this worker that it is gone.
    ~Receiver();

    [[nodiscard, gnu::always_inline]] bool is_quiet() const {
        for (const Inlet* inlet : hot_) {
            if (inlet->reader.ready()) {
                return false;
            }
        }
        return door_.bell.load(std::memory_order_relaxed) == 0;
    }

    [[gnu::always_inline]] int poll() noexcept {
        int events = 0;
        for (Inlet* inlet : hot_) {
            if (inlet->reader.ready()) {
                events += read_and_expect_answer(*inlet);
            }
        }
        return door_.bell.load(std::memory_order_relaxed) == 0 ? events : events + answer_bell();
    }

    /// Tells of the endpoint that leads back over a link.
    void pair(void* link, Endpoint& way_back) { ways_back_[link] = &way_back; }

    void pause(void* link, bool paused);
    /// Every few milliseconds.
    int check();
    /// Asks senders to wake this worker; false if there is work already.
    bool prepare_to_sleep();
    /// Delivers all that a context has sent. If it has ended, its rings give their pages back.
    int read_last_of(std::uint64_t sender_id, bool has_ended);

private:
    struct Inlet {
        [[nodiscard]] RingHeader& header() const { return *slot.at<RingHeader>(); }

        kit::RingReader reader;
        void* link;
        Endpoint* way_back;
        std::uint64_t recent;  // messages since it last changed between hot and cold, or was checked
        kit::Mapping slot;
        std::uint64_t number;
        std::uint64_t sender_id;
        std::uint32_t sender_worker;
        bool hot = false;
        bool reported = false;
        bool answered_by_handler = false;
    };

    // A message is often answered, so the line for that is taken from the peer early. The peer soon takes it back, so
    // this comes before the handlers only if they gave the last answer.
    [[gnu::always_inline]] int read_and_expect_answer(Inlet& inlet) noexcept {
        const kit::RingWriter& way_back = inlet.way_back->writer();
        const std::byte* const before = way_back.position();
        if (inlet.answered_by_handler) {
            way_back.expect_write();
        }
        const int count = read(inlet);
        inlet.answered_by_handler = way_back.position() != before;
        if (!inlet.answered_by_handler && expects_answers_) {
            way_back.expect_write();
        }
        return count;
    }

    int read(Inlet& inlet) noexcept;
    int read_all(Inlet& inlet);
    int answer_bell() noexcept;
    int admit_new_rings();
    int admit(kit::Mapping slot, std::uint64_t number);
    int turn_away(RingHeader& ring);
    int retry_admission();
    void release(const Inlet& inlet);
    void heat(Inlet& inlet);
    void cool(bool all);

    std::vector<Inlet*> hot_;
    bool expects_answers_;
    Door& door_;
    const ferry_btl_upcalls& upcalls_;
    const Segment& segment_;
    const WakeSocket& socket_;
    std::list<Inlet> inlets_;
    std::unordered_map<void*, Endpoint*> ways_back_;
    std::array<std::vector<Inlet*>, 64> by_bell_bit_;
    std::uint64_t next_to_admit_ = 0;  // as in Door::newest_ring
    std::optional<std::chrono::steady_clock::time_point> stuck_since_;
    std::uint64_t naps_ = 0;
    bool barriers_work_ = true;
};

}  // namespace ferry::smcuda
