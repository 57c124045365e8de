#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <vector>

#include "device.hpp"

namespace ferry::verbs {

using Clock = std::chrono::steady_clock;

/// A queue pair is not closed for another's sake before it has had this long, which is several times its set-up.
inline constexpr std::chrono::milliseconds shortest_turn{10};

/// How many queue pairs a worker may have open in one direction.
class QpLimit {
public:
    QpLimit(std::size_t most, std::function<Owned<ibv_qp>()> make) : most_{most}, make_{std::move(make)} {}

    [[nodiscard]] bool has_room(std::size_t open, Clock::time_point now) const {
        return open < (now < short_until_ ? open_at_shortage_ : most_);
    }

    /// Returns null if others have used up the device and one of those `open` must close first.
    Owned<ibv_qp> try_to_make(std::size_t open, Clock::time_point now) {
        try {
            return spare_ ? std::move(spare_) : make_();
        } catch (const Error& problem) {
            if (problem.status() != FERRY_ERR_RESOURCE || open == 0) {
                throw;
            }
        }
        open_at_shortage_ = open;
        short_until_ = now + std::chrono::seconds{1};
        return nullptr;
    }

    /// Replaces the last queue pair with a spare, since on a full device another process would take its place for good.
    void on_closed(std::size_t open) noexcept {
        if (open == 0 && !spare_) {
            kit::guard([&] { spare_ = make_(); });
        }
    }

private:
    std::size_t most_;
    std::function<Owned<ibv_qp>()> make_;
    Owned<ibv_qp> spare_;
    std::size_t open_at_shortage_ = 0;
    Clock::time_point short_until_{};
};

/// Leaves at most `count` of the candidates: those that were used least recently.
template <class Candidate, class LastUse>
void keep_least_recent(std::vector<Candidate*>& candidates, std::size_t count, LastUse last_use) {
    if (count < candidates.size()) {
        std::ranges::nth_element(candidates, candidates.begin() + static_cast<std::ptrdiff_t>(count), {}, last_use);
        candidates.resize(count);
    }
}

}  // namespace ferry::verbs
