#pragma once

#include <atomic>
#include <thread>

namespace ferry::ofi {

/// A port's lock. Most providers progress only when polled, so other threads poll for a worker that is computing or in
/// an upcall.
class SpinLock {
public:
    void lock() {
        while (!try_lock()) [[unlikely]] {
            std::this_thread::yield();
        }
    }
    [[nodiscard]] bool try_lock() { return !taken_.exchange(true, std::memory_order_acquire); }
    void unlock() { taken_.store(false, std::memory_order_release); }

private:
    std::atomic<bool> taken_{false};
};

}  // namespace ferry::ofi
