// Passes a context's shared files over a Unix socket, to neighbours that cannot open them through /proc: those in
// another PID or user namespace, and all of them if the process is not dumpable.
#pragma once

#include <atomic>
#include <thread>

#include <ferry/kit/posix.hpp>

namespace ferry::smcuda {

enum class SharedFile : std::uint64_t { segment, heap };

/// Runs in a thread, so that a neighbour never waits for the program. Clients must be this user's and know the secret.
class FileServer {
public:
    FileServer(std::uint64_t id, int segment);
    FileServer(const FileServer&) = delete;
    FileServer& operator=(const FileServer&) = delete;
    ~FileServer();

    [[nodiscard]] std::uint64_t secret() const { return secret_; }
    void offer_heap(int file) { heap_ = file; }

private:
    void run() noexcept;
    void serve(int client) const noexcept;

    std::uint64_t secret_ = 0;
    int segment_;
    std::atomic<int> heap_{-1};
    kit::Descriptor listener_;
    std::thread thread_;
};

struct ServedFile {
    kit::Descriptor file;
    kit::Descriptor process;  // a pidfd of the server, where the kernel has those
    pid_t pid;                // in this PID namespace; 0 if it has none here
};

/// Throws FERRY_ERR_PEER_FAILED if the server has ended.
ServedFile request_file(std::uint64_t id, std::uint64_t secret, SharedFile which, std::chrono::nanoseconds timeout);
bool server_has_ended(std::uint64_t id) noexcept;

}  // namespace ferry::smcuda
