// The socket under an endpoint, on a provider that runs on TCP.
//
// Such a provider copies directly between the socket and the program's memory, resumes whenever a stalled peer comes
// back, and silently reconnects. libfabric can cancel none of that. So an endpoint finds its socket, fails when the
// socket closes, and resets the socket before it reports a failure to ferry.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <string>

namespace ferry::ofi {

/// Names are those of libfabric's endpoints, which here hold socket addresses.
class TcpConnection {
public:
    /// Calls post(port), in which the provider may open a socket to the peer. `port` is that of a socket which an
    /// earlier call has opened, or 0.
    void while_connecting(const std::string& peer, const std::function<void(std::uint16_t)>& post);
    /// The local port of the socket that this side has opened, or 0. If none is known, it looks for one that the
    /// provider had before.
    std::uint16_t find_made(const std::string& peer);
    /// Finds the socket that the peer has opened from that port.
    void find_accepted(const std::string& own, const std::string& peer, std::uint16_t port);
    /// When both sides connect at once, the provider closes one of the two.
    void forget_closed();

    [[nodiscard]] bool is_known() const { return sockets_[made].cookie != 0 || sockets_[accepted].cookie != 0; }
    /// Whether the provider has closed it.
    [[nodiscard]] bool is_lost() const {
        return is_known() && !sockets_[made].is_open() && !sockets_[accepted].is_open();
    }
    /// Discards what the kernel holds in both directions, and resets the connection.
    void reset() const noexcept;

    /// A child of fork() closes the sockets that have been found, and the one that listens under this name.
    static void find_listener(const std::string& own);

private:
    /// The cookie (SO_COOKIE) detects reuse of the descriptor's number.
    struct Socket {
        [[nodiscard]] bool is_open() const;

        int descriptor = -1;
        std::uint64_t cookie = 0;
    };
    enum Side : std::uint8_t { made, accepted };

    static Socket claim(const std::function<bool(int)>& is_wanted);

    static Socket claim_made(const std::string& peer);

    std::array<Socket, 2> sockets_{};
};

}  // namespace ferry::ofi
