#include "receiver.hpp"

namespace ferry::smcuda {
namespace {

constexpr std::size_t max_polled = 16;
// Sleeping with a polled ring costs a membarrier, which interrupts other CPUs, so only busy rings are polled.
constexpr std::uint64_t messages_to_start_polling = 32;
constexpr std::chrono::seconds accept_timeout{1};

}  // namespace

Receiver::~Receiver() {
    segment_.header().closed = 1;
    for (const InboundRing& inbound : inbound_rings_) {
        socket_.wake(inbound.sender_id, inbound.sender_worker);
    }
    kit::guard([&] {
        for (std::uint64_t next : {next_to_accept_, control_block_.newest_ring.exchange(0)}) {
            while (next != 0) {
                const kit::Mapping slot = segment_.map_ring_header(next - 1);
                const RingHeader& ring = *slot.at<RingHeader>();
                socket_.wake(ring.sender_id, ring.sender_worker);
                next = ring.older_ring;
            }
        }
    });
}

int Receiver::idle_words(std::span<ferry_btl_idle_word> words) const {
    if (words.size() <= polled_.size()) {
        return -1;
    }
    words[0] = {reinterpret_cast<const std::uint64_t*>(&control_block_.doorbell), 0};
    std::ranges::transform(polled_, words.begin() + 1,
                           [](const InboundRing* inbound) { return inbound->reader.idle_word(); });
    return is_quiet() ? static_cast<int>(polled_.size()) + 1 : -1;
}

int Receiver::read_all(InboundRing& inbound) {
    int events = 0;
    // Unpause in each round, since a handler may pause the ring again.
    for (int count = 1; count != 0; events += count) {
        inbound.reader.pause(false);
        count = read(inbound);
    }
    return events;
}

void Receiver::pause(void* link, bool paused) {
    if (const auto inbound = std::ranges::find(inbound_rings_, link, &InboundRing::link);
        inbound != inbound_rings_.end()) {
        inbound->reader.pause(paused);
        control_block_.doorbell |= doorbell_bit(inbound->number);
    }
}

void Receiver::tell_sender(RingHeader& ring, Rejection rejection) const {
    ring.rejected = rejection;
    socket_.wake(ring.sender_id, ring.sender_worker);
}

bool Receiver::disconnect(void* link) {
    const auto inbound = std::ranges::find(inbound_rings_, link, &InboundRing::link);
    if (inbound != inbound_rings_.end() && inbound->header().rejected == Rejection::none) {
        tell_sender(inbound->header(), Rejection::disconnected);
    }
    return inbound != inbound_rings_.end();
}

void Receiver::release(void* link) {
    while (disconnect(link)) {
        release(*std::ranges::find(inbound_rings_, link, &InboundRing::link));
    }
}

int Receiver::poll_doorbell() noexcept {
    std::uint64_t bits = control_block_.doorbell.exchange(0);
    int events = accept_new_rings();
    for (; bits != 0; bits &= bits - 1) {
        for (InboundRing* inbound : by_doorbell_bit_[static_cast<std::size_t>(std::countr_zero(bits))]) {
            const int count = read(*inbound);
            if (count == max_per_poll) {
                control_block_.doorbell |= doorbell_bit(inbound->number);
            }
            if (inbound->recent >= messages_to_start_polling && !inbound->is_polled) {
                start_polling(*inbound);
            }
            if (inbound->header().sender_disconnected != 0 && !std::exchange(inbound->reported, true)) [[unlikely]] {
                events += read_all(*inbound) + 1;
                upcalls_.failed(inbound->link, 0, given_up_text);
            }
            if (CopyOffer& offer = inbound->header().copy;
                offer.unclaimed != 0 && inbound->reply_writer != nullptr && inbound->reply_writer->help(offer)) {
                control_block_.doorbell |= doorbell_bit(inbound->number);
                ++events;
            }
            events += count;
        }
    }
    return events;
}

int Receiver::accept_new_rings() {
    int events = 0;
    try {
        while (next_to_accept_ != 0 ||
               (control_block_.newest_ring != 0 && (next_to_accept_ = control_block_.newest_ring.exchange(0)) != 0)) {
            polled_.reserve(max_polled);
            const std::uint64_t number = next_to_accept_ - 1;
            kit::Mapping slot = segment_.map_ring(number);
            const std::uint64_t older = slot.at<RingHeader>()->older_ring;
            events += accept_ring(std::move(slot), number);
            next_to_accept_ = older;
            stuck_since_.reset();
        }
    } catch (const std::exception& problem) {
        // check() tries again.
        kit::guard([&] { segment_.scope().warn(std::string{"a peer's messages are delayed: "} + problem.what()); });
    }
    return events;
}

int Receiver::accept_ring(kit::Mapping slot, std::uint64_t number) {
    RingHeader& ring = *slot.at<RingHeader>();
    std::vector<InboundRing*>& same_bit = by_doorbell_bit_.at(number % by_doorbell_bit_.size());
    same_bit.reserve(same_bit.size() + 1);  // so that a failure leaves nothing half done
    void* link = nullptr;
    const ferry_status status = upcalls_.accept(upcalls_.port, ring.introduction.data(),
                                                std::min<std::size_t>(ring.introduction_size, ring.introduction.size()),
                                                ring.sender_worker, &link);
    if (status == FERRY_ERR_CANCELLED) {
        tell_sender(ring, Rejection::disconnected);
        segment_.retire_ring(number);
        return 0;
    }
    if (link == nullptr) {
        return reject(ring, number);
    }
    const auto replier = endpoints_.find(link);
    const kit::RingReader reader{ring.control, segment_.layout().records(slot)};
    InboundRing& inbound =
        inbound_rings_.emplace_back(InboundRing{reader, link, replier != endpoints_.end() ? &replier->second : nullptr,
                                                0, std::move(slot), number, ring.sender_id, ring.sender_worker});
    same_bit.push_back(&inbound);
    if (status != FERRY_ERR_PEER_FAILED) {
        control_block_.doorbell |= doorbell_bit(number);  // its bit may have been cleared before the ring was known
        return 0;
    }
    const int events = read_all(inbound);
    upcalls_.failed(link, ring.sender_closed != 0 && ring.sender_disconnected == 0 ? 1 : 0, "its process has ended");
    // Without an endpoint, nothing else would notice the sender's exit and free the ring.
    if (inbound.reply_writer == nullptr) {
        release(inbound);
    }
    return events + 1;
}

int Receiver::reject(RingHeader& ring, std::uint64_t number) {
    tell_sender(ring, Rejection::refused);
    // No reply can arrive from a rejected sender, so our own endpoint to it fails too.
    const auto own = std::ranges::find_if(endpoints_, [&](const auto& entry) {
        return !entry.second.is_closed() && entry.second.leads_to(ring.sender_id, ring.sender_worker);
    });
    const bool fails = own != endpoints_.end() && ring.sender_disconnected == 0;
    if (fails) {
        upcalls_.failed(own->first, 0, "this process refused its messages; an earlier warning gives the reason");
    }
    segment_.retire_ring(number);
    return fails ? 1 : 0;
}

// Retries a ring that could not be mapped. After accept_timeout it rejects the ring, or both sides would wait forever.
int Receiver::retry_accept() {
    const int events = accept_new_rings();
    if (next_to_accept_ == 0) {
        return events;
    }
    const auto now = std::chrono::steady_clock::now();
    stuck_since_ = stuck_since_.value_or(now);
    if (now - *stuck_since_ < accept_timeout) {
        return events;
    }
    const std::uint64_t number = next_to_accept_ - 1;
    const kit::Mapping header = segment_.map_ring_header(number);
    next_to_accept_ = header.at<RingHeader>()->older_ring;
    stuck_since_.reset();
    return events + reject(*header.at<RingHeader>(), number);
}

void Receiver::release(const InboundRing& inbound) {
    segment_.retire_ring(inbound.number);
    std::erase(polled_, &inbound);
    std::erase(by_doorbell_bit_.at(inbound.number % by_doorbell_bit_.size()), &inbound);
    inbound_rings_.remove_if([&](const InboundRing& each) { return &each == &inbound; });
}

void Receiver::start_polling(InboundRing& inbound) {
    if (polled_.size() < max_polled && inbound.reply_writer != nullptr && barriers_work_ && segment_.has_barriers() &&
        inbound.header().sender_obeys_barriers != 0) {
        polled_.push_back(&inbound);
        inbound.is_polled = true;
        inbound.header().polled.store(1, std::memory_order_relaxed);
    }
}

// Stops polling the idle rings, or all. A sender writes a record and then reads `polled`, with no fence between. The
// membarrier runs that fence for it, so afterwards either its record is visible here or it will ring the doorbell.
void Receiver::stop_polling(bool all) {
    const auto quiet =
        std::ranges::partition(polled_, [&](const InboundRing* inbound) { return !all && inbound->recent != 0; });
    if (quiet.empty()) {
        return;
    }
    for (InboundRing* inbound : quiet) {
        inbound->header().polled = 0;
    }
    barriers_work_ = kit::fence_other_threads(MEMBARRIER_CMD_GLOBAL_EXPEDITED);
    for (InboundRing* inbound : quiet) {
        inbound->is_polled = false;
        inbound->recent = 0;
        if (inbound->reader.ready()) {
            control_block_.doorbell |= doorbell_bit(inbound->number);
        }
    }
    polled_.erase(quiet.begin(), quiet.end());
}

int Receiver::check() {
    // Keep up to two rings polled: they cost an idle poll almost nothing, and cover an exchange with two neighbours.
    if (polled_.size() > 2) {
        stop_polling(false);
    }
    for (InboundRing* inbound : polled_) {
        inbound->recent = 0;
    }
    segment_.collect_rings();
    int events = next_to_accept_ != 0 ? retry_accept() : 0;
    for (InboundRing& inbound : inbound_rings_) {
        if (inbound.reader.corrupt() && !std::exchange(inbound.reported, true)) {
            inbound.header().rejected = Rejection::refused;
            upcalls_.failed(inbound.link, 0, "the ring that carries its messages has been overwritten");
            ++events;
        }
    }
    return events;
}

bool Receiver::prepare_to_sleep() {
    stop_polling(true);
    control_block_.sleep_id = ++sleep_count_;
    return control_block_.doorbell == 0 && next_to_accept_ == 0;
}

int Receiver::drain_rings_of(const Endpoint& endpoint, bool has_ended) {
    int events = accept_new_rings();
    for (auto next = inbound_rings_.begin(); next != inbound_rings_.end();) {
        InboundRing& inbound = *next++;
        const bool ends = has_ended && inbound.sender_id == endpoint.remote().address().id;
        events += ends || inbound.link == endpoint.link() ? read_all(inbound) : 0;
        if (ends) {
            release(inbound);
        }
    }
    return events;
}

}  // namespace ferry::smcuda
