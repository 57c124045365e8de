// A complete component that can only send: each worker has a Unix socket to every worker that it talks to.
// ferry adds puts, gets and atomics, and cuts long messages into pieces.
#include <poll.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <list>
#include <vector>

#include <ferry/kit/btl.hpp>
#include <ferry/kit/posix.hpp>

namespace {

using namespace ferry;

constexpr std::size_t largest_message = 16384;

// A connection's first packet has the sender's worker for a tag, and its context's address for data.
struct Packet {
    std::uint64_t tag;
    std::array<std::byte, largest_message> data;
};

kit::Descriptor make_socket() {
    return {socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0), "cannot create a socket"};
}

kit::SocketName name_of(std::uint64_t context, std::uint32_t worker) {
    return kit::SocketName{"ferry-socket-" + std::to_string(context) + "-" + std::to_string(worker)};
}

bool is_ready(const kit::Descriptor& socket, short event) {
    pollfd watched{socket.get(), event, 0};
    return poll(&watched, 1, 0) > 0 && (watched.revents & event) != 0;
}

// Data flows one way. The receiver sends back only one byte, when it closes, which tells an orderly shutdown from a
// crash.
struct Endpoint {
    ferry_status reserve(std::size_t /*size*/, void*& buffer) {
        buffer = packet.data.data();
        const bool has_room = is_ready(socket, POLLOUT);
        blocked = blocked || !has_room;  // only progress() clears it, since it must count an event for each refusal
        return has_room ? FERRY_DONE : FERRY_RETRY;
    }
    // It fails only if the peer is gone, which progress() reports.
    void commit(std::uint32_t tag, std::size_t size) {
        packet.tag = tag;
        ::send(socket.get(), &packet, sizeof packet.tag + size, MSG_NOSIGNAL);
    }
    void pause(bool on) { paused = on; }

    kit::Descriptor socket;
    void* link;
    bool blocked = false;
    bool paused = false;
    bool ended = false;
    Packet packet{};
};

struct Remote {
    std::uint64_t context;
};

class Port {
public:
    Port(std::uint64_t context, std::uint32_t worker, kit::Scope scope, const ferry_btl_upcalls& upcalls)
        : worker_{worker}, scope_{scope}, upcalls_{upcalls} {
        const kit::SocketName name = name_of(context, worker);
        if (bind(listener_.get(), name.get(), name.length) != 0 || listen(listener_.get(), SOMAXCONN) != 0) {
            kit::throw_errno("cannot listen");
        }
    }
    Port(const Port&) = delete;
    Port& operator=(const Port&) = delete;
    ~Port() {
        kit::guard([&] { accept_connections(); });
        for (const Inbound& inbound : inbound_) {
            ::send(inbound.socket.get(), "", 1, MSG_NOSIGNAL);
        }
    }

    Endpoint& connect(Remote& remote, std::uint32_t worker, void* link) {
        kit::Descriptor socket = make_socket();
        const kit::SocketName name = name_of(remote.context, worker);
        if (::connect(socket.get(), name.get(), name.length) != 0 && errno != ECONNREFUSED) {
            kit::throw_errno("cannot connect");
        }
        // Anyone on the node can connect to an abstract socket name, or bind a free one, so both ends check the user.
        if (!kit::is_own_user(socket.get())) {
            throw Error{FERRY_ERR_PEER_FAILED, "it has destroyed its context, or its process has ended"};
        }
        Endpoint& endpoint = endpoints_.emplace_back(Endpoint{std::move(socket), link});
        const kit::Bytes address = scope_.context_address();
        std::memcpy(endpoint.packet.data.data(), address.data(), address.size());
        endpoint.commit(worker_, address.size());
        return endpoint;
    }

    int progress() noexcept {
        int events = 0;
        kit::guard([&] { events = receive(64) + watch_endpoints(); });
        return events;
    }

private:
    struct Inbound {
        kit::Descriptor socket;
        void* link = nullptr;
    };

    void accept_connections() {
        while (kit::Descriptor socket{accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC)}) {
            if (kit::is_own_user(socket.get())) {
                inbound_.push_back({std::move(socket)});
            }
        }
    }

    int receive(int max_from_each) {
        accept_connections();
        int events = 0;
        for (Inbound& inbound : inbound_) {
            const auto back = std::ranges::find(endpoints_, inbound.link, &Endpoint::link);
            const auto paused = [&] { return back != endpoints_.end() && back->paused && !back->ended; };
            for (int taken = 0; taken < max_from_each && !paused() && receive_one(inbound); ++taken) {
                ++events;
            }
        }
        return events;
    }

    bool receive_one(Inbound& inbound) {
        const ssize_t length = read_packet(inbound.socket);
        if (length < ssize_t{sizeof packet_.tag}) {
            return false;
        }
        const auto tag = static_cast<std::uint32_t>(packet_.tag);
        const std::size_t size = static_cast<std::size_t>(length) - sizeof packet_.tag;
        if (inbound.link != nullptr) {
            kit::deliver(upcalls_, inbound.link, tag, packet_.data.data(), size);
        } else if (upcalls_.accept(upcalls_.port, packet_.data.data(), size, tag, &inbound.link);
                   inbound.link == nullptr) {
            inbound.socket = {};  // refused
        }
        return true;
    }

    // If the peer closed with packets unread, ECONNRESET is reported before the data that it sent, so read again.
    ssize_t read_packet(const kit::Descriptor& socket) {
        const ssize_t length = read(socket.get(), &packet_, sizeof packet_);
        return length < 0 && errno == ECONNRESET ? read(socket.get(), &packet_, sizeof packet_) : length;
    }

    int watch_endpoints() {
        int events = 0;
        for (Endpoint& endpoint : endpoints_) {
            if (!endpoint.ended && is_ready(endpoint.socket, POLLIN)) {
                const bool finished = read_packet(endpoint.socket) > 0;
                endpoint.ended = true;
                events += 1 + receive(INT32_MAX);  // its last messages come first
                upcalls_.failed(endpoint.link, finished ? 1 : 0, "its socket has closed");
            } else if (endpoint.blocked && is_ready(endpoint.socket, POLLOUT)) {
                endpoint.blocked = false;
                ++events;
            }
        }
        return events;
    }

    std::uint32_t worker_;
    kit::Scope scope_;
    const ferry_btl_upcalls& upcalls_;
    kit::Descriptor listener_ = make_socket();
    std::list<Endpoint> endpoints_;  // lists, since an upcall may connect
    std::list<Inbound> inbound_;
    Packet packet_{};
};

struct Socket {
    using Endpoint = ::Endpoint;
    using Port = ::Port;
    using Remote = ::Remote;

    static constexpr kit::About about{"socket", "1.0", "Unix sockets between the processes of a node"};
    static constexpr ferry_btl_reach reach = FERRY_BTL_NODE;
    static constexpr ferry_btl_capabilities capabilities =
        kit::Capabilities{.flags = FERRY_BTL_SEND, .eager_limit = largest_message, .max_send_size = largest_message};

    static void open(const ferry_btl_setup& setup) {
        auto module = std::make_unique<Socket>(Socket{setup.context_id, kit::Scope{setup.scope}});
        kit::add_module(setup, std::move(module), "", *setup.capabilities);
    }
    [[nodiscard]] kit::Bytes address() const { return kit::bytes_of(context); }
    static std::unique_ptr<Remote> attach(kit::Bytes address, ferry_btl_capabilities& /*capabilities*/) {
        auto remote = std::make_unique<Remote>();
        if (address.size() != sizeof remote->context) {
            throw Error{FERRY_ERR_PROTOCOL, "its address is malformed"};
        }
        std::memcpy(&remote->context, address.data(), address.size());
        return remote;
    }
    [[nodiscard]] std::unique_ptr<Port> open_port(std::uint32_t worker, const ferry_btl_upcalls& upcalls) const {
        return std::make_unique<Port>(context, worker, scope, upcalls);
    }

    std::uint64_t context;
    kit::Scope scope;
};

}  // namespace

extern "C" FERRY_EXPORT const ferry_plugin* mca_btl_socket_component(std::uint32_t, std::uint32_t,
                                                                     const ferry_host* host) {
    return kit::export_btl<Socket>(host);
}
