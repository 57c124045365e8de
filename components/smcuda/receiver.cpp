#include "receiver.hpp"

namespace ferry::smcuda {
namespace {

// More would outrun the receives that a program has posted, and an unexpected message costs three times as much.
constexpr int most_per_poll = 32;
constexpr std::size_t most_hot = 16;
// Going to sleep with a hot ring costs a system call that interrupts other processors, so a ring must earn it.
constexpr std::uint64_t messages_to_heat = 32;
constexpr std::chrono::seconds patience_with_shortage{1};

}  // namespace

Receiver::~Receiver() {
    segment_.header().closed = 1;
    for (const Inlet& inlet : inlets_) {
        socket_.wake(inlet.sender_id, inlet.sender_worker);
    }
    kit::guard([&] {
        for (std::uint64_t next : {next_to_admit_, door_.newest_ring.exchange(0)}) {
            while (next != 0) {
                const kit::Mapping slot = segment_.map_ring_header(next - 1);
                const RingHeader& ring = *slot.at<RingHeader>();
                socket_.wake(ring.sender_id, ring.sender_worker);
                next = ring.older_ring;
            }
        }
    });
}

int Receiver::read(Inlet& inlet) noexcept {
    const auto deliver = [handlers = upcalls_.handlers, link = inlet.link](std::uint32_t tag, const void* data,
                                                                           std::size_t size) {
        handlers[tag % FERRY_BTL_HANDLERS](link, tag, data, size);
    };
    const int count =
        inlet.reader.drain(most_per_poll, deliver, [&] { socket_.wake(inlet.sender_id, inlet.sender_worker); });
    inlet.recent += static_cast<std::uint64_t>(count);
    return count;
}

int Receiver::read_all(Inlet& inlet) {
    int events = 0;
    // Its handlers may pause it again.
    for (int count = 1; count != 0; events += count) {
        inlet.reader.pause(false);
        count = read(inlet);
    }
    return events;
}

void Receiver::pause(void* link, bool paused) {
    if (const auto inlet = std::ranges::find(inlets_, link, &Inlet::link); inlet != inlets_.end()) {
        inlet->reader.pause(paused);
        door_.bell |= bell_bit(inlet->number);
    }
}

int Receiver::answer_bell() noexcept {
    std::uint64_t bits = door_.bell.exchange(0);
    int events = admit_new_rings();
    for (; bits != 0; bits &= bits - 1) {
        for (Inlet* inlet : by_bell_bit_[static_cast<std::size_t>(std::countr_zero(bits))]) {
            const int count = read(*inlet);
            if (count == most_per_poll) {
                door_.bell |= bell_bit(inlet->number);
            }
            if (inlet->recent >= messages_to_heat && !inlet->hot) {
                heat(*inlet);
            }
            if (inlet->header().sender_gave_up != 0 && !std::exchange(inlet->reported, true)) [[unlikely]] {
                events += read_all(*inlet) + 1;
                upcalls_.failed(inlet->link, 0, "it has given up the connection; its own errors say why");
            }
            if (CopyOffer& offer = inlet->header().copy;
                offer.unclaimed != 0 && inlet->way_back != nullptr && inlet->way_back->help(offer)) {
                door_.bell |= bell_bit(inlet->number);
                ++events;
            }
            events += count;
        }
    }
    return events;
}

int Receiver::admit_new_rings() {
    int events = 0;
    try {
        while (next_to_admit_ != 0 ||
               (door_.newest_ring != 0 && (next_to_admit_ = door_.newest_ring.exchange(0)) != 0)) {
            hot_.reserve(most_hot);
            const std::uint64_t number = next_to_admit_ - 1;
            kit::Mapping slot = segment_.map_ring(number);
            const std::uint64_t older = slot.at<RingHeader>()->older_ring;
            events += admit(std::move(slot), number);
            next_to_admit_ = older;
            stuck_since_.reset();
        }
    } catch (const std::exception& problem) {
        // check() tries again.
        kit::guard([&] { segment_.scope().warn(std::string{"a peer's messages have to wait: "} + problem.what()); });
    }
    return events;
}

int Receiver::admit(kit::Mapping slot, std::uint64_t number) {
    RingHeader& ring = *slot.at<RingHeader>();
    std::vector<Inlet*>& same_bit = by_bell_bit_.at(number % by_bell_bit_.size());
    same_bit.reserve(same_bit.size() + 1);  // so that a failure leaves nothing half done
    void* link = nullptr;
    const ferry_status status =
        upcalls_.accept(upcalls_.port, ring.address.data(),
                        std::min<std::size_t>(ring.address_size, ring.address.size()), ring.sender_worker, &link);
    if (link == nullptr) {
        return turn_away(ring);
    }
    const kit::RingReader reader{ring.control, segment_.layout().records(slot)};
    Inlet& inlet = inlets_.emplace_back(
        Inlet{reader, link, ways_back_[link], 0, std::move(slot), number, ring.sender_id, ring.sender_worker});
    same_bit.push_back(&inlet);
    if (status != FERRY_ERR_PEER_FAILED) {
        door_.bell |= bell_bit(number);  // its own may have been answered while it was still unknown
        return 0;
    }
    const int events = read_all(inlet);
    upcalls_.failed(link, static_cast<int>(ring.sender_closed), "its process has ended");
    // With no endpoint, nothing else will notice the sender's end.
    if (inlet.way_back == nullptr) {
        release(inlet);
    }
    return events + 1;
}

int Receiver::turn_away(RingHeader& ring) {
    ring.refused = 1;
    socket_.wake(ring.sender_id, ring.sender_worker);
    // No answer can come from it now.
    for (const auto& [link, way] : ways_back_) {
        if (ring.sender_gave_up == 0 && way != nullptr && way->leads_to(ring.sender_id, ring.sender_worker)) {
            upcalls_.failed(link, 0, "this process had to turn its messages away, and has printed why");
            return 1;
        }
    }
    return 0;
}

// A shortage may pass. If it does not, both sides would wait for ever.
int Receiver::retry_admission() {
    const int events = admit_new_rings();
    if (next_to_admit_ == 0) {
        return events;
    }
    const auto now = std::chrono::steady_clock::now();
    stuck_since_ = stuck_since_.value_or(now);
    if (now - *stuck_since_ < patience_with_shortage) {
        return events;
    }
    const kit::Mapping header = segment_.map_ring_header(next_to_admit_ - 1);
    next_to_admit_ = header.at<RingHeader>()->older_ring;
    stuck_since_.reset();
    return events + turn_away(*header.at<RingHeader>());
}

void Receiver::release(const Inlet& inlet) {
    segment_.release_ring(inlet.number);
    std::erase(hot_, &inlet);
    std::erase(by_bell_bit_.at(inlet.number % by_bell_bit_.size()), &inlet);
    inlets_.remove_if([&](const Inlet& each) { return &each == &inlet; });
}

void Receiver::heat(Inlet& inlet) {
    if (hot_.size() < most_hot && inlet.way_back != nullptr && barriers_work_ && segment_.has_barriers() &&
        inlet.header().sender_obeys_barriers != 0) {
        hot_.push_back(&inlet);
        inlet.hot = true;
        inlet.header().polled.store(1, std::memory_order_relaxed);
    }
}

// A sender writes a record and then reads `polled`, with no fence between. The barrier runs one on its processor, so
// that afterwards either its record shows here or it has seen that it must ring.
void Receiver::cool(bool all) {
    const auto quiet = std::ranges::partition(hot_, [&](const Inlet* inlet) { return !all && inlet->recent != 0; });
    if (quiet.empty()) {
        return;
    }
    for (Inlet* inlet : quiet) {
        inlet->header().polled = 0;
    }
    barriers_work_ = kit::fence_other_threads(MEMBARRIER_CMD_GLOBAL_EXPEDITED);
    for (Inlet* inlet : quiet) {
        inlet->hot = false;
        inlet->recent = 0;
        if (inlet->reader.ready()) {
            door_.bell |= bell_bit(inlet->number);
        }
    }
    hot_.erase(quiet.begin(), quiet.end());
}

int Receiver::check() {
    // Two cost an idle poll next to nothing, and are what a pair of neighbours needs.
    if (hot_.size() > 2) {
        cool(false);
    }
    for (Inlet* inlet : hot_) {
        inlet->recent = 0;
    }
    int events = next_to_admit_ != 0 ? retry_admission() : 0;
    for (Inlet& inlet : inlets_) {
        if (inlet.reader.corrupt() && !std::exchange(inlet.reported, true)) {
            inlet.header().refused = 1;
            upcalls_.failed(inlet.link, 0, "the ring that carries its messages has been overwritten");
            ++events;
        }
    }
    return events;
}

bool Receiver::prepare_to_sleep() {
    cool(true);
    door_.nap = ++naps_;
    return door_.bell == 0 && next_to_admit_ == 0;
}

int Receiver::read_last_of(std::uint64_t sender_id, bool has_ended) {
    int events = admit_new_rings();
    for (auto next = inlets_.begin(); next != inlets_.end();) {
        Inlet& inlet = *next++;
        events += inlet.sender_id == sender_id ? read_all(inlet) : 0;
        if (inlet.sender_id == sender_id && has_ended) {
            release(inlet);
        }
    }
    return events;
}

}  // namespace ferry::smcuda
