// Hazard pointers for regions: deregistration waits for the threads that are accessing the region.
//
// An accessor stores the region's stamp in its own hazard word, checks that the region is still registered, touches the
// memory and clears the word. The owner unregisters the region and waits until no word holds that stamp. Each side
// needs a fence between its store and its load. The owner can run the accessor's fence for it, with
// fence_other_threads().
#pragma once

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <thread>

#include <ferry/btl.h>

namespace ferry::kit {

/// One accessor's word: the stamp of the region that it is accessing, or 0.
using HazardWord = std::atomic<std::uint64_t>;

/// The accessor's side: a scope guard that holds a region's stamp in a hazard word, for one access.
class Hazard {
public:
    /// Stores `stamp`, with only a compiler fence. Check afterwards that the region is still registered. The destructor
    /// stores 0.
    [[gnu::always_inline]] Hazard(HazardWord& word, std::uint64_t stamp) : word_{word} {
        word.store(stamp, std::memory_order_release);
        std::atomic_signal_fence(std::memory_order_seq_cst);
    }
    Hazard(const Hazard&) = delete;
    Hazard& operator=(const Hazard&) = delete;
    [[gnu::always_inline]] ~Hazard() { word_.store(0, std::memory_order_release); }

private:
    HazardWord& word_;
};

/// Whether a region is a lease or one of ferry's own. Such a region is short-lived and its deregistration must be
/// cheap, so accessors run their own fence.
constexpr bool is_brief(const ferry_btl_key& key) {
    return (key.access & (FERRY_BTL_ACCESS_INTERNAL | FERRY_BTL_ACCESS_LEASE)) != 0;
}

/// Calls membarrier(2), and returns whether that succeeded.
inline bool membarrier(membarrier_cmd command) { return syscall(SYS_membarrier, command, 0, 0) == 0; }

/// Runs a fence in each thread that `command` covers. If the kernel refuses, it sleeps for 1 ms instead and returns
/// false.
inline bool fence_other_threads(membarrier_cmd command) {
    const bool allowed = membarrier(command);
    if (!allowed) {
        usleep(1000);  // no store stays in a processor's buffer for this long
    }
    return allowed;
}

/// Runs a fence in each thread of this process. The first call registers with the kernel, which takes milliseconds in a
/// threaded process.
inline void fence_own_threads() {
    if (!membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED)) {
        membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
        fence_other_threads(MEMBARRIER_CMD_PRIVATE_EXPEDITED);
    }
}

/// Yields, and then sleeps for up to 1 ms at a time, while `condition` returns true. It has no time limit.
template <class Condition>
void wait_while(Condition condition) {
    for (int turn = 0; condition(); turn += turn < 1000 ? 1 : 0) {
        if (turn < 100) {
            std::this_thread::yield();
        } else {
            std::this_thread::sleep_for(std::chrono::microseconds{turn});
        }
    }
}

}  // namespace ferry::kit
