#pragma once

#include <poll.h>

#include <memory>
#include <optional>
#include <vector>

#include <ferry/kit/posix.hpp>

#include "bootstrap/launcher_protocol.hpp"

namespace ferry::run {

/// A Result and its bytes, which all the ranks of a round share.
using Answer = std::shared_ptr<const std::string>;

Answer make_answer(ferry_status status, const std::vector<std::string_view>& pieces);

/// The launcher's end of one context's socket. It does the framing, and never blocks.
class Connection {
public:
    Connection(kit::Descriptor socket, std::uint64_t largest_contribution)
        : socket_{std::move(socket)}, largest_contribution_{largest_contribution} {}

    [[nodiscard]] pollfd interest() const { return {socket_.get(), static_cast<short>(answer_ ? POLLOUT : POLLIN), 0}; }

    /// Sends or receives what it can. It closes the socket at end of file, or at a protocol error.
    void transfer();
    void close() { socket_ = kit::Descriptor{}; }
    [[nodiscard]] bool closed() const { return !socket_; }

    /// Both are empty until the whole message has arrived.
    [[nodiscard]] std::optional<bootstrap::launcher::Hello> hello() const;
    [[nodiscard]] std::optional<std::string_view> contribution() const;

    /// Sends the answer to the current contribution, and then accepts the next.
    void answer(Answer answer);

private:
    [[nodiscard]] std::optional<std::uint64_t> announced_size() const;
    void receive();
    void send();

    kit::Descriptor socket_;
    std::uint64_t largest_contribution_;
    std::string input_;  // the Hello, then the current Contribution
    Answer answer_;
    std::size_t sent_ = 0;
};

}  // namespace ferry::run
