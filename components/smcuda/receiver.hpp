// The rings into one worker. A few busy ones are hot: they are read at every poll, and their senders do nothing
// but write. The others' senders ring the door's bell, so an idle poll does not grow with the number of peers.
#pragma once

#include <deque>
#include <unordered_map>

#include "segment.hpp"
#include "wake_socket.hpp"

namespace ferry::smcuda {

class Receiver {
public:
    Receiver(const Segment& segment, std::uint32_t worker, const ferry_btl_upcalls& upcalls, const WakeSocket& socket)
        : door_{segment.door(worker)}, upcalls_{upcalls}, segment_{segment}, socket_{socket} {}
    Receiver(const Receiver&) = delete;
    Receiver& operator=(const Receiver&) = delete;
    /// Tells those who may be waiting for this worker that it is gone.
    ~Receiver();

    [[gnu::always_inline]] int poll() noexcept {
        int events = 0;
        for (Inlet* inlet : hot_) {
            if (inlet->reader.ready()) {
                // A message is often answered at once.
                inlet->way_back->expect_write();
                events += read(*inlet);
            }
        }
        return door_.bell.load(std::memory_order_relaxed) == 0 ? events : events + answer_bell();
    }

    /// Tells of the ring that leads back over a link.
    void pair(void* link, const kit::RingWriter& way_back) { ways_back_[link] = &way_back; }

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
        const kit::RingWriter* way_back;
        std::uint64_t recent;  // messages since it last changed between hot and cold, or was checked
        kit::Mapping slot;
        std::uint64_t number;
        std::uint64_t sender_id;
        std::uint32_t sender_worker;
        bool hot = false;
        bool reported = false;
    };

    int read(Inlet& inlet) noexcept;
    int read_all(Inlet& inlet);
    int answer_bell() noexcept;
    int admit_new_rings();
    int admit(kit::Mapping slot, std::uint64_t number);
    void release(Inlet& inlet);
    void heat(Inlet& inlet);
    void cool(bool all);

    std::vector<Inlet*> hot_;
    Door& door_;
    const ferry_btl_upcalls& upcalls_;
    const Segment& segment_;
    const WakeSocket& socket_;
    std::deque<Inlet> inlets_;
    std::unordered_map<void*, const kit::RingWriter*> ways_back_;
    std::array<std::vector<Inlet*>, 64> by_bell_bit_;
    std::uint64_t next_to_admit_ = 0;  // as in Door::newest_ring
    std::uint64_t naps_ = 0;
    bool barriers_work_ = true;
};

}  // namespace ferry::smcuda
