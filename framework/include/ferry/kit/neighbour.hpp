// A neighbour is another process of the same user on this node. This opens its shared files and detects its exit.
// Neither needs the neighbour's help, so one that is busy or stopped delays nobody.
#pragma once

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <ferry/kit/posix.hpp>

namespace ferry::kit {

/// Identifies an open file of some process, for Neighbour::open_file(). Send it as bytes. The inode detects reuse of
/// the descriptor's number.
struct FileName {
    /// The name of one of this process's descriptors. It is valid while the descriptor stays open.
    static FileName of(int descriptor) {
        struct stat status{};
        if (fstat(descriptor, &status) != 0) {
            throw_errno("cannot examine shared memory");
        }
        return {status.st_dev, status.st_ino, descriptor};
    }

    std::uint64_t device;
    std::uint64_t inode;
    std::int64_t descriptor;
};

/// The inode of a namespace file such as /proc/self/ns/pid; 0 if there is none.
inline std::uint64_t namespace_of(const char* path) {
    struct stat status{};
    return stat(path, &status) == 0 ? std::uint64_t{status.st_ino} : 0;
}

/// Identifies a process on this node. Send it as bytes.
struct ProcessName {
    /// The name of the calling process.
    static ProcessName own() {
        return {namespace_of("/proc/self/ns/pid"), namespace_of("/proc/self/ns/net"), getpid(), geteuid()};
    }

    std::uint64_t pid_namespace;
    std::uint64_t network_namespace;
    std::int32_t pid;
    std::uint32_t user;
};

/// Opens a pidfd, which becomes readable when the process `other` exits. The result is empty for this process, for one
/// in another PID namespace, and on a kernel without pidfd. Throws FERRY_ERR_PEER_FAILED if the process has ended, and
/// FERRY_ERR_RESOURCE if descriptors have run out.
inline Descriptor watch_process(const ProcessName& own, const ProcessName& other) {
    if (other.pid_namespace != own.pid_namespace || other.pid == own.pid) {
        return {};
    }
    Descriptor handle{static_cast<int>(syscall(SYS_pidfd_open, other.pid, 0))};
    const int code = handle ? 0 : errno;
    if (code == ESRCH) {
        throw Error{FERRY_ERR_PEER_FAILED, "its process has ended"};
    }
    if (code == EMFILE || code == ENFILE) {
        throw_errno("cannot watch the peer", code);
    }
    return handle;
}

/// A handle of a process on this node, which may be this process itself.
class Neighbour {
public:
    /// `own` is ProcessName::own(), and `name` is the neighbour's. `anchor` is a file that the neighbour keeps open
    /// while it is a peer. Without a pidfd, the closing of that file counts as the exit. Throws FERRY_ERR_UNREACHABLE
    /// for another user, PID namespace or network namespace, and otherwise as watch_process() does.
    Neighbour(const ProcessName& own, const ProcessName& name, const FileName& anchor)
        : pid_{name.pid}, is_self_{name.pid == own.pid}, anchor_{anchor} {
        if (name.user != own.user) {
            throw Error{FERRY_ERR_UNREACHABLE, "the peer runs as user " + std::to_string(name.user) +
                                                   ", and this process as " + std::to_string(own.user)};
        }
        if (name.pid_namespace != own.pid_namespace || name.network_namespace != own.network_namespace) {
            throw Error{FERRY_ERR_UNREACHABLE,
                        "the peer is in another container; to share memory, both must be in one PID namespace and one "
                        "network namespace"};
        }
        handle_ = watch_process(own, name);
    }

    [[nodiscard]] pid_t pid() const { return pid_; }
    [[nodiscard]] bool is_self() const { return is_self_; }
    /// A descriptor that is readable once the process has ended. It is -1 for this process, where the kernel has no
    /// pidfd, and after stop_watching().
    [[nodiscard]] int descriptor() const { return handle_.get(); }

    /// Closes the descriptor; ended() goes on working without it.
    void stop_watching() { handle_ = {}; }

    /// Whether the process has ended. If there is a descriptor(), it waits up to `timeout_ms` for that.
    [[nodiscard]] bool ended(int timeout_ms = 0) const {
        pollfd watched{handle_.get(), POLLIN, 0};
        struct stat status{};
        return handle_ ? poll(&watched, 1, timeout_ms) > 0
                       : !is_self_ && (stat(path_of(anchor_).c_str(), &status) != 0 || status.st_ino != anchor_.inode);
    }

    /// Opens one of the neighbour's files for reading and writing. Throws FERRY_ERR_PEER_FAILED if the neighbour has
    /// closed it or has ended, and FERRY_ERR_UNREACHABLE if the kernel denies access.
    [[nodiscard]] Descriptor open_file(const FileName& name) const {
        // O_PATH first: the number may have been reused for a device or a pipe, whose open has side effects.
        const Descriptor place{open(path_of(name).c_str(), O_PATH | O_CLOEXEC)};
        const int code = place ? ENOENT : errno;
        if (struct stat status{};
            place && fstat(place.get(), &status) == 0 && status.st_dev == name.device && status.st_ino == name.inode) {
            return {open(("/proc/self/fd/" + std::to_string(place.get())).c_str(), O_RDWR | O_CLOEXEC),
                    "cannot open the peer's shared memory"};
        }
        // An exiting process loses its permissions a moment before it counts as ended.
        if (code == ENOENT || code == ESRCH || (code == EACCES && ended(200))) {
            throw Error{FERRY_ERR_PEER_FAILED, "it has destroyed its context, or its process has ended"};
        }
        if (code == EACCES) {
            throw Error{FERRY_ERR_UNREACHABLE, "may not open " + path_of(name) +
                                                   "; the peer must be dumpable, which a set-user-id program is not"};
        }
        throw_errno("cannot open " + path_of(name), code);
    }

private:
    [[nodiscard]] std::string path_of(const FileName& name) const {
        return "/proc/" + std::to_string(pid_) + "/fd/" + std::to_string(name.descriptor);
    }

    pid_t pid_;
    bool is_self_;
    FileName anchor_;
    Descriptor handle_;
};

}  // namespace ferry::kit
