#include "tag/eager_credits.hpp"

#include <algorithm>
#include <utility>

namespace ferry::tag {
namespace {

// Enough that a stream of expected messages never has to ask.
constexpr std::uint64_t largest_share = std::uint64_t{1} << 20U;
constexpr std::uint64_t small_window = std::uint64_t{64} << 10U;

constexpr std::uint32_t most_sharers = 4096;

}  // namespace

std::uint64_t share_of_each_rank(std::uint64_t limit, std::uint32_t ranks) {
    return std::min(limit / 2 / std::min(ranks, most_sharers), largest_share);
}

std::uint64_t reserve_of(std::uint64_t limit, std::uint32_t ranks) {
    return limit - share_of_each_rank(limit, ranks) * std::min(ranks, most_sharers);
}

// What a window has borrowed beyond this size goes back to the reserve as it is repaid.
std::uint64_t EagerWindow::usual_size() const { return std::max(share_, small_window); }

std::uint64_t EagerWindow::worth_repaying() const { return std::min(size(), usual_size()) / 4 + 1; }

std::uint64_t EagerWindow::repay(std::uint64_t& reserve) {
    if (closed_) {
        close(reserve);
        return 0;
    }
    if (denied_ != 0 && owed_ + reserve >= std::max(denied_, worth_repaying())) {
        return grant(denied_, reserve);
    }
    if (owed_ < worth_repaying()) {
        return 0;
    }
    const std::uint64_t surplus =
        denied_ != 0 ? 0 : std::min({owed_, borrowed_, size() - std::min(size(), usual_size())});
    owed_ -= surplus;
    borrowed_ -= surplus;
    reserve += surplus;
    return grant(0, reserve);
}

CreditGrant EagerWindow::answer(std::uint64_t shortfall, std::uint64_t& reserve) {
    if (shortfall > owed_ + reserve) {
        denied_ = shortfall;
        schedule();
        return {.answers = 1, .denies = 1};
    }
    return {.bytes = grant(shortfall, reserve), .answers = 1};
}

// A window grows in small steps, because what a sender does not spend cannot be taken back.
std::uint64_t EagerWindow::grant(std::uint64_t at_least, std::uint64_t& reserve) {
    const std::uint64_t needed = at_least - std::min(at_least, owed_);
    const std::uint64_t growth =
        at_least == 0 ? 0 : std::max(needed, std::min(std::max(share_ / 4, small_window), reserve / 2));
    reserve -= growth;
    borrowed_ += growth;
    denied_ = 0;
    schedule();
    return std::exchange(owed_, 0) + growth;
}

void EagerWindow::close(std::uint64_t& reserve) {
    const std::uint64_t still_needed = std::min(borrowed_, held_ - std::min(held_, share_));
    reserve += std::exchange(borrowed_, still_needed) - still_needed;
    closed_ = true;
    schedule();
}

}  // namespace ferry::tag
