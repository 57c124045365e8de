// RAII wrappers of descriptors and mappings, and errors that name the resource limit that caused them.
#pragma once

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstddef>
#include <span>
#include <string>
#include <system_error>
#include <utility>

#include <ferry/error.hpp>
#include <ferry/kit/descriptors.hpp>

namespace ferry::kit {

/// The text of an errno, like strerror(3) but thread-safe.
inline std::string errno_text(int code) { return std::generic_category().message(code); }

/// The text of an errno, with the resource limit that caused it and how to raise that.
inline std::string explain_errno(int code) {
    std::string text = errno_text(code);
    if (rlimit limit{}; code == EMFILE && getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        text += " (the limit is " + std::to_string(limit.rlim_cur) + "; raise it with ulimit -n)";
    } else if (code == ENOMEM && getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
        text += " (address space is limited to " + std::to_string(limit.rlim_cur) + " bytes; raise it with ulimit -v)";
    }
    return text;
}

/// Throws an Error whose text is `what`, a colon and explain_errno(). The status is FERRY_ERR_RESOURCE for EMFILE,
/// ENFILE, ENOMEM and ENOSPC, and otherwise FERRY_ERR_SYSTEM.
[[noreturn]] inline void throw_errno(const std::string& what, int code = errno) {
    const bool exhausted = code == EMFILE || code == ENFILE || code == ENOMEM || code == ENOSPC;
    throw Error{exhausted ? FERRY_ERR_RESOURCE : FERRY_ERR_SYSTEM, what + ": " + explain_errno(code)};
}

/// Owns and closes a file descriptor, which is never 0, 1 or 2. It marks the descriptor with set_own_descriptor(). It
/// can be moved, but not copied.
class Descriptor {
public:
    Descriptor() = default;
    /// Takes ownership of `fd`, whose number may change, so use get() from then on. A negative one gives an empty
    /// object.
    explicit Descriptor(int fd) : fd_{above_standard_streams(fd)} { set_own_descriptor(fd_, true); }
    /// Does the same with the result of a system call. If that is negative, it calls throw_errno() with `what`.
    Descriptor(int fd, const char* what) : Descriptor{fd} {
        if (fd_ < 0) {
            const int code = errno;
            throw_errno(what, code);
        }
    }
    Descriptor(Descriptor&& other) noexcept : fd_{std::exchange(other.fd_, -1)} {}
    Descriptor& operator=(Descriptor&& other) noexcept {
        std::swap(fd_, other.fd_);
        return *this;
    }
    ~Descriptor() {
        if (fd_ >= 0) {
            set_own_descriptor(fd_, false);
            close(fd_);
        }
    }

    /// The descriptor, or -1 if the object is empty.
    [[nodiscard]] int get() const { return fd_; }
    explicit operator bool() const { return fd_ >= 0; }

private:
    int fd_ = -1;
};

/// Owns a readable and writable memory mapping. It can be moved, but not copied.
class Mapping {
public:
    Mapping() = default;
    /// Maps `size` bytes of a file as shared memory, which children of fork() do not inherit. `offset` is a multiple of
    /// the page size. The file may be closed afterwards. With `file` -1, it maps private zeroed pages. `extra_flags`
    /// are further flags of mmap(2).
    Mapping(int file, std::uint64_t offset, std::size_t size, int extra_flags = 0) : size_{size} {
        const int sharing = file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
        void* data =
            mmap(nullptr, size, PROT_READ | PROT_WRITE, sharing | extra_flags, file, static_cast<off_t>(offset));
        if (data == MAP_FAILED) {
            const int code = errno;
            throw_errno("cannot map " + std::to_string(size) + " bytes", code);
        }
        data_ = static_cast<std::byte*>(data);
        if (file >= 0) {
            madvise(data, size, MADV_DONTFORK);
        }
    }
    Mapping(Mapping&& other) noexcept : data_{std::exchange(other.data_, nullptr)}, size_{other.size_} {}
    Mapping& operator=(Mapping&& other) noexcept {
        std::swap(data_, other.data_);
        std::swap(size_, other.size_);
        return *this;
    }
    ~Mapping() {
        if (data_ != nullptr) {
            munmap(data_, size_);
        }
    }

    /// Replaces the mapping with private zero pages, so that the file is released and stale pointers do not fault.
    void discard() const {
        if (data_ != nullptr) {
            static_cast<void>(mmap(data_, size_, PROT_READ | PROT_WRITE,
                                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0));
        }
    }

    [[nodiscard]] std::byte* data() const { return data_; }
    [[nodiscard]] std::size_t size() const { return size_; }
    explicit operator bool() const { return data_ != nullptr; }

    /// The address `offset` bytes into the mapping, as a T*. Nothing is checked.
    template <class T>
    [[nodiscard]] T* at(std::size_t offset = 0) const {
        return reinterpret_cast<T*>(data_ + offset);
    }

private:
    std::byte* data_ = nullptr;
    std::size_t size_ = 0;
};

/// An eventfd, with which one thread wakes another. Any thread may use it.
class Bell {
public:
    [[nodiscard]] int descriptor() const { return fd_.get(); }
    /// Makes descriptor() readable until silence() is called.
    void ring() const { eventfd_write(fd_.get(), 1); }
    /// Clears all earlier rings. It does not block.
    void silence() const {
        eventfd_t count = 0;
        eventfd_read(fd_.get(), &count);
    }

private:
    Descriptor fd_{eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), "cannot create an eventfd"};
};

/// A one-shot timerfd. Its descriptor is readable once the timer has expired.
class Timer {
public:
    [[nodiscard]] int descriptor() const { return fd_.get(); }
    /// Starts the timer and clears an earlier expiry. Zero disarms it.
    void set(std::chrono::nanoseconds delay) const {
        const itimerspec once{{}, {delay.count() / 1000000000, delay.count() % 1000000000}};
        timerfd_settime(fd_.get(), 0, &once, nullptr);
    }

private:
    Descriptor fd_{timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK), "cannot create a timer"};
};

/// An epoll set. Its descriptor is readable while any watched descriptor is.
class Poller {
public:
    [[nodiscard]] int descriptor() const { return fd_.get(); }
    /// Adds a descriptor, which stays the caller's. Its events carry `cookie` in data.ptr. If the descriptor is in the
    /// set already, nothing changes.
    void watch(int fd, void* cookie = nullptr) const {
        epoll_event event{EPOLLIN, {cookie}};
        if (epoll_ctl(fd_.get(), EPOLL_CTL_ADD, fd, &event) != 0 && errno != EEXIST) {
            const int code = errno;
            throw_errno("cannot watch a descriptor", code);
        }
    }
    /// Removes a descriptor, if it is in the set.
    void forget(int fd) const { epoll_ctl(fd_.get(), EPOLL_CTL_DEL, fd, nullptr); }
    /// Waits up to `timeout_ms` for input, and returns the part of `room` that it has filled with events. A time-out of
    /// -1 waits forever. The result is empty after a time-out, a signal or an error.
    [[nodiscard]] std::span<const epoll_event> ready(std::span<epoll_event> room, int timeout_ms = 0) const {
        const int count = epoll_wait(fd_.get(), room.data(), static_cast<int>(room.size()), timeout_ms);
        return room.first(static_cast<std::size_t>(std::max(count, 0)));
    }

private:
    Descriptor fd_{epoll_create1(EPOLL_CLOEXEC), "cannot create an epoll descriptor"};
};

/// A Unix socket's name in the abstract namespace, which vanishes with its socket.
struct SocketName {
    /// Copies the name, of which at most 107 bytes count.
    explicit SocketName(std::string_view name)
        : length{static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 +
                                        name.copy(address.sun_path + 1, sizeof address.sun_path - 1))} {}

    /// The address for bind(2) or connect(2), which goes with `length`.
    [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address); }

    sockaddr_un address{AF_UNIX, {}};
    socklen_t length;
};

/// Whether the other end of a Unix socket belongs to this process's user.
inline bool is_own_user(int socket) {
    ucred peer{};
    socklen_t length = sizeof peer;
    return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 && peer.uid == geteuid();
}

/// The size of a page of memory, in bytes.
inline std::size_t page_size() { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }

/// Rounds `value` up to a multiple of `alignment`, which is a power of two.
constexpr std::uint64_t round_up(std::uint64_t value, std::uint64_t alignment) {
    return (value + alignment - 1) & ~(alignment - 1);
}

}  // namespace ferry::kit
