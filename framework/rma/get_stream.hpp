// Streamed gets: a get of a neighbour's message buffer, as a pipeline of emulated gets.
//
// The buffer's owner is probably waiting for the message to leave. While it polls, its copy into the ring and ours out
// of it run at once, and take less time than one copy by the kernel. If its answers stop, the open requests are
// abandoned and the rest is read natively, so a get still finishes while its target computes.
#pragma once

#include "rma/transfer.hpp"

namespace ferry::rma {

/// The streamed gets from one endpoint, which finish in order.
class GetStream : core::Continuation {
public:
    explicit GetStream(Endpoint& endpoint);

    /// Whether a get may be streamed at all.
    static bool applies_to(const Transfer& transfer);
    static bool applies_to(const wireup::Attachment& route);

    /// Chooses the get's method. If that is streaming, it returns true and resumes the transfer later, as one piece.
    bool start(Transfer& transfer) noexcept;
    /// For a get that start() was given, and that has succeeded.
    void record_time(const Transfer& transfer) noexcept;

    /// Ends the streaming if the target has fallen behind. Returns whether it goes on.
    bool poll() noexcept;

    [[nodiscard]] bool is_polled() const { return is_polled_; }
    void set_polled(bool polled) {
        is_polled_ = polled;
        polled ? ++endpoint_.holds : --endpoint_.holds;
    }

private:
    struct LateAnswers : core::Continuation {
        std::uint32_t count = 0;
    };

    GetMethodChoice& choice_for(const Transfer& transfer);
    [[nodiscard]] support::Duration patience() const;
    void request_pieces() noexcept;
    void on_answer(ferry_status status) noexcept;
    void fall_back() noexcept;

    Endpoint& endpoint_;
    bool is_polled_ = false;
    // A list through Transfer::next_streamed.
    Transfer* receiving_ = nullptr;
    Transfer* requesting_ = nullptr;
    Transfer* last_ = nullptr;
    std::uint64_t requested_ = 0;  // of `requesting_`
    std::uint64_t in_flight_ = 0;
    std::uint64_t window_ = 0;
    std::uint64_t arrived_ = 0;  // since the last poll
    support::Clock::time_point deadline_{};
    LateAnswers late_;  // to abandoned requests; while any is to come, the target is not polling
    std::array<GetMethodChoice, 5> choices_{};
};

}  // namespace ferry::rma
