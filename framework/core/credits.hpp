// Flow control for requests. A request spends a credit and occupies a slot until its reply or answer arrives.
#pragma once

#include <array>
#include <bit>
#include <optional>
#include <span>
#include <vector>

#include "core/continuation.hpp"
#include "core/header.hpp"

namespace ferry::core {

/// Who waits for a request: the user's completion, a service's continuation, or neither.
struct RequestSlot {
    ferry_completion* completion = nullptr;
    Continuation* continuation = nullptr;
    std::span<std::byte> answer{};  // receives the data of a service's answer
    bool open = true;
    bool for_service = false;
    bool replied = false;    // the reply has arrived, and waits for its handler
    bool abandoned = false;  // the answer's data is dropped
};

/// One endpoint's credits. The user's requests and the services' have `limit` each, since a Long reply may need an
/// emulated put while all the user's credits are spent.
class RequestCredits {
public:
    explicit RequestCredits(std::uint32_t limit) : limit_{limit} {}

    [[nodiscard]] std::uint32_t limit() const { return limit_; }
    [[nodiscard]] std::uint32_t spent(bool by_services) const { return spent_[by_services ? 1 : 0]; }

    /// The header for the next request to a handler; nothing while there is no credit for it.
    std::optional<Header> next_request(std::uint32_t handler) {
        if (spent(handler >= first_service) == limit_) [[unlikely]] {
            return std::nullopt;
        }
        if (free_.empty()) [[unlikely]] {
            add_slot();
        }
        return Header{handler, Header::request, free_.back()};
    }

    /// For the header that next_request() has just given.
    void spend(Header request, const RequestSlot& slot) {
        slots_[request.slot()] = slot;
        slots_[request.slot()].for_service = request.is_service();
        free_.pop_back();
        ++spent_[request.is_service() ? 1 : 0];
    }

    void release(std::uint32_t slot) noexcept {
        slots_[slot].open = false;
        --spent_[slots_[slot].for_service ? 1 : 0];
        free_.push_back(static_cast<std::uint16_t>(slot));
    }

    /// The open slot that a header names; null if there is none.
    RequestSlot* find(Header header) {
        return header.slot() < slots_.size() && slots_[header.slot()].open ? &slots_[header.slot()] : nullptr;
    }

    [[nodiscard]] std::span<RequestSlot> slots() { return slots_; }

private:
    [[gnu::noinline]] void add_slot() {
        free_.reserve(std::bit_ceil(slots_.size() + 1));  // so that release() cannot fail
        slots_.push_back({.open = false});
        free_.push_back(static_cast<std::uint16_t>(slots_.size() - 1));
    }

    std::uint32_t limit_;
    std::array<std::uint32_t, 2> spent_{};
    std::vector<RequestSlot> slots_;
    std::vector<std::uint16_t> free_;
};

}  // namespace ferry::core
