// Both ends of the request for a whole address. The client connects and sends the secret; the server answers with the
// address, and closes.
#include <netinet/tcp.h>
#include <poll.h>

#include <list>
#include <set>

#include <ferry/kit/thread.hpp>
#include <fmt/ranges.h>

#include "support/clock.hpp"
#include "support/error.hpp"
#include "support/random.hpp"
#include "wireup/short_address.hpp"

namespace ferry::wireup {
namespace {

using namespace std::chrono_literals;
using support::Clock;

// The server takes one client at a time, so it drops one that stalls before its request. The client tries again.
constexpr timeval request_timeout{0, 100000};
constexpr int most_attempts = 16;
// After a refusal the context has most likely ended, and its other listeners are on networks that we cannot reach.
constexpr auto patience_after_refusal = 3s;

struct SocketAddress {
    explicit SocketAddress(std::uint64_t context_id) {
        const kit::SocketName name{fmt::format("ferry-address-{}", context_id)};
        std::memcpy(&storage, name.get(), length = name.length);
    }

    SocketAddress(const kit::Ip& ip, std::uint16_t port) {
        if (ip.version == 4) {
            sockaddr_in address{AF_INET, htons(port), {}, {}};
            std::memcpy(&address.sin_addr, ip.bytes.data(), sizeof address.sin_addr);
            std::memcpy(&storage, &address, length = sizeof address);
        } else {
            sockaddr_in6 address{AF_INET6, htons(port), 0, {}, 0};
            std::memcpy(&address.sin6_addr, ip.bytes.data(), sizeof address.sin6_addr);
            std::memcpy(&storage, &address, length = sizeof address);
        }
    }

    [[nodiscard]] sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }
    [[nodiscard]] bool is_local() const { return storage.ss_family == AF_UNIX; }
    /// It lies at the same place for both versions of IP.
    [[nodiscard]] std::uint16_t port() const { return ntohs(reinterpret_cast<const sockaddr_in&>(storage).sin_port); }
    [[nodiscard]] kit::Descriptor make_socket(int flags) const {
        return {socket(storage.ss_family, SOCK_STREAM | SOCK_CLOEXEC | flags, 0), "cannot create a socket"};
    }

    sockaddr_storage storage{};
    socklen_t length;
};

// Those of the interfaces that the network modules use, or of all if these are no IP interfaces. IPv4 comes first.
std::vector<kit::Ip> ips_for(const base::Modules& modules) {
    std::set<std::string> devices;
    for (const auto& module : modules.all()) {
        if (module->operations.reach == FERRY_BTL_NETWORK) {
            devices.insert(module->device.substr(module->device.rfind('/') + 1));
        }
    }
    std::vector<kit::Ip> ips;
    for (const std::string& device : devices) {
        std::ranges::copy(kit::Ip::of_this_host(device), std::back_inserter(ips));
    }
    if (ips.empty() && !devices.empty()) {
        ips = kit::Ip::of_this_host();
    }
    std::erase_if(ips, [](const kit::Ip& ip) { return ip.is_loopback() || ip.is_link_local(); });
    std::ranges::sort(ips, {}, [](const kit::Ip& ip) { return std::pair{ip.version, ip.bytes}; });
    return ips;
}

/// One request to one listener.
class Request {
public:
    Request(const SocketAddress& server, const ShortAddress& wanted) : server_{server}, wanted_{wanted} { connect(); }

    [[nodiscard]] pollfd awaited() const { return {socket_.get(), static_cast<short>(asked_ ? POLLIN : POLLOUT), 0}; }
    /// 0 while it goes on.
    [[nodiscard]] int failure() const { return failure_; }

    /// For a socket that is ready. Returns the address once that has arrived.
    std::optional<std::string> step() {
        std::array<char, FERRY_BTL_MAX_ADDRESS> part{};
        const ssize_t count = asked_ ? recv(socket_.get(), part.data(), part.size(), 0)
                                     : send(socket_.get(), &wanted_.secret, sizeof wanted_.secret, MSG_NOSIGNAL);
        if (count > 0 && answer_.size() <= FERRY_BTL_MAX_ADDRESS) {
            answer_.append(part.data(), std::exchange(asked_, true) ? static_cast<std::size_t>(count) : 0);
        } else if (count < 0 && errno != ECONNRESET && errno != EPIPE) {
            end(errno == EAGAIN || errno == EINTR ? 0 : errno);
        } else if (support::guard([&] { support::check(is_wanted() ? FERRY_DONE : FERRY_ERR_PROTOCOL); }) ==
                   FERRY_DONE) {
            return answer_;
        } else if (answer_.empty() && ++attempts_ < most_attempts) {
            connect();
        } else {
            end(ECONNREFUSED);  // another program has that port
        }
        return std::nullopt;
    }

private:
    [[nodiscard]] bool is_wanted() const { return Address::decode(answer_).id == wanted_.identity.id; }

    void connect() {
        asked_ = false;
        // A Unix socket must block, or it fails while the server's backlog is full.
        socket_ = server_.make_socket(server_.is_local() ? 0 : SOCK_NONBLOCK);
        const bool started = TEMP_FAILURE_RETRY(::connect(socket_.get(), server_.get(), server_.length)) == 0;
        end(started || errno == EINPROGRESS ? 0 : errno);
    }

    void end(int code) {
        if (failure_ = code; code != 0) {
            socket_ = {};
        }
    }

    SocketAddress server_;
    const ShortAddress& wanted_;
    kit::Descriptor socket_;
    bool asked_ = false;
    int attempts_ = 0;
    int failure_ = 0;
    std::string answer_;
};

// Runs the requests side by side, until one has the address, all have failed or the time is up.
std::optional<std::string> first_answer(std::span<Request> requests, Clock::time_point deadline) {
    std::vector<pollfd> sockets(requests.size());
    while (std::ranges::count(requests, 0, &Request::failure) != 0 && Clock::now() < deadline) {
        if (std::ranges::count(requests, ECONNREFUSED, &Request::failure) != 0) {
            deadline = std::min(deadline, Clock::now() + patience_after_refusal);
        }
        std::ranges::transform(requests, sockets.begin(), &Request::awaited);
        poll(sockets.data(), sockets.size(), 100);
        for (std::size_t index = 0; index < requests.size(); ++index) {
            if (auto address = sockets[index].revents != 0 ? requests[index].step() : std::nullopt) {
                return address;
            }
        }
    }
    return std::nullopt;
}

}  // namespace

std::string ShortAddress::resolve(std::chrono::nanoseconds timeout) const {
    Request to_neighbour{SocketAddress{identity.id}, *this};
    if (auto address = first_answer({&to_neighbour, 1}, Clock::time_point::max())) {
        return *address;
    }

    // An address that this host has too, such as that of a bridge for containers, does not lead to the peer.
    const std::vector<kit::Ip> own = kit::Ip::of_this_host();
    std::vector<Request> requests;
    std::vector<std::string> places;
    for (const auto& [ip, port] : listeners) {
        if (std::ranges::none_of(own, [&, &theirs = ip](const kit::Ip& each) { return each.same_address(theirs); })) {
            requests.emplace_back(SocketAddress{ip, port}, *this);
            places.push_back(fmt::format("{} port {}", ip.text(), port));
        }
    }
    if (auto address = first_answer(requests, Clock::now() + timeout)) {
        return *address;
    }
    if (requests.empty() || std::ranges::count(requests, ECONNREFUSED, &Request::failure) != 0) {
        throw support::error(
            FERRY_ERR_PEER_FAILED, "it has destroyed its context, or its process has ended{}",
            requests.empty() ? ", or it is on another node and has no network that reaches this one" : "");
    }
    for (std::size_t index = 0; index < places.size(); ++index) {
        const int code = requests[index].failure();
        places[index] += ": " + (code != 0 ? kit::errno_text(code) : "no answer within btl_base_peer_timeout");
    }
    throw support::error(FERRY_ERR_UNREACHABLE, "its address cannot be fetched over TCP ({})", fmt::join(places, "; "));
}

AddressServer::AddressServer(std::string_view address, const base::Modules& modules)
    : address_{address}, short_address_{identify(address), support::random_id()} {
    SocketAddress local{short_address_.identity.id};
    const int listener = listeners_.emplace_back(local.make_socket(SOCK_NONBLOCK)).get();
    if (bind(listener, local.get(), local.length) != 0 || listen(listener, SOMAXCONN) != 0) {
        kit::throw_errno("cannot listen for neighbours");
    }
    for (const kit::Ip& ip : ips_for(modules)) {
        if (short_address_.has_room_for(ip)) {
            listen_on(ip);
        }
    }
    for (kit::Descriptor& each : listeners_) {
        poller_.watch(each.get(), &each);
    }
    poller_.watch(stop_.descriptor());
    thread_ = kit::start_thread("ferry-address", [this] { run(); });
}

AddressServer::~AddressServer() {
    stop_.ring();
    thread_.join();
}

// An address that cannot be bound, such as a tentative one, is left out.
void AddressServer::listen_on(const kit::Ip& ip) {
    SocketAddress place{ip, 0};
    kit::Descriptor listener = place.make_socket(SOCK_NONBLOCK);
    const int seconds = 5;  // for which the kernel holds back a client that has sent nothing
    setsockopt(listener.get(), IPPROTO_TCP, TCP_DEFER_ACCEPT, &seconds, sizeof seconds);
    if (bind(listener.get(), place.get(), place.length) == 0 && listen(listener.get(), SOMAXCONN) == 0 &&
        getsockname(listener.get(), place.get(), &place.length) == 0) {
        listeners_.push_back(std::move(listener));
        short_address_.listeners.push_back({ip, place.port()});
    }
}

void AddressServer::run() noexcept {
    for (std::array<epoll_event, 8> events{};;) {
        for (const epoll_event& event : poller_.ready(events, -1)) {
            const auto* const listener = static_cast<const kit::Descriptor*>(event.data.ptr);
            if (listener == nullptr) {
                return;
            }
            if (const kit::Descriptor client{accept4(listener->get(), nullptr, nullptr, SOCK_CLOEXEC)}) {
                serve(client.get());
            } else if (errno != EAGAIN) {
                usleep(10000);  // out of descriptors
            }
        }
    }
}

// The answer fits the socket's buffer.
void AddressServer::serve(int client) const noexcept {
    setsockopt(client, SOL_SOCKET, SO_RCVTIMEO, &request_timeout, sizeof request_timeout);
    if (std::uint64_t secret = 0; recv(client, &secret, sizeof secret, MSG_WAITALL) == sizeof secret) {
        const std::string_view answer = secret == short_address_.secret ? std::string_view{address_} : "?";
        send(client, answer.data(), answer.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
    }
}

}  // namespace ferry::wireup
