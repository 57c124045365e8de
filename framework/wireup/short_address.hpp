// A short address names a context, and the sockets at which its AddressServer gives out the whole address.
#pragma once

#include <chrono>
#include <thread>

#include <ferry/kit/ip.hpp>
#include <ferry/kit/posix.hpp>

#include "wireup/address.hpp"

namespace ferry::wireup {

/// What either kind of address says of its context.
struct Identity {
    /// A short address has only these bits of its job's id.
    static constexpr std::uint32_t digest_of(std::uint64_t job) { return static_cast<std::uint32_t>(job ^ job >> 32U); }

    std::uint64_t id;
    std::uint32_t job;
    std::uint32_t rank;
};

/// Throws unless the bytes are an address of either kind.
Identity identify(std::string_view address);

struct ShortAddress {
    struct Listener {
        kit::Ip ip;
        std::uint16_t port;
    };

    static bool is_one(std::string_view bytes);
    static ShortAddress decode(std::string_view bytes);
    [[nodiscard]] std::string encode() const;
    [[nodiscard]] bool has_room_for(const kit::Ip& ip) const;

    /// Asks for the whole address. Throws FERRY_ERR_PEER_FAILED if the context has ended, and FERRY_ERR_UNREACHABLE if
    /// another node does not answer within `timeout`. A neighbour that is stopped is waited for.
    [[nodiscard]] std::string resolve(std::chrono::nanoseconds timeout) const;

    Identity identity;
    std::uint64_t secret;
    std::vector<Listener> listeners{};  // for other nodes; neighbours find a Unix socket by the id
};

/// Gives a context's address to those who know its short address. It has a thread, so that none waits for the program.
class AddressServer {
public:
    /// It listens on TCP only if one of the modules reaches other nodes.
    AddressServer(std::string_view address, const base::Modules& modules);
    AddressServer(const AddressServer&) = delete;
    AddressServer& operator=(const AddressServer&) = delete;
    ~AddressServer();

    [[nodiscard]] const ShortAddress& short_address() const { return short_address_; }

private:
    void listen_on(const kit::Ip& ip);
    void run() noexcept;
    void serve(int client) const noexcept;

    std::string address_;
    ShortAddress short_address_;
    std::vector<kit::Descriptor> listeners_;
    kit::Poller poller_;
    kit::Bell stop_;
    std::thread thread_;
};

}  // namespace ferry::wireup
