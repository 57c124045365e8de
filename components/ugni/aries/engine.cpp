#include "engine.hpp"

#include <array>
#include <span>

#include <ferry/kit/thread.hpp>

#include "connection.hpp"

namespace ferry::aries {

Engine::Engine(std::shared_ptr<Nic> nic)
    : nic_{std::move(nic)},
      listener_{socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "cannot create a socket"} {
    const kit::SocketName name = socket_name_of(nic_->id());
    if (bind(listener_.get(), name.get(), name.length) != 0 || listen(listener_.get(), SOMAXCONN) != 0) {
        kit::throw_errno("cannot listen for other NICs");
    }
    poller_.watch(listener_.get(), &listener_);
    poller_.watch(stop_.descriptor(), nullptr);
    thread_ = kit::start_thread("ferry-aries", [this] { run(); });
}

Engine::~Engine() {
    stop_.ring();
    thread_.join();
    nic_->shut_down();
    shutdown(listener_.get(), SHUT_RD);
    while (const kit::Descriptor late{accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)}) {
        send_packet(late.get(), {{Packet::Kind::shutdown}});
    }
    for (const kit::Descriptor& connection : connections_) {
        send_packet(connection.get(), {{Packet::Kind::shutdown}});
    }
}

void Engine::run() noexcept {
    std::array<epoll_event, 16> room{};
    while (true) {
        for (const epoll_event& event : poller_.ready(room, -1)) {
            auto* const socket = static_cast<kit::Descriptor*>(event.data.ptr);
            if (socket == nullptr) {
                return;
            }
            try {
                if (socket == &listener_) {
                    accept_connection();
                } else {
                    serve(*socket);
                }
            } catch (const std::exception&) {
                // Out of memory or descriptors. Break an open connection, so that its domain sees an error; a new one
                // can wait.
                if (socket == &listener_) {
                    std::this_thread::sleep_for(std::chrono::milliseconds{10});
                } else {
                    shutdown(socket->get(), SHUT_RDWR);
                }
            }
        }
    }
}

void Engine::accept_connection() {
    kit::Descriptor connection{accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC), "cannot accept a connection"};
    if (kit::is_own_user(connection.get())) {
        kit::Descriptor& kept = connections_.emplace_back(std::move(connection));
        poller_.watch(kept.get(), &kept);
    }
}

void Engine::serve(kit::Descriptor& connection) {
    bool ended = false;
    for (int count = 0; count < 64; ++count) {
        std::optional<Packet> request = receive_packet(connection.get(), ended);
        if (!request) {
            break;
        }
        if (!send_packet(connection.get(), nic_->execute(std::move(*request)))) {
            shutdown(connection.get(), SHUT_WR);
        }
    }
    if (ended) {
        poller_.forget(connection.get());
        connections_.remove_if(
            [ending = connection.get()](const kit::Descriptor& each) { return each.get() == ending; });
    }
}

}  // namespace ferry::aries
