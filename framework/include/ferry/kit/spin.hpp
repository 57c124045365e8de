// Busy waiting.
#pragma once

#include <atomic>
#include <thread>

namespace ferry::kit {

/// For each turn of a loop that waits for another core's store. It leaves that core the line for a moment.
inline void spin_hint() {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("isb");  // `yield` does nothing on a core without threads
#endif
}

/// A port's lock, where a service thread acts for a worker that is computing or in an upcall. It is seldom contended,
/// and its holder may be on the same core.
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
