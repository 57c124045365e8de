// Locks on single bytes of a segment. A lock belongs to the open file, so it lasts as long as a mapping made from that,
// and shows a process in any PID namespace that its holder is alive.
#pragma once

#include <fcntl.h>

#include <ferry/kit/posix.hpp>

namespace ferry::smcuda {

inline struct flock lock_on_byte(short type, std::uint64_t offset) {
    return {type, SEEK_SET, static_cast<off_t>(offset), 1, 0};
}

/// False if another open file holds it.
inline bool try_lock_byte(int file, std::uint64_t offset) {
    struct flock lock = lock_on_byte(F_WRLCK, offset);
    const bool locked = fcntl(file, F_OFD_SETLK, &lock) == 0;
    if (!locked && errno != EAGAIN && errno != EACCES) {
        kit::throw_errno("cannot lock a part of shared memory");
    }
    return locked;
}

inline void unlock_byte(int file, std::uint64_t offset) {
    struct flock lock = lock_on_byte(F_UNLCK, offset);
    fcntl(file, F_OFD_SETLK, &lock);
}

/// Whether another open file holds it.
inline bool is_byte_locked(int file, std::uint64_t offset) {
    struct flock lock = lock_on_byte(F_WRLCK, offset);
    return fcntl(file, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

}  // namespace ferry::smcuda
