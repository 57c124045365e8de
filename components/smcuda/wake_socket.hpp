#pragma once

#include <array>
#include <charconv>

#include <ferry/kit/posix.hpp>

namespace ferry::smcuda {

/// Wakes sleeping workers with a datagram to a named socket, so that a sender needs no descriptor per peer.
class WakeSocket {
public:
    WakeSocket(std::uint64_t id, std::uint32_t worker) {
        const kit::SocketName name = name_of(id, worker);
        if (bind(socket_.get(), name.get(), name.length) != 0) {
            kit::throw_errno("cannot name a socket");
        }
    }

    [[nodiscard]] int descriptor() const { return socket_.get(); }

    void wake(std::uint64_t id, std::uint32_t worker) const {
        const kit::SocketName name = name_of(id, worker);
        const auto send_from = [&](int descriptor) {
            return sendto(descriptor, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL, name.get(), name.length);
        };
        // Unread datagrams fill the sender's socket buffer, and a busy peer may not read for long; then use a new
        // socket.
        if (send_from(socket_.get()) < 0 && errno == EAGAIN) {
            send_from(kit::Descriptor{create()}.get());
        }
    }

    void silence() const {
        char byte = 0;
        for (int count = 0; count < 1024 && recv(socket_.get(), &byte, 1, MSG_DONTWAIT) >= 0; ++count) {
        }
    }

private:
    static int create() { return socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0); }
    // With no allocation, since waking must not fail.
    static kit::SocketName name_of(std::uint64_t id, std::uint32_t worker) {
        std::array<char, 40> name{"ferry-"};
        char* const end = std::to_chars(&name[6], &name[26], id).ptr;
        *end = '-';
        return kit::SocketName{{name.data(), std::to_chars(end + 1, &name.back(), worker).ptr}};
    }

    kit::Descriptor socket_{create(), "cannot create a socket"};
};

}  // namespace ferry::smcuda
