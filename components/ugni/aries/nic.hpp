#pragma once

#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include <ferry/kit/posix.hpp>

#include "packet.hpp"

namespace ferry::aries {

/// The target side of a NIC: registered memory, mailboxes and remote completion queues. Thread-safe.
class Nic {
public:
    struct Message {
        std::uint32_t tag;
        std::vector<std::byte> data;
    };

    /// What has come for a domain since it last asked.
    struct Arrivals {
        std::vector<std::vector<std::byte>> datagrams;
        std::vector<MailboxId> events;  // each only names a mailbox that has a new message or credit
        bool overrun = false;           // events were lost
    };

    /// Creates a NIC that find() returns until it shuts down.
    static std::shared_ptr<Nic> create(NicId id, std::uint32_t domains, std::size_t remote_queue_size);
    /// Null unless it is in this process.
    static std::shared_ptr<Nic> find(NicId id);

    Nic(NicId id, std::uint32_t domains, std::size_t remote_queue_size)
        : id_{id}, remote_queue_size_{remote_queue_size}, queues_(domains) {}

    [[nodiscard]] NicId id() const { return id_; }
    /// Executes no more packets, and wakes the other NICs of this process to notice.
    void shut_down();
    [[nodiscard]] bool is_up() const;

    MemoryHandle register_memory(std::uint64_t address, std::uint64_t length, std::uint32_t rights);
    /// When it returns, no packet touches the memory any more.
    void deregister_memory(MemoryHandle handle);
    [[nodiscard]] Status check(MemoryHandle handle, std::uint64_t address, std::uint64_t length,
                               std::uint32_t rights) const;

    MailboxId create_mailbox(std::uint32_t domain, std::uint32_t credits);
    void destroy_mailbox(MailboxId id);
    /// The next in the order of sending, however they arrived.
    std::optional<Message> next_message(MailboxId id);
    /// How many of our messages the peer that writes to this mailbox has released.
    [[nodiscard]] std::uint64_t released_by_peer(MailboxId id) const;

    Arrivals take_arrivals(std::uint32_t domain);
    /// After a true answer, the domain's bell rings at the next arrival.
    bool arm(std::uint32_t domain);
    /// While a domain has begun more watches than it has ended, each put and AMO counts as an arrival for its bell.
    void watch_memory(std::uint32_t domain, bool watches);
    [[nodiscard]] const kit::Bell& bell(std::uint32_t domain) const { return queues_.at(domain).bell; }

    Packet execute(Packet request);

private:
    struct Memory {
        std::uint64_t address;
        std::uint64_t length;
        std::uint32_t rights;
    };

    struct Mailbox {
        std::uint32_t domain;
        std::uint32_t credits;
        std::uint64_t next = 0;
        std::uint64_t released_by_peer = 0;
        std::map<std::uint64_t, Message> messages{};
    };

    struct Queue {
        Arrivals arrivals;
        bool armed = false;
        int memory_watches = 0;
        kit::Bell bell;
    };

    [[nodiscard]] Status check_locked(MemoryHandle handle, std::uint64_t address, std::uint64_t length,
                                      std::uint32_t rights) const;
    Status access_memory(Packet& packet);
    Status enter_mailbox(Packet& packet);
    Status enter_datagram(Packet& packet);
    static void signal(Queue& queue);

    NicId id_;
    std::size_t remote_queue_size_;
    mutable std::mutex mutex_;
    bool up_ = true;
    std::uint64_t handles_ = 0;
    std::map<MemoryHandle, Memory> memory_;
    std::map<MailboxId, Mailbox> mailboxes_;
    std::vector<Queue> queues_;
};

}  // namespace ferry::aries
