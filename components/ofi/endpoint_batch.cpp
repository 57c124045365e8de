// Coalescing. On TCP each packet takes microseconds, so short messages that are posted together share one.
//
// The first two messages of a burst leave at once, so neither a lone message nor a header with its data is delayed.
// Those that follow gather in a batch. It leaves when it is full, before any other packet, at the next poll, or from
// the service thread if the program has gone on to compute.
#include "port.hpp"

namespace ferry::ofi {
namespace {

constexpr std::uint32_t sent_alone = 2;
constexpr std::chrono::microseconds longest_gap{2};

constexpr std::size_t size_of_entry(std::size_t size) { return sizeof(BatchEntry) + kit::round_up(size, 8); }

}  // namespace

std::size_t Endpoint::max_send_size() const {
    return std::min(port_.shared.own.identity.max_send_size, peer_.max_send_size);
}

bool Endpoint::is_in_burst(std::size_t size) {
    if (!port_.shared.domain.device().quirks.runs_on_tcp || size > max_send_size() / 4) {
        burst_length_ = 0;
        return false;
    }
    const bool follows = std::exchange(polls_at_last_send_, port_.polls()) == port_.polls() && burst_length_ != 0 &&
                         (is_batching_ || Clock::now() - last_send_ < longest_gap);
    burst_length_ = follows ? std::min(burst_length_, sent_alone) + 1 : 1;
    return burst_length_ > sent_alone;
}

// The caller has checked for room, which leaves a request in `reserved_`.
void Endpoint::add_to_batch(std::uint32_t tag, kit::Bytes header, kit::Bytes data) {
    const BatchEntry entry{tag, static_cast<std::uint32_t>(header.size() + data.size())};
    if (!is_batching_) {
        port_.send_batch_soon(*this);
        is_batching_ = true;
    }
    if (batch_ != nullptr && batch_->size + size_of_entry(entry.size) > max_send_size()) {
        send_batch();
    }
    if (batch_ == nullptr && state_ == State::open) {
        batch_ = std::exchange(reserved_, nullptr);
        batch_->size = 0;
        batch_start_ = sent_;
    }
    ++sent_;  // even if the endpoint has just failed, so that a later drain fails
    port_.note_traffic();
    if (batch_ != nullptr) {
        std::byte* const place = batch_->buffer + sizeof(Header) + batch_->size;
        std::memcpy(place, &entry, sizeof entry);
        kit::copy(place + sizeof entry, header.data(), header.size());
        kit::copy(place + sizeof entry + header.size(), data.data(), data.size());
        batch_->size += size_of_entry(entry.size);
    }
}

void Endpoint::send_batch() {
    if (Request* const batch = std::exchange(batch_, nullptr)) {
        post_packet(*batch, Kind::batch, 0, batch->size, batch_start_);
    }
}

void Endpoint::end_batching() {
    is_batching_ = false;
    send_batch();
    // A burst that the timer has interrupted goes on.
    last_send_ = Clock::now();
}

void Endpoint::on_batch(Header header, kit::Bytes body) {
    for (BatchEntry entry{}; !body.empty(); ++header.sent) {
        std::memcpy(&entry, body.data(), std::min(sizeof entry, body.size()));
        if (size_of_entry(entry.size) > body.size()) {
            throw Error{FERRY_ERR_PROTOCOL, "a message extends beyond the end of its batch"};
        }
        header.tag = entry.tag;
        on_message(header, body.subspan(sizeof entry, entry.size));
        body = body.subspan(size_of_entry(entry.size));
    }
}

}  // namespace ferry::ofi
