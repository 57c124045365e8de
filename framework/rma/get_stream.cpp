#include "rma/get_stream.hpp"

#include "rma/emulation_initiator.hpp"

namespace ferry::rma {
namespace {

using support::Clock;
using support::Duration;

constexpr std::uint64_t piece_size = FERRY_BTL_FRAGMENT_SIZE;
constexpr std::uint64_t largest_window = 16 * piece_size;

// Each wait for the target is short beside the single copy that would follow it.
constexpr std::uint64_t bytes_per_ns_of_patience = 32;
constexpr std::uint64_t most_bytes_for_patience = 4U << 20U;
// A stream that is slower than this on average has a side that polls seldom.
constexpr std::uint64_t least_bytes_per_ns = 2;

}  // namespace

GetStream::GetStream(Endpoint& endpoint)
    : Continuation{[](Continuation& self, ferry_status status) noexcept {
          static_cast<GetStream&>(self).on_answer(status);
      }},
      endpoint_{endpoint},
      late_{{[](Continuation& self, ferry_status) noexcept { --static_cast<LateAnswers&>(self).count; }}} {}

bool GetStream::applies_to(const Transfer& transfer) {
    const Transfer::State& state = transfer.state;
    return state.first.size >= piece_size && kit::is_brief(transfer.key) &&
           transfer.key.memory_kind == FERRY_MEMORY_HOST && state.device == nullptr && !state.for_peer &&
           !transfer.blocks.strided() && state.endpoint->can_send() && applies_to(*state.endpoint->lane.attachment) &&
           state.endpoint->peer.rank != state.endpoint->worker.resources.job.rank;
}

bool GetStream::applies_to(const wireup::Attachment& route) {
    return route.module->tuning.stream_wait_ns != 0 && route.module->operations.room != nullptr &&
           route.config->get.reaches(FERRY_MEMORY_HOST) && route.config->capabilities.max_send_size >= piece_size;
}

// Each class is four times as large as the one before.
GetMethodChoice& GetStream::choice_for(const Transfer& transfer) {
    const auto index = static_cast<std::size_t>(std::bit_width(transfer.state.first.size / (4 * piece_size))) / 2;
    return choices_[std::min(index, choices_.size() - 1)];
}

Duration GetStream::patience() const {
    return Duration{endpoint_.lane.module().tuning.stream_wait_ns +
                    std::min(receiving_->state.first.size, most_bytes_for_patience) / bytes_per_ns_of_patience};
}

bool GetStream::start(Transfer& transfer) noexcept {
    Transfer::State& state = transfer.state;
    // A stream with no request open has found our ring full. poll() ends it.
    if (late_.count != 0 || (receiving_ != nullptr && in_flight_ == 0)) {
        return false;
    }
    state.method = choice_for(transfer).next();
    if (state.data_path != nullptr) {
        state.data_path->prefers_single_copy = choice_for(transfer).usual() == GetMethod::single_copy;
    }
    if (state.method == GetMethod::single_copy) {
        state.started = Clock::now();
        return false;
    }
    // An answer that found the peer's ring full would be copied once more. That ring is as large as ours.
    window_ = std::clamp(endpoint_.lane.room(), 2 * piece_size, largest_window);
    transfer.next_streamed = nullptr;
    (receiving_ != nullptr ? last_->next_streamed : receiving_) = &transfer;
    last_ = &transfer;
    requesting_ = requesting_ != nullptr ? requesting_ : &transfer;
    request_pieces();
    if (in_flight_ == 0) {  // so this get is the only one
        receiving_ = requesting_ = nullptr;
        state.method.reset();
        return false;
    }
    if (receiving_ == &transfer) {
        state.started = Clock::now();
        deadline_ = state.started + patience();
    }
    return true;
}

void GetStream::request_pieces() noexcept {
    while (requesting_ != nullptr) {
        const Range& whole = requesting_->state.first;
        const std::uint64_t size = std::min(piece_size, whole.size - requested_);
        const ferry_btl_access piece{&requesting_->key,
                                     nullptr,
                                     whole.offset + requested_,
                                     whole.local + requested_,
                                     size,
                                     0,
                                     static_cast<Continuation*>(this),
                                     nullptr,
                                     nullptr};
        if (in_flight_ + size > window_ || emulate_get(endpoint_, piece) != FERRY_POSTED) {
            return;
        }
        in_flight_ += size;
        if (requested_ += size; requested_ == whole.size) {
            requested_ = 0;
            requesting_ = requesting_->next_streamed;
        }
    }
}

// After an error the native get fails too, and gives the reason.
void GetStream::on_answer(ferry_status status) noexcept {
    if (status < 0) {
        fall_back();
        return;
    }
    Transfer& transfer = *receiving_;
    Transfer::State& state = transfer.state;
    const std::uint64_t size = std::min(piece_size, state.rest.size);
    state.rest = {state.rest.offset + size, state.rest.local + size, state.rest.size - size};
    state.emulated_bytes += size;
    (state.data_path != nullptr ? state.data_path->streamed_bytes : state.staged_bytes) += size;
    in_flight_ -= size;
    arrived_ += size;
    request_pieces();
    if (state.rest.size == 0) {
        if (receiving_ = transfer.next_streamed; receiving_ != nullptr) {
            receiving_->state.started = Clock::now();
        }
        transfer.resume(transfer, FERRY_DONE);
    }
}

bool GetStream::poll() noexcept {
    if (receiving_ != nullptr) {
        const Clock::time_point now = Clock::now();
        deadline_ = std::min(deadline_ + Duration{std::exchange(arrived_, 0) / least_bytes_per_ns}, now + patience());
        if (now > deadline_ || in_flight_ == 0) {
            fall_back();
        }
    }
    return receiving_ != nullptr;
}

void GetStream::fall_back() noexcept {
    late_.count += endpoint_.abandon_requests(*this, late_);
    in_flight_ = requested_ = 0;
    requesting_ = nullptr;
    for (Transfer* next = std::exchange(receiving_, nullptr); next != nullptr;) {
        Transfer& transfer = *std::exchange(next, next->next_streamed);
        transfer.state.method.reset();
        transfer.resume(transfer, FERRY_DONE);
    }
}

void GetStream::record_time(const Transfer& transfer) noexcept {
    const Transfer::State& state = transfer.state;
    const std::chrono::duration<float, std::nano> taken = Clock::now() - state.started;
    if (choice_for(transfer).record(*state.method, taken.count() / static_cast<float>(state.first.size))) {
        support::guard([&] {
            endpoint_.worker.resources.log.note(
                fmt::format("messages of about {} bytes from {} are now {}, which has measured faster",
                            state.first.size, core::describe(endpoint_.peer),
                            state.method == GetMethod::streamed ? "streamed" : "read by a single copy"));
        });
    }
}

}  // namespace ferry::rma
