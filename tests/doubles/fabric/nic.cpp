#include <random>

#include <ferry/kit/thread.hpp>

#include "objects.hpp"

namespace ferry::fabric_double {
namespace {

using Kind = Command::Kind;

kit::SocketName socket_name(std::uint64_t name) { return kit::SocketName{"fabric-double-" + std::to_string(name)}; }

bool send_all(int socket, const void* data, std::size_t size) {
    return size == 0 || send(socket, data, size, MSG_NOSIGNAL) == static_cast<ssize_t>(size);
}

bool receive_all(int socket, void* data, std::size_t size) {
    return size == 0 || recv(socket, data, size, MSG_WAITALL) == static_cast<ssize_t>(size);
}

// Under the domain's lock.
std::byte* find_target(const Endpoint& endpoint, const Command& command) {
    const auto found = endpoint.domain.memory.find(command.key);
    if (found == endpoint.domain.memory.end()) {
        return nullptr;
    }
    const Memory& memory = found->second;
    const std::uintptr_t address = command.address + (is_efa() ? 0 : memory.start);
    const std::uint64_t needed = command.kind == Kind::read ? FI_REMOTE_READ : FI_REMOTE_WRITE;
    const bool is_reachable = is_efa() || (memory.is_enabled && memory.bound_to == &endpoint);
    return is_reachable && (memory.access & needed) != 0 && memory.holds(address, command.size) ? memory.on_bus(address)
                                                                                                : nullptr;
}

}  // namespace

Endpoint::Endpoint(Domain& its_domain, const fi_info& info)
    : domain{its_domain},
      has_shm{is_efa() && (info.caps & FI_LOCAL_COMM) != 0},
      name{std::random_device{}() * 0x100000000U + static_cast<unsigned>(getpid())},
      listener{socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket"} {
    const kit::SocketName place = socket_name(name);
    require(bind(listener.get(), place.get(), place.length) == 0 && listen(listener.get(), SOMAXCONN) == 0, "listen");
    fabric_double_counters.shm_endpoints += has_shm ? 1 : 0;
}

Endpoint::~Endpoint() {
    if (nic.joinable()) {
        stop.ring();
        nic.join();
    }
    const std::scoped_lock lock{domain.mutex};
    for (const auto& [key, memory] : domain.memory) {
        require(memory.bound_to != this || memory.is_closed,
                "an endpoint is closed before a region that is bound to it");
    }
}

void Endpoint::raise(int error) const {
    EventQueue* const queue = eq;
    require(queue != nullptr, "efa has an error to report, and no event queue");
    const std::scoped_lock lock{queue->mutex};
    queue->errors.push_back(error);
    ++fabric_double_counters.async_errors;
    ++fabric_double_counters.unread_errors;
}

void Endpoint::run_nic() {
    const kit::Poller poller;
    std::map<int, kit::Descriptor> initiators;
    poller.watch(stop.descriptor());
    poller.watch(listener.get(), &listener);
    for (std::array<epoll_event, 1> room{};;) {
        for (const epoll_event& event : poller.ready(room, -1)) {
            if (event.data.ptr == nullptr) {
                return;
            }
            if (event.data.ptr == &listener) {
                const int accepted = accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC);
                kit::Descriptor& socket = initiators[accepted] = kit::Descriptor{accepted, "accept"};
                poller.watch(socket.get(), &socket);
            } else if (const int socket = static_cast<kit::Descriptor*>(event.data.ptr)->get(); !serve(socket)) {
                poller.forget(socket);
                initiators.erase(socket);
            }
        }
    }
}

bool Endpoint::serve(int socket) {
    Command command{};
    if (!receive_all(socket, &command, sizeof command)) {
        return false;
    }
    std::vector<std::byte> data(command.size);
    const bool brings_data = command.kind == Kind::send || command.kind == Kind::write;
    if (brings_data && !receive_all(socket, data.data(), data.size())) {
        return false;
    }
    Verdict verdict = Verdict::done;
    if (command.kind == Kind::send) {
        const std::scoped_lock lock{mutex};
        // Packets take different paths, and no order has been asked for.
        arrived.insert(arrived.end() - (arrived.size() % 3 == 1 ? 1 : 0), std::move(data));
        data = {};
        cq->bell.ring();
    } else {
        const std::scoped_lock lock{domain.mutex};
        std::byte* const target = find_target(*this, command);
        command.atomic.result = data.data();
        if (target == nullptr) {
            verdict = Verdict::bad_key;
        } else if (command.kind == Kind::atomic) {
            kit::apply_atomic(target, command.atomic);
        } else {
            std::memcpy(brings_data ? target : data.data(), brings_data ? data.data() : target, data.size());
        }
    }
    if (verdict == Verdict::bad_key && is_efa()) {
        raise(FI_EACCES);
    }
    return send_all(socket, &verdict, sizeof verdict) &&
           (brings_data || verdict != Verdict::done || send_all(socket, data.data(), data.size()));
}

Verdict Endpoint::transfer(fi_addr_t peer, const Command& command, const void* data, void* result) {
    kit::Descriptor& socket = connections[peer];
    if (!socket) {
        const kit::SocketName place = socket_name(av->names.at(peer));
        socket = {::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket"};
        // NOLINTNEXTLINE(bugprone-unused-return-value): the first write shows a failure
        static_cast<void>(connect(socket.get(), place.get(), place.length));
    }
    Verdict verdict = Verdict::gone;
    const bool answered =
        send_all(socket.get(), &command, sizeof command) &&
        (data == nullptr || send_all(socket.get(), data, command.size)) &&
        receive_all(socket.get(), &verdict, sizeof verdict) &&
        (data != nullptr || verdict != Verdict::done || receive_all(socket.get(), result, command.size));
    return answered ? verdict : Verdict::gone;
}

}  // namespace ferry::fabric_double
