#include "file_server.hpp"

#include <sys/random.h>
#include <sys/syscall.h>

#include <charconv>
#include <cstring>
#include <optional>

#include <ferry/kit/thread.hpp>

namespace ferry::smcuda {
namespace {

// The server handles one client at a time, so it drops a client that stalls before its request. The client retries.
constexpr timeval request_timeout{0, 100000};

struct Request {
    std::uint64_t secret;
    SharedFile which;
};

/// The server's reply: an errno, or 0 with the file and, if possible, a pidfd.
struct Reply {
    Reply() {
        message.msg_iov = &part;
        message.msg_iovlen = 1;
        message.msg_control = control.data();
        message.msg_controllen = control.size();
    }
    Reply(const Reply&) = delete;
    Reply& operator=(const Reply&) = delete;
    ~Reply() = default;

    int code = 0;
    iovec part{&code, sizeof code};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(2 * sizeof(int))> control{};
    msghdr message{};
};

// These do not allocate, so that malloc creates no arena for the server's thread.
template <std::size_t Size>
std::array<char, 48> numbered(const char (&prefix)[Size], std::uint64_t number) {  // NOLINT(*-avoid-c-arrays)
    std::array<char, 48> text{};
    std::to_chars(std::copy_n(prefix, Size - 1, text.data()), &text.back(), number);
    return text;
}

kit::SocketName name_of(std::uint64_t id) { return kit::SocketName{numbered("ferry-files-", id).data()}; }

int make_socket(int flags = 0) { return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | flags, 0); }

[[noreturn]] void throw_unreachable(const std::string& reason) {
    throw Error{FERRY_ERR_UNREACHABLE, "cannot open its shared memory through /proc or over a socket: " + reason};
}

// Returns nothing if the caller should retry.
std::optional<ServedFile> try_request(std::uint64_t id, const Request& request) {
    const kit::Descriptor server{make_socket(SOCK_NONBLOCK)};
    const kit::SocketName name = name_of(id);
    if (!server && (errno == EMFILE || errno == ENFILE)) {
        kit::throw_errno("cannot create a socket");
    }
    if (!server || connect(server.get(), name.get(), name.length) != 0) {
        if (errno == ECONNREFUSED) {
            throw Error{FERRY_ERR_PEER_FAILED, "it has destroyed its context, or its process has ended"};
        }
        if (errno != EAGAIN) {
            throw_unreachable(kit::errno_text(errno));
        }
        usleep(1000);
        return std::nullopt;
    }
    ucred owner{};
    socklen_t length = sizeof owner;
    if (getsockopt(server.get(), SOL_SOCKET, SO_PEERCRED, &owner, &length) != 0 || owner.uid != geteuid()) {
        throw_unreachable("the peer runs as another user");
    }
    pollfd answered{server.get(), POLLIN, 0};
    Reply reply;
    if (send(server.get(), &request, sizeof request, MSG_NOSIGNAL) < 0 || poll(&answered, 1, 1000) <= 0 ||
        recvmsg(server.get(), &reply.message, MSG_CMSG_CLOEXEC) != sizeof reply.code) {
        return std::nullopt;
    }
    std::array<int, 2> received{-1, -1};
    if (const cmsghdr* const rights = CMSG_FIRSTHDR(&reply.message)) {
        std::memcpy(received.data(), CMSG_DATA(rights), std::min(rights->cmsg_len - CMSG_LEN(0), sizeof received));
    }
    ServedFile served{kit::Descriptor{received[0]}, kit::Descriptor{received[1]}, owner.pid};
    if (reply.code == EPERM || reply.code == ENOENT) {
        throw_unreachable("it refuses: " + kit::errno_text(reply.code));
    }
    if (!served.file) {
        kit::throw_errno(
            reply.code != 0 ? "the peer cannot pass its shared memory" : "cannot receive the peer's shared memory",
            reply.code != 0 ? reply.code : EMFILE);
    }
    return served;
}

}  // namespace

FileServer::FileServer(std::uint64_t id, int segment)
    : segment_{segment}, listener_{make_socket(), "cannot create a socket"} {
    const kit::SocketName name = name_of(id);
    if (getrandom(&secret_, sizeof secret_, 0) != sizeof secret_ ||
        bind(listener_.get(), name.get(), name.length) != 0 || listen(listener_.get(), SOMAXCONN) != 0) {
        kit::throw_errno("cannot listen for neighbours");
    }
    secret_ |= 1U;
    thread_ = kit::start_thread("ferry-files", [this] { run(); });
}

FileServer::~FileServer() {
    shutdown(listener_.get(), SHUT_RDWR);
    thread_.join();
}

// Waits in poll(): a blocking accept() reserves its descriptor's number first, which could be a closed standard
// stream's.
void FileServer::run() noexcept {
    for (pollfd called{listener_.get(), POLLIN, 0}; poll(&called, 1, -1) < 0 || (called.revents & POLLHUP) == 0;) {
        if (const kit::Descriptor client{accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)}) {
            serve(client.get());
        } else {
            usleep(10000);  // out of descriptors
        }
    }
}

void FileServer::serve(int client) const noexcept {
    setsockopt(client, SOL_SOCKET, SO_RCVTIMEO, &request_timeout, sizeof request_timeout);
    Request request{};
    if (!kit::is_own_user(client) || recv(client, &request, sizeof request, 0) != sizeof request) {
        return;
    }
    // Reopen the file, since OFD locks belong to an open file description and each client needs its own.
    const int wanted = request.which == SharedFile::heap ? heap_.load() : segment_;
    errno = EPERM;
    const kit::Descriptor file{
        request.secret == secret_
            ? open(numbered("/proc/thread-self/fd/", static_cast<std::uint64_t>(wanted)).data(), O_RDWR | O_CLOEXEC)
            : -1};
    Reply reply;
    reply.code = file ? 0 : errno;
    const kit::Descriptor process{file ? static_cast<int>(syscall(SYS_pidfd_open, getpid(), 0)) : -1};
    const std::array descriptors{file.get(), process.get()};
    const std::size_t size = (process ? 2 : 1) * sizeof(int);
    cmsghdr* const rights = CMSG_FIRSTHDR(&reply.message);
    *rights = {CMSG_LEN(size), SOL_SOCKET, SCM_RIGHTS};
    std::memcpy(CMSG_DATA(rights), descriptors.data(), size);
    reply.message.msg_controllen = file ? CMSG_SPACE(size) : 0;
    sendmsg(client, &reply.message, MSG_NOSIGNAL | MSG_DONTWAIT);
}

ServedFile request_file(std::uint64_t id, std::uint64_t secret, SharedFile which, std::chrono::nanoseconds timeout) {
    const auto deadline = std::chrono::steady_clock::now() + timeout;
    do {
        if (std::optional<ServedFile> served = try_request(id, {secret, which})) {
            return std::move(*served);
        }
    } while (std::chrono::steady_clock::now() < deadline);
    throw Error{FERRY_ERR_RESOURCE,
                "it has not passed its shared memory within btl_base_peer_timeout; a neighbour in another container "
                "must be running for that"};
}

bool server_has_ended(std::uint64_t id) noexcept {
    const kit::Descriptor server{make_socket(SOCK_NONBLOCK)};
    const kit::SocketName name = name_of(id);
    return server && connect(server.get(), name.get(), name.length) != 0 && errno == ECONNREFUSED;
}

}  // namespace ferry::smcuda
