// Keeps ferry's descriptors apart from the program's: off the standard streams, and out of children of fork().
#pragma once

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cerrno>
#include <cstdint>
#include <span>

namespace ferry::kit {

/// Moves a new descriptor off 0, 1 and 2, which it gets when the program has closed a standard stream. It then closes
/// `fd`, and returns a close-on-exec duplicate, or -1 with errno set. Any other `fd` is returned unchanged.
inline int above_standard_streams(int fd) {
    if (fd < 0 || fd > STDERR_FILENO) {
        return fd;
    }
    const int moved = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    const int code = errno;
    close(fd);
    errno = code;
    return moved;
}

/// Keeps a library that opens its own descriptors off 0, 1 and 2. Each closed standard stream gets /dev/null, open in
/// the wrong direction, so that using the stream still fails with EBADF.
inline void occupy_standard_streams() {
    std::array<pollfd, 3> streams{{{STDIN_FILENO, 0, 0}, {STDOUT_FILENO, 0, 0}, {STDERR_FILENO, 0, 0}}};
    poll(streams.data(), streams.size(), 0);
    for (const pollfd& stream : streams) {
        if ((stream.revents & POLLNVAL) != 0) [[unlikely]] {
            const int placeholder = open("/dev/null", (stream.fd == STDIN_FILENO ? O_WRONLY : O_RDONLY) | O_CLOEXEC);
            if (placeholder > STDERR_FILENO) {
                close(placeholder);
            }
        }
    }
}

namespace detail {

/// A bitmap of the descriptors that this library or plugin owns. It is lock-free, so a child of fork() can read it.
struct OwnDescriptors {
    std::array<std::atomic<std::uint64_t>, 16384> words;
    std::atomic<std::size_t> words_in_use;
};

[[gnu::visibility("hidden")]] inline OwnDescriptors own_descriptors;

}  // namespace detail

/// Marks a descriptor to be closed in children. Descriptor does so by itself. For one that a vendor's library opened,
/// call this after the open, and with false before the close.
inline void set_own_descriptor(int fd, bool own) {
    auto& [words, words_in_use] = detail::own_descriptors;
    const std::size_t word = static_cast<std::size_t>(fd) / 64;
    if (word >= words.size()) {
        return;
    }
    for (std::size_t used = words_in_use; used <= word && !words_in_use.compare_exchange_weak(used, word + 1);) {
    }
    const std::uint64_t bit = std::uint64_t{1} << static_cast<unsigned>(fd) % 64;
    own ? words[word] |= bit : words[word] &= ~bit;
}

/// Makes each child of fork() close the calling library's or plugin's descriptors, which would keep the parent's
/// connections and memory alive. The child must not destroy the objects that held them. export_btl calls this; the C
/// library drops the handler when the plugin is unloaded.
[[gnu::visibility("hidden")]] inline void close_descriptors_in_children() {
    [[maybe_unused]] static const int installed = pthread_atfork(nullptr, nullptr, [] {
        int first = 0;
        for (auto& word : std::span{detail::own_descriptors.words}.first(detail::own_descriptors.words_in_use)) {
            for (std::uint64_t bits = word.exchange(0); bits != 0; bits &= bits - 1) {
                close(first + std::countr_zero(bits));
            }
            first += 64;
        }
    });
}

}  // namespace ferry::kit
