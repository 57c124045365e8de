// Flow control that bounds the memory of unexpected messages. A sender spends eager credits, counted in bytes, on all
// that it sends unasked, and the receiver repays them once it no longer holds those bytes. Up to half of the bound is
// shared out among the ranks in advance. The rest is a reserve, lent to senders that run out and ask.
//
// In a very large job such a share would not pay for one message. There each rank gets that of a smaller job, so the
// bound is exceeded if more ranks than that job has are waiting at once.
#pragma once

#include <cstdint>

namespace ferry::tag {

/// For the record that holds a message, so that a flood of empty ones is bounded too.
inline constexpr std::uint64_t cost_of_record = 256;

constexpr std::uint64_t cost_of(std::uint64_t payload) { return cost_of_record + payload; }

std::uint64_t share_of_each_rank(std::uint64_t limit, std::uint32_t ranks);
std::uint64_t reserve_of(std::uint64_t limit, std::uint32_t ranks);

/// What a receiver tells a sender.
struct CreditGrant {
    std::uint64_t bytes = 0;
    std::uint32_t answers = 0;  // not 0 if it answers a request
    std::uint32_t denies = 0;
};

/// The sender's side.
struct EagerCredits {
    void take(const CreditGrant& grant) {
        left += grant.bytes;
        requested = requested && grant.answers == 0;
        denied = grant.denies != 0;
    }

    std::uint64_t left = 0;
    bool requested = false;
    bool denied = false;  // until the next grant, what it cannot afford goes by rendezvous
};

/// The receiver's side: all the credits of one sender, spent or not.
class EagerWindow {
public:
    explicit EagerWindow(std::uint64_t share) : share_{share} { schedule(); }

    /// For a message that has to wait. False if the sender has overspent.
    [[nodiscard]] bool hold(std::uint64_t cost) {
        const bool fits = closed_ || held_ + cost <= size();
        held_ += fits ? cost : 0;
        return fits;
    }
    void release(std::uint64_t cost) { held_ -= cost; }

    /// For a message that no longer needs room. True if it is time to call repay().
    [[nodiscard]] bool owe(std::uint64_t cost) { return (owed_ += cost) >= repay_at_; }
    /// What to grant now, which may be nothing.
    std::uint64_t repay(std::uint64_t& reserve);
    CreditGrant answer(std::uint64_t shortfall, std::uint64_t& reserve);
    /// For a sender that has failed. It returns the borrowed credits that no waiting message holds.
    void close(std::uint64_t& reserve);

private:
    [[nodiscard]] std::uint64_t size() const { return share_ + borrowed_; }
    [[nodiscard]] std::uint64_t usual_size() const;
    [[nodiscard]] std::uint64_t worth_repaying() const;
    void schedule() { repay_at_ = denied_ != 0 || closed_ ? 0 : worth_repaying(); }
    std::uint64_t grant(std::uint64_t at_least, std::uint64_t& reserve);

    std::uint64_t owed_ = 0;
    std::uint64_t repay_at_ = 0;
    std::uint64_t share_;
    std::uint64_t borrowed_ = 0;
    std::uint64_t held_ = 0;
    std::uint64_t denied_ = 0;  // the shortfall that could not be met
    bool closed_ = false;
};

}  // namespace ferry::tag
