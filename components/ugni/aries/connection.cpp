#include "connection.hpp"

#include <array>
#include <cstring>

namespace ferry::aries {

kit::SocketName socket_name_of(NicId id) {
    return kit::SocketName{"ferry-aries-" + std::to_string(static_cast<std::uint64_t>(id))};
}

bool send_packet(int socket, const Packet& packet) {
    std::array<iovec, 2> parts{{{const_cast<Packet::Header*>(&packet.header), sizeof packet.header},
                                {const_cast<std::byte*>(packet.payload.data()), packet.payload.size()}}};
    msghdr message{};
    message.msg_iov = parts.data();
    message.msg_iovlen = parts.size();
    return sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0;
}

std::optional<Packet> receive_packet(int socket, bool& ended) {
    std::array<std::byte, sizeof(Packet::Header) + largest_payload> buffer;
    ssize_t size = recv(socket, buffer.data(), buffer.size(), MSG_DONTWAIT);
    // A reset is reported ahead of what the peer had sent before it.
    if (size < 0 && errno == ECONNRESET) {
        size = recv(socket, buffer.data(), buffer.size(), MSG_DONTWAIT);
    }
    if (std::cmp_less(size, sizeof(Packet::Header))) {
        ended = size >= 0 || errno != EAGAIN;
        return std::nullopt;
    }
    Packet packet{{}, {buffer.data() + sizeof(Packet::Header), buffer.data() + size}};
    std::memcpy(&packet.header, buffer.data(), sizeof packet.header);
    return packet;
}

Connection::Connection(NicId target) : neighbour_{Nic::find(target)} {
    if (neighbour_) {
        return;
    }
    socket_ = {socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "cannot create a socket"};
    const kit::SocketName name = socket_name_of(target);
    if (connect(socket_.get(), name.get(), name.length) != 0) {
        if (errno != ECONNREFUSED) {
            kit::throw_errno("cannot reach the peer's NIC");
        }
        throw Error{FERRY_ERR_PEER_FAILED, "it has destroyed its context, or its process has ended"};
    }
    if (!kit::is_own_user(socket_.get())) {
        throw Error{FERRY_ERR_UNREACHABLE, "the peer runs as another user"};
    }
    constexpr int buffer_size = 4 * max_load;
    setsockopt(socket_.get(), SOL_SOCKET, SO_SNDBUF, &buffer_size, sizeof buffer_size);
}

void Connection::transmit(Packet packet) {
    load_ += load_of(packet.header);
    if (neighbour_) {
        responses_.push_back(neighbour_->execute(std::move(packet)));
    } else if (!send_packet(socket_.get(), packet)) {
        // receive() then sees the end of the stream, after any responses and shutdown packet that precede it.
        shutdown(socket_.get(), SHUT_RDWR);
    }
}

void Connection::close() {
    state_ = state_ == State::up ? State::broken : state_;
    load_ = 0;
    neighbour_.reset();
    responses_.clear();
    socket_ = {};
}

std::optional<Packet> Connection::receive() {
    std::optional<Packet> response;
    bool ended = false;
    if (state_ != State::up) {
        return response;
    }
    if (!responses_.empty()) {
        response = std::move(responses_.front());
        responses_.pop_front();
    } else if (socket_) {
        response = receive_packet(socket_.get(), ended);
    }
    if (response ? response->header.kind == Packet::Kind::shutdown : has_lost_neighbour()) {
        state_ = State::closed;
        return std::nullopt;
    }
    state_ = ended ? State::broken : state_;
    load_ -= response ? std::min(load_, load_of(response->header)) : 0;
    return response;
}

}  // namespace ferry::aries
