#pragma once

#include <optional>

#include "file_server.hpp"
#include "layout.hpp"

namespace ferry::smcuda {

/// A neighbour's process: opens its shared files and detects its exit. It uses /proc where possible, which needs no
/// help from that process, and otherwise that process's FileServer.
class PeerProcess {
public:
    /// `timeout` bounds the wait for the file server of a stopped process.
    PeerProcess(const Address& own, const Address& peer, std::chrono::nanoseconds timeout);

    /// 0 if it has none in this PID namespace.
    [[nodiscard]] pid_t pid() const { return pid_; }
    [[nodiscard]] bool is_self() const { return through_proc_ && through_proc_->is_self(); }
    /// Readable once the process has ended. It is -1 for this process, and where the kernel has no pidfd.
    [[nodiscard]] int descriptor() const { return through_proc_ ? through_proc_->descriptor() : handle_.get(); }
    /// Closes the descriptor; ended() goes on working without it.
    void stop_watching();
    [[nodiscard]] bool ended() const;

    [[nodiscard]] kit::Descriptor open_segment() const { return open(SharedFile::segment, segment_); }
    [[nodiscard]] kit::Descriptor open_heap(const kit::FileName& name) const { return open(SharedFile::heap, name); }

    /// Copies one of its descriptors, which needs the same right as CMA.
    [[nodiscard]] kit::Descriptor copy_descriptor(int number) const {
        return {static_cast<int>(syscall(SYS_pidfd_getfd, descriptor(), number, 0)), "pidfd_getfd"};
    }

private:
    [[nodiscard]] kit::Descriptor open(SharedFile which, const kit::FileName& name) const;
    [[nodiscard]] ServedFile request(SharedFile which) const;

    std::uint64_t id_;
    std::uint64_t secret_;
    kit::FileName segment_;
    std::chrono::nanoseconds timeout_;
    pid_t pid_;
    std::optional<kit::Neighbour> through_proc_;
    kit::Descriptor handle_;
};

}  // namespace ferry::smcuda
