// Shared memory in files that have no name, so that none is left behind after SIGKILL.
#pragma once

#include <fcntl.h>
#include <sys/sysinfo.h>

#include <ferry/kit/posix.hpp>

namespace ferry::kit {

/// Creates an empty file in memory. It cannot shrink, so no process can make a mapping of it raise SIGBUS by
/// truncation. `name` is only a label in /proc.
inline Descriptor create_shared_file(const char* name) {
    Descriptor file{memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING), "cannot create shared memory"};
    fcntl(file.get(), F_ADD_SEALS, F_SEAL_SHRINK);
    return file;
}

/// Allocates the range's pages now, and grows the file if need be. A shortage throws FERRY_ERR_RESOURCE here, and does
/// not raise SIGBUS later.
inline void reserve_shared(int file, std::uint64_t offset, std::uint64_t size) {
    const auto what = [&] { return "cannot reserve " + std::to_string(size) + " bytes of shared memory"; };
    // Past these two limits the kernel answers with SIGXFSZ and with the out-of-memory killer.
    if (rlimit limit{}; getrlimit(RLIMIT_FSIZE, &limit) == 0 && offset + size > limit.rlim_cur) {
        throw Error{FERRY_ERR_RESOURCE, what() + ": files are limited to " + std::to_string(limit.rlim_cur) +
                                            " bytes; raise that with ulimit -f"};
    }
    if (struct sysinfo host{}; sysinfo(&host) == 0) {
        const std::uint64_t left = (std::uint64_t{host.totalram} + host.totalswap - host.sharedram) * host.mem_unit;
        if (size > left) {
            throw Error{FERRY_ERR_RESOURCE, what() + ": this host has room for at most " + std::to_string(left)};
        }
    }
    // In steps, because a signal undoes the call that it interrupts.
    constexpr std::uint64_t step = 1U << 20U;
    for (std::uint64_t done = 0; done < size;) {
        const std::uint64_t length = size - done < step ? size - done : step;
        if (fallocate(file, 0, static_cast<off_t>(offset + done), static_cast<off_t>(length)) == 0) {
            done += length;
        } else if (const int code = errno; code != EINTR) {
            throw_errno(what(), code);
        }
    }
}

/// Frees the whole pages in the range. The range reads as zeros afterwards, and the file keeps its size.
inline void release_shared(int file, std::uint64_t offset, std::uint64_t size) {
    fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(offset), static_cast<off_t>(size));
}

}  // namespace ferry::kit
