#pragma once

#include <list>
#include <thread>

#include "nic.hpp"

namespace ferry::aries {

/// A thread that executes other processes' packets, whatever the program is doing. It runs in the owner's process, so
/// it needs no ptrace permission.
class Engine {
public:
    explicit Engine(std::shared_ptr<Nic> nic);
    Engine(const Engine&) = delete;
    Engine& operator=(const Engine&) = delete;
    /// Shuts the NIC down, and announces that on every connection.
    ~Engine();

private:
    void run() noexcept;
    void accept_connection();
    void serve(kit::Descriptor& connection);

    std::shared_ptr<Nic> nic_;
    kit::Descriptor listener_;
    kit::Poller poller_;
    kit::Bell stop_;
    std::list<kit::Descriptor> connections_;
    std::thread thread_;
};

}  // namespace ferry::aries
