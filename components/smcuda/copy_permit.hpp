// How a process takes its memory back from a neighbour that has been stopped in the middle of a copy.
//
// A copier by CMA keeps the iovec of its own buffer in shared memory, and checks its permit before each system call.
// The kernel reads the iovec when the call begins, so the owner can empty it. A copy through a mapping is a restartable
// sequence (rseq), which begins with that check; the kernel sends a thread that it has descheduled back there. Either
// way, once the permit has ended, a copier that is seen not to run can touch nothing more.
#pragma once

#include <sys/uio.h>

#include <atomic>
#include <cstdint>

namespace ferry::smcuda {

/// A copier's place in shared memory. It begins as an iovec does.
struct CopySlot {
    void* base;
    std::atomic<std::size_t> length;
    std::atomic<std::uint64_t>
        is_restartable;  // not 0: what the copier touches through a mapping now, it touches by copy()
};

/// The copier's side. It holds while `word` has `value`.
struct CopyPermit {
    /// Whether copy() is a restartable sequence in this process.
    static bool can_restart() noexcept;

    /// Returns the iovec for the next system call, or null if the permit has ended.
    [[nodiscard]] const iovec* prepare(void* local, std::size_t size) const {
        slot->base = local;
        slot->length = size;
        return *word == value ? reinterpret_cast<const iovec*>(slot) : nullptr;
    }

    /// False if the permit has ended before all was copied.
    [[nodiscard]] bool copy(void* destination, const void* source, std::size_t size) const noexcept;

    CopySlot* slot = nullptr;
    const std::atomic<std::uint64_t>* word = nullptr;
    std::uint64_t value = 0;
};

/// The owner's side, for a permit that has ended. True if the copier can touch nothing more, even if it never runs
/// again. `copier` is 0 if it has no pid here.
bool cut_off(CopySlot& slot, bool is_mapped, pid_t copier) noexcept;

}  // namespace ferry::smcuda
