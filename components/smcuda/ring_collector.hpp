// Frees the pages of the rings in this context's segment that nobody will use again.
//
// A sender locks its ring's first byte for as long as it has the ring mapped, so the lock outlasts neither its endpoint
// nor its process. A ring is freed once that lock is gone, and the receiver has either retired it or will never see it.
#pragma once

#include <deque>
#include <mutex>

#include "layout.hpp"

namespace ferry::smcuda {

/// Thread-safe.
class RingCollector {
public:
    RingCollector(int file, const Layout& layout) : file_{file}, layout_{layout} {}

    /// For a ring that the receiver has finished with.
    void retire(std::uint64_t ring);
    /// Looks at a few rings. `claimed` is how many the senders have claimed so far.
    void collect(std::uint64_t claimed);

private:
    struct Candidate {
        std::uint64_t ring;
        bool is_retired;
    };

    [[nodiscard]] bool settle(Candidate candidate) const;

    int file_;
    Layout layout_;
    std::mutex mutex_;
    std::uint64_t seen_ = 0;
    std::deque<Candidate> candidates_;
};

}  // namespace ferry::smcuda
