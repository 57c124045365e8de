#pragma once

#include <thread>

#include "nic.hpp"

namespace ferry::aries {

/// Executes the packets of other processes, whatever the program is doing. Being in the owner's process, it needs no
/// right to trace it.
class Engine {
public:
    explicit Engine(std::shared_ptr<Nic> nic);
    Engine(const Engine&) = delete;
    Engine& operator=(const Engine&) = delete;
    /// Shuts the NIC down, and says goodbye on every cable.
    ~Engine();

private:
    void run() noexcept;
    void accept_connection();
    void serve(kit::Descriptor& connection);

    std::shared_ptr<Nic> nic_;
    kit::Descriptor listener_;
    kit::Poller poller_;
    kit::Bell stop_;
    std::deque<kit::Descriptor> connections_;
    std::thread thread_;
};

}  // namespace ferry::aries
