#include "ring_collector.hpp"

#include <ferry/kit/shared_file.hpp>

#include "byte_lock.hpp"

namespace ferry::smcuda {
namespace {

constexpr std::size_t most_in_a_turn = 16;

}  // namespace

// False if the ring must be looked at again.
bool RingCollector::settle(Candidate candidate) const {
    const std::uint64_t offset = layout_.ring_offset(candidate.ring);
    const bool is_abandoned = try_lock_byte(file_, offset);
    std::uint32_t published = 0;
    if (!candidate.is_retired) {
        std::ignore =
            pread(file_, &published, sizeof published, static_cast<off_t>(offset + offsetof(RingHeader, published)));
    }
    if (is_abandoned && published == 0) {
        kit::release_shared(file_, offset, layout_.slot_size);
    }
    unlock_byte(file_, offset);
    return is_abandoned || published != 0;
}

void RingCollector::retire(std::uint64_t ring) {
    const std::scoped_lock lock{mutex_};
    if (!settle({ring, true})) {
        candidates_.push_back({ring, true});
    }
}

void RingCollector::collect(std::uint64_t claimed) {
    const std::scoped_lock lock{mutex_};
    for (std::size_t left = most_in_a_turn; left != 0 && seen_ < claimed; --left) {
        candidates_.push_front({seen_++, false});
    }
    for (std::size_t left = std::min(2 * most_in_a_turn, candidates_.size()); left != 0; --left) {
        if (!settle(candidates_.front())) {
            candidates_.push_back(candidates_.front());
        }
        candidates_.pop_front();
    }
}

}  // namespace ferry::smcuda
