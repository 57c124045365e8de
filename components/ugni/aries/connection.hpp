#pragma once

#include "nic.hpp"

namespace ferry::aries {

/// Carries packets from a domain to one NIC. A NIC in this process executes a packet at once, in the calling thread,
/// which makes a schedule repeatable. One in another process is reached through a socket to its Engine.
class Connection {
public:
    enum class State { up, closed, broken };

    /// Throws FERRY_ERR_PEER_FAILED if there is no such NIC.
    explicit Connection(NicId target);

    /// Readable when there is a response, or the NIC has gone. It is -1 within a process.
    [[nodiscard]] int descriptor() const { return socket_.get(); }
    [[nodiscard]] State state() const { return state_; }
    [[nodiscard]] bool awaits_responses() const { return load_ != 0; }
    [[nodiscard]] bool has_room() const { return state_ == State::up && load_ < max_load; }
    /// Whether receive() would find that a NIC of this process has ended.
    [[nodiscard]] bool has_lost_neighbour() const { return neighbour_ && state_ == State::up && !neighbour_->is_up(); }

    void transmit(Packet packet);
    std::optional<Packet> receive();
    void close();

private:
    // Bounds the bytes in flight, so that neither direction of the socket can fill.
    static constexpr std::size_t max_load = 64 * 1024;
    static std::size_t load_of(const Packet::Header& header) { return 2048 + header.size; }

    State state_ = State::up;
    std::size_t load_ = 0;
    std::shared_ptr<Nic> neighbour_;
    std::deque<Packet> responses_;
    kit::Descriptor socket_;
};

kit::SocketName socket_name_of(NicId id);
bool send_packet(int socket, const Packet& packet);
/// Returns nothing if no packet is waiting; `ended` then says whether the socket has closed.
std::optional<Packet> receive_packet(int socket, bool& ended);

}  // namespace ferry::aries
