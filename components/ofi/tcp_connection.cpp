#include "tcp_connection.hpp"

#include <netinet/in.h>

#include <filesystem>
#include <mutex>

#include <ferry/kit/ip.hpp>
#include <ferry/kit/posix.hpp>

namespace ferry::ofi {
namespace {

struct SocketAddress {
    static SocketAddress of(const sockaddr_storage& address) {
        // The port is in the same place in both families.
        return {kit::Ip::from_socket_address(&address), ntohs(reinterpret_cast<const sockaddr_in&>(address).sin_port)};
    }
    static SocketAddress named(const std::string& name) {
        sockaddr_storage address{};
        name.copy(reinterpret_cast<char*>(&address), sizeof address);
        return of(address);
    }
    static SocketAddress local_to(int socket) {
        sockaddr_storage address{};
        socklen_t size = sizeof address;
        getsockname(socket, reinterpret_cast<sockaddr*>(&address), &size);
        return of(address);
    }
    // Unlike getpeername(), this works while the socket is connecting, but it takes only the exact size.
    static SocketAddress remote_to(int socket, std::uint32_t ip_version) {
        sockaddr_storage address{};
        socklen_t size = ip_version == 4 ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
        getsockopt(socket, SOL_SOCKET, SO_PEERNAME, &address, &size);
        return of(address);
    }

    bool operator==(const SocketAddress& other) const { return ip && ip.same_address(other.ip) && port == other.port; }

    kit::Ip ip;
    std::uint16_t port;
};

template <class Value>
Value option_of(int socket, int name) {
    Value value = 0;
    socklen_t size = sizeof value;
    getsockopt(socket, SOL_SOCKET, name, &value, &size);
    return value;
}

std::uint64_t cookie_of(int socket) { return option_of<std::uint64_t>(socket, SO_COOKIE); }

// The workers of a process connect to a peer one at a time, so a new socket to it is the caller's.
std::mutex connecting;

// The SO_COOKIE of each socket that has been found, by descriptor; lock-free, so a child of fork() can read it. The
// kit's bitmap would not do: the provider closes these sockets unannounced, and only the cookie detects a reused
// number.
std::array<std::atomic<std::uint64_t>, 1U << 17U> claimed;

void close_claimed_in_child() {
    std::construct_at(&connecting);
    for (int socket = 0; std::atomic<std::uint64_t> & cookie : claimed) {
        if (cookie != 0 && cookie.exchange(0) == cookie_of(socket)) {
            close(socket);
        }
        ++socket;
    }
}

}  // namespace

bool TcpConnection::Socket::is_open() const { return cookie != 0 && cookie_of(descriptor) == cookie; }

TcpConnection::Socket TcpConnection::claim(const std::function<bool(int)>& is_wanted) {
    const auto try_claim = [&](int socket) -> Socket {
        if (static_cast<std::size_t>(socket) >= claimed.size() || !is_wanted(socket) ||
            option_of<int>(socket, SO_TYPE) != SOCK_STREAM) {
            return {};
        }
        fcntl(socket, F_SETFD, FD_CLOEXEC);  // or a spawned program would hide this process's death
        const std::uint64_t cookie = cookie_of(socket);
        return claimed[static_cast<std::size_t>(socket)].exchange(cookie) != cookie ? Socket{socket, cookie} : Socket{};
    };
    // A new socket mostly has the descriptor just below the lowest that is free.
    Socket found = try_claim(kit::Descriptor{eventfd(0, EFD_CLOEXEC)}.get() - 1);
    std::error_code ignored;
    for (std::filesystem::directory_iterator next{found.cookie == 0 ? "/proc/self/fd" : "", ignored};
         found.cookie == 0 && next != end(next); next.increment(ignored)) {
        found = try_claim(std::stoi(next->path().filename()));
    }
    return found;
}

void TcpConnection::find_listener(const std::string& own) {
    [[maybe_unused]] static const int installed = pthread_atfork(nullptr, nullptr, close_claimed_in_child);
    const SocketAddress name = SocketAddress::named(own);
    claim([&](int socket) { return SocketAddress::local_to(socket) == name; });
}

TcpConnection::Socket TcpConnection::claim_made(const std::string& peer) {
    const SocketAddress name = SocketAddress::named(peer);
    return claim([&](int socket) { return SocketAddress::remote_to(socket, name.ip.version) == name; });
}

void TcpConnection::while_connecting(const std::string& peer, const std::function<void(std::uint16_t)>& post) {
    if (sockets_[made].is_open()) {
        post(SocketAddress::local_to(sockets_[made].descriptor).port);
        return;
    }
    const std::scoped_lock lock{connecting};
    kit::occupy_standard_streams();
    post(0);
    sockets_[made] = claim_made(peer);
}

std::uint16_t TcpConnection::find_made(const std::string& peer) {
    if (!is_known()) {
        const std::scoped_lock lock{connecting};
        sockets_[made] = claim_made(peer);
    }
    return sockets_[made].is_open() ? SocketAddress::local_to(sockets_[made].descriptor).port : 0;
}

void TcpConnection::find_accepted(const std::string& own, const std::string& peer, std::uint16_t port) {
    const SocketAddress local = SocketAddress::named(own);
    const SocketAddress remote{SocketAddress::named(peer).ip, port};
    if (port != 0 && sockets_[accepted].cookie == 0) {
        sockets_[accepted] = claim([&](int socket) {
            return SocketAddress::remote_to(socket, remote.ip.version) == remote &&
                   SocketAddress::local_to(socket) == local;
        });
    }
}

void TcpConnection::forget_closed() {
    for (Socket& socket : sockets_) {
        socket = socket.is_open() ? socket : Socket{};
    }
}

void TcpConnection::reset() const noexcept {
    for (const Socket& socket : sockets_) {
        // Use a duplicate, since the provider may close its descriptor in another thread.
        const kit::Descriptor copy{socket.is_open() ? fcntl(socket.descriptor, F_DUPFD_CLOEXEC, 0) : -1};
        if (const Socket held{copy ? copy.get() : socket.descriptor, socket.cookie}; held.is_open()) {
            const sockaddr nobody{AF_UNSPEC, {}};
            std::ignore = connect(held.descriptor, &nobody, sizeof nobody);
            // Shut down, not close: the provider notices only a readable socket, and libfabric 1.17 crashes if one is
            // closed during a get.
            shutdown(held.descriptor, SHUT_RDWR);
        }
    }
}

}  // namespace ferry::ofi
