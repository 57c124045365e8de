// Busy waiting.
#pragma once

#include <atomic>
#include <thread>

namespace ferry::kit {

/// Pauses the processor briefly. Call it in each turn of a loop that waits for another core's store.
inline void spin_hint() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");  // `yield` does nothing on a core without threads
#endif
}

/// A lock for any thread, such as one that a port shares with its service thread. It works with std::scoped_lock, and
/// is not recursive. A waiter yields the processor, because the holder may be on the same core. Use it where contention
/// is rare.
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

}  // namespace ferry::kit
