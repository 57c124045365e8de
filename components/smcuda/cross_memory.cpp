#include "cross_memory.hpp"

#include <array>
#include <ctime>

#include "peer_process.hpp"

namespace ferry::smcuda {

bool CrossMemory::probe(std::uint64_t address, std::uint64_t expected) {
    std::uint64_t found = ~expected;
    allowed_ = peer_.pid() != 0;
    CopySlot unshared{};
    const std::atomic<std::uint64_t> constant{0};
    allowed_ = copy({&unshared, &constant}, Direction::from_peer, address, &found, sizeof found) == FERRY_DONE &&
               found == expected;
    return allowed_;
}

// The pid could be reused after the peer exits, and a put would corrupt the new process. So recheck every 10 ms.
bool CrossMemory::pid_still_valid() {
    timespec clock{};
    clock_gettime(CLOCK_MONOTONIC_COARSE, &clock);
    const std::int64_t now = clock.tv_sec * 1000 + clock.tv_nsec / 1000000;
    if (now - verified_at_ms_.load(std::memory_order_relaxed) > 10) {
        if (peer_.ended()) {
            return false;
        }
        verified_at_ms_.store(now, std::memory_order_relaxed);
    }
    return true;
}

ferry_status CrossMemory::deny(int code) {
    if (allowed_.exchange(false)) {
        scope_.note("CMA to process " + std::to_string(peer_.pid()) + " is denied (" + kit::errno_text(code) +
                    "), so memory outside ferry's heap is reached through messages");
    }
    return FERRY_ERR_UNSUPPORTED;
}

ferry_status CrossMemory::copy(const CopyPermit& permit, Direction direction, std::uint64_t remote, void* local,
                               std::size_t size) {
    if (!allowed_.load(std::memory_order_relaxed)) {
        return FERRY_ERR_UNSUPPORTED;
    }
    // One call moves a little under 2 GiB at most.
    for (std::size_t done = 0; done < size;) {
        const iovec* const here = permit.prepare(static_cast<std::byte*>(local) + done, size - done);
        if (here == nullptr) {
            return FERRY_ERR_BAD_KEY;
        }
        const iovec there{reinterpret_cast<void*>(remote + done), size - done};
        if (!pid_still_valid()) {
            return kit::fail(FERRY_ERR_PEER_FAILED, "its process has ended");
        }
        const ssize_t count = (direction == Direction::to_peer ? process_vm_writev : process_vm_readv)(
            peer_.pid(), here, 1, &there, 1, 0);
        const int code = count < 0 ? errno : permit.slot->length == 0 ? EINTR : EFAULT;
        if (count > 0) {
            done += static_cast<std::size_t>(count);
        } else if (code == ESRCH) {
            return kit::fail(FERRY_ERR_PEER_FAILED, "its process has ended");
        } else if (code == EFAULT) {
            return kit::fail(FERRY_ERR_ARGUMENT, "the local buffer or the region is not mapped, or is read-only");
        } else if (code == ENOMEM) {
            return kit::fail(FERRY_ERR_RESOURCE, "the kernel is out of memory");
        } else if (code != EINTR) {
            return deny(code);
        }
    }
    return FERRY_DONE;
}

ferry_status CrossMemory::copy_blocks(const CopyPermit& permit, Direction direction, std::uint64_t remote,
                                      kit::Blocks blocks, std::byte* local, std::size_t size) {
    std::array<iovec, 256> there{};
    for (std::size_t left = size / blocks.size; left != 0;) {
        const std::size_t count = std::min(left, there.size());
        for (std::size_t index = 0; index < count; ++index) {
            there.at(index) = {reinterpret_cast<void*>(remote + index * blocks.stride), blocks.size};
        }
        const iovec* const here = permit.prepare(local, count * blocks.size);
        const ssize_t moved = here != nullptr && allowed() && pid_still_valid()
                                  ? (direction == Direction::to_peer ? process_vm_writev : process_vm_readv)(
                                        peer_.pid(), here, 1, there.data(), count, 0)
                                  : 0;
        std::size_t done = static_cast<std::size_t>(std::max<ssize_t>(moved, 0)) / blocks.size;
        // The block at which it has stopped goes alone: that either succeeds or gives the error.
        if (done == 0) {
            if (const ferry_status status = copy(permit, direction, remote, local, blocks.size); status != FERRY_DONE) {
                return status;
            }
            done = 1;
        }
        remote += done * blocks.stride;
        local += done * blocks.size;
        left -= done;
    }
    return FERRY_DONE;
}

}  // namespace ferry::smcuda
